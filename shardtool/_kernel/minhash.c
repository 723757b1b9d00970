/* MinHash sketches of texts. Two sketches agree in about the share of their places that the texts
   share of their shingles, which are their runs of five words. Datasets keep sketches for later
   appends, so a text's sketch must never change. */

#include "columns.h"
#include "hash.h"

enum {
    PLACES = 128,
    SHINGLE = 5,
    LEAST_WORDS = 10,  /* A shorter text is like no other but its exact copies. */
    LONGEST_WORD = 40, /* A run of more bytes is taken for text without spaces. */
    LONG_GRAM = 16,
};

typedef enum { GAP, LETTER, WORD } Role;

/* Scripts that are written without spaces, and symbols, have a word for each character. */
static Role role_of(uint32_t code) {
    static const struct {
        uint32_t below;
        Role role;
    } ranges[] = {
        {0x00C0, GAP},  {0x0964, LETTER}, {0x0966, GAP},  {0x0E00, LETTER}, {0x10A0, WORD},
        {0x1780, LETTER}, {0x1800, WORD}, {0x2000, LETTER}, {0x2070, GAP},  {0x2190, LETTER},
        {0x2C00, WORD}, {0x2E00, LETTER}, {0x2E80, GAP},  {0x3000, WORD},   {0x3040, GAP},
        {0xA4D0, WORD}, {0xF900, LETTER}, {0xFB00, WORD}, {0xFEFF, LETTER}, {0xFF10, GAP},
        {0xFF1A, WORD}, {0xFF21, GAP},    {0xFF5B, WORD}, {0xFF66, GAP},    {0xFFA0, WORD},
        {0x1F000, LETTER},
    };
    for (size_t at = 0; at < sizeof ranges / sizeof *ranges; at++)
        if (code < ranges[at].below) return ranges[at].role;
    return WORD;
}

INLINE size_t character_size(Span rest) {
    uint8_t lead = rest.data[0];
    size_t size = lead < 0xC0 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    return size < rest.size ? size : rest.size;
}

INLINE Role role_at(Span rest, size_t size) {
    uint32_t code = rest.data[0];
    if (likely(size == 1)) return code - 'a' < 26 || code - '0' < 10 ? LETTER : GAP;
    code &= 0xFF >> (size + 1);
    for (size_t at = 1; at < size; at++) code = code << 6 | (rest.data[at] & 0x3F);
    return role_of(code);
}

/* Whether two of its characters are often the same, as in digits or DNA. Long texts of that kind
   would all have the same runs of five characters. */
static bool has_few_letters(Span run) {
    uint64_t counts[256] = {0}, total = 0;
    double pairs = 0;
    for (size_t size; run.size; run = after(run, size), total++)
        pairs += counts[run.data[(size = character_size(run)) - 1]]++;
    return 22 * pairs > (double)total * (total - 1);
}

static void add_run(Buffer *words, Span run) {
    if (likely(run.size <= LONGEST_WORD)) {
        if (run.size) append_int64(words, hash_span(run, 0));
        return;
    }
    bool is_monotonous = has_few_letters(run);
    for (size_t size; run.size; run = after(run, size)) {
        size = character_size(run);
        size_t gram = !is_monotonous ? size : run.size < LONG_GRAM ? run.size : LONG_GRAM;
        append_int64(words, hash_span((Span){run.data, gram}, 0));
    }
}

static void add_words(Buffer *words, Span rest) {
    const uint8_t *start = rest.data;
    for (size_t size; rest.size; rest = after(rest, size)) {
        Role role = role_at(rest, size = character_size(rest));
        if (role == LETTER) continue;
        add_run(words, (Span){start, rest.data - start});
        if (role == WORD) add_run(words, (Span){rest.data, size});
        start = rest.data + size;
    }
    add_run(words, (Span){start, rest.data - start});
}

/* The hashes of the shingles take the place of those of the words. Returns their number. */
static size_t as_shingles(uint64_t *words, size_t count) {
    for (size_t at = 0; at + SHINGLE <= count; at++)
        for (size_t next = 1; next < SHINGLE; next++)
            words[at] = words[at] * 0xD6E8FEB86659FD93u + words[at + next];
    return count - SHINGLE + 1;
}

/* In each round every shingle falls into one place, and an earlier round wins over a later one. So
   a long text needs one hash for each shingle, and not one for each shingle and place. This is the
   fast similarity sketch of Dahlgaard, Knudsen and Thorup. */
static void add_sketch(Buffer *sketches, const uint64_t *shingles, size_t count) {
    uint64_t least[PLACES];
    memset(least, 0xFF, sizeof least);
    for (uint64_t round = 0, filled = 0; filled < PLACES; round++) {
        uint64_t seed = mix(round);
        for (size_t at = 0; at < count; at++) {
            uint64_t hash = mix(shingles[at] ^ seed), value = round << 48 | hash >> 16;
            uint64_t *place = &least[hash % PLACES];
            filled += *place == UINT64_MAX;
            *place = value < *place ? value : *place;
        }
    }
    for (int at = 0; at < PLACES; at++) append(sketches, &(uint16_t){mix(least[at])}, 2);
}

void minhash(Job *job, const Argument *arguments) {
    const Column *batch = arguments[0].column;
    if (batch->kind != STRUCT || batch->child_count != 2) fail(job, "type");
    const Column *texts = &batch->children[0], *lowered = &batch->children[1];
    if (!is_varying(texts) || !is_varying(lowered)) fail(job, "type");
    Buffer *sketches = new_buffer(job, 2 * PLACES * batch->length), *words = new_buffer(job, 0);
    for (int64_t row = 0; row < batch->length; row++) {
        bool is_absent = is_null(texts, row);
        words->size = 0;
        if (!is_absent) add_words(words, bytes_at(lowered, row));
        uint64_t *hashes = (uint64_t *)words->data;
        if (words->size / 8 >= LEAST_WORDS) {
            add_sketch(sketches, hashes, as_shingles(hashes, words->size / 8));
            continue;
        }
        uint64_t whole[4]; /* With several hashes, a chance match of one is not enough. */
        for (int at = 0; at < 4; at++)
            whole[at] = is_absent ? (uint64_t)at : hash_span(bytes_at(texts, row), mix(at));
        add_sketch(sketches, whole, 4);
    }
    give_buffer(job, sketches);
}
