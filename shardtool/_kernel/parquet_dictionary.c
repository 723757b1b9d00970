/* A column chunk's dictionary, and whether it gets one.

   Integers in a narrow range get a dense one: a table with a place for each, which needs no hash
   and gives the entries in order, as they compress best. Other values are hashed, if a sample of
   them repeats. A page that would take a hashed dictionary past its limits is plain, and so are
   all later pages of the chunk. */

#include "parquet.h"

enum {
    DENSE_RANGE = 1 << 19,
    MOST_DENSE_ENTRIES = 1 << 18,
    MOST_HASHED_ENTRIES = 1 << 17,
    MOST_HASHED_IN_LISTS = 1 << 16,
    FEW_VALUES = 64, /* for a page of their own to pay */
    FEW_BYTES = 4096,
};

static int index_width(const Dictionary *dictionary) {
    int width = dictionary->count > 1 ? bits_for(dictionary->count - 1) : 1;
    if (!dictionary->leaf->most_repetition) return width;
    /* Lists, such as those of tokens, repeat whole phrases. A codec finds those only if each index
       starts at a byte. */
    return width <= 2 ? width : width <= 4 ? 4 : (width + 7) / 8 * 8;
}

/* How many values differ from the one before them. */
INLINE size_t count_changes(Values values, size_t size) {
    size_t changes = 1;
    for (size_t at = 1; at < values.count; at++)
        changes += word_at(values, at, size) != word_at(values, at - 1, size);
    return changes;
}

INLINE size_t mark(uint8_t *restrict marks, Values values, size_t size) {
    for (size_t at = 0; at < values.count; at++) marks[word_at(values, at, size) % DENSE_RANGE] = 1;
    return count_changes(values, size);
}

typedef struct {
    Bounds bounds; /* of the values that are marked */
    size_t values, changes;
} Survey;

/* Marks every value of the chunk, from this page on. False where their range is too wide. */
static bool mark_all(Dictionary *dictionary, Page *page, Gatherer *gatherer, Survey *survey) {
    const Leaf *leaf = page->leaf;
    /* Going through the range must not cost far more than the values do. */
    bool is_short = is_last_page(page) && 8 * page->values < DENSE_RANGE;
    uint64_t widest = is_short ? 8 * page->values : DENSE_RANGE;
    do {
        start_gathering(gatherer, page);
        for (Values values; (values = gather(gatherer)).count;) {
            Bounds wider = survey->bounds;
            widen_bounds(&wider, leaf, values);
            if ((uint64_t)wider.high - wider.low >= widest) return false;
            survey->bounds = wider;
            survey->values += values.count;
            survey->changes += leaf->item_size == 8 ? mark(dictionary->marks, values, 8)
                                                    : mark(dictionary->marks, values, 4);
        }
    } while (next_page(page));
    return true;
}

/* Makes an entry of each marked value, and clears its mark. */
static void rank_marks(Dictionary *dictionary, Bounds bounds) {
    size_t range = bounds.high - bounds.low + 1, size = dictionary->leaf->item_size, count = 0;
    uint8_t *entries = room(dictionary->entries, range * size), *marks = dictionary->marks;
    uint32_t *ranks = dictionary->ranks;
    uint64_t first = number_of_key(dictionary->leaf, bounds.low);
    for (uint64_t number = first; number != first + range; number++) {
        size_t place = number % DENSE_RANGE;
        store64(entries + count * size, number);
        ranks[place] = count;
        count += marks[place];
        marks[place] = 0;
    }
    dictionary->count = count;
}

/* Leaves the dictionary hashed where the range is too wide for a dense one. */
static void try_dense(Dictionary *dictionary, Page *page, Gatherer *gatherer) {
    const Leaf *leaf = page->leaf;
    bool has_one_page = is_last_page(page);
    if (!dictionary->marks) {
        dictionary->marks = new_zeros(leaf->job, DENSE_RANGE, 1);
        dictionary->ranks = (uint32_t *)new_buffer(leaf->job, 4 * DENSE_RANGE)->data;
    }
    Survey survey = {0};
    bool is_narrow = mark_all(dictionary, page, gatherer, &survey);
    if (survey.bounds.is_set) rank_marks(dictionary, survey.bounds);
    if (is_narrow) {
        /* Where equal values lie side by side, a codec finds them unless the runs are long. */
        size_t count = dictionary->count;
        bool repeats = count <= survey.changes / 2 || count <= survey.values / 16;
        dictionary->kind = count && count <= MOST_DENSE_ENTRIES && repeats ? DENSE : UNUSED;
    }
    if (!has_one_page) {
        rewind_pages(page, leaf);
        next_page(page);
    }
}

INLINE void look_up(uint32_t *restrict indices, const uint32_t *ranks, Values values, size_t size) {
    for (size_t at = 0; at < values.count; at++)
        indices[at] = ranks[word_at(values, at, size) % DENSE_RANGE];
}

static void put_dense_indices(Buffer *body, const Dictionary *dictionary, Gatherer *gatherer) {
    uint32_t indices[BATCH];
    int width = index_width(dictionary);
    append_byte(body, width);
    for (Values values; (values = gather(gatherer)).count;) {
        if (dictionary->leaf->item_size == 8) look_up(indices, dictionary->ranks, values, 8);
        else look_up(indices, dictionary->ranks, values, 4);
        put_hybrid(body, indices, values.count, width);
    }
}

/* The functions that take a `size` are compiled once for each size of item. */
INLINE uint64_t hash_at(Values values, size_t at, size_t size) {
    uint64_t word;
    if (size == sizeof(Text)) {
        const Text *text = (const Text *)values.data + at;
        word = (text->bytes.size <= 8 ? text->head : crc32c(text->bytes)) + text->bytes.size;
    } else {
        word = word_at(values, at, size);
    }
    word *= 0x9E3779B97F4A7C15;
    return (word ^ word >> 32) * 0x9E3779B97F4A7C15;
}

INLINE bool is_equal(Values one, size_t at, Values other, size_t other_at, size_t size) {
    if (size != sizeof(Text)) return word_at(one, at, size) == word_at(other, other_at, size);
    const Text *a = (const Text *)one.data + at, *b = (const Text *)other.data + other_at;
    if (a->head != b->head || a->bytes.size != b->bytes.size) return false;
    return a->bytes.size <= 8 || same(a->bytes, b->bytes);
}

/* A slot holds the index of an entry plus one, or 0 if it is free. With three in four of them
   free, a search nearly always ends at its first. */
INLINE void make_room(Dictionary *dictionary, size_t more, size_t size) {
    size_t count = dictionary->count;
    dictionary->entries->size = count * size;
    room(dictionary->entries, more * size);
    int bits = bits_for(4 * (count + more) - 1);
    if (bits <= dictionary->slot_bits) return;
    dictionary->slot_bits = bits;
    size_t mask = ((size_t)1 << bits) - 1;
    uint32_t *slots = memset(room(dictionary->slots, 4 * (mask + 1)), 0, 4 * (mask + 1));
    Values entries = {dictionary->entries->data, count};
    for (size_t entry = 0; entry < count; entry++) {
        size_t slot = hash_at(entries, entry, size) >> (64 - bits);
        while (slots[slot]) slot = (slot + 1) & mask;
        slots[slot] = entry + 1;
    }
}

INLINE void hash_batch(Dictionary *dictionary, Values values, uint32_t *restrict indices,
                       size_t size) {
    make_room(dictionary, values.count, size);
    uint32_t *slots = (uint32_t *)dictionary->slots->data, count = dictionary->count;
    int bits = dictionary->slot_bits;
    size_t mask = ((size_t)1 << bits) - 1, text_bytes = 0;
    uint8_t *entries = dictionary->entries->data;
    for (size_t at = 0; at < values.count; at++) {
        size_t slot = hash_at(values, at, size) >> (64 - bits);
        uint32_t found;
        while (likely(found = slots[slot]) &&
               unlikely(!is_equal(values, at, (Values){entries, count}, found - 1, size)))
            slot = (slot + 1) & mask;
        if (!found) {
            memcpy(entries + count * size, values.data + at * size, size);
            if (size == sizeof(Text)) text_bytes += ((const Text *)values.data)[at].bytes.size;
            slots[slot] = found = ++count;
        }
        indices[at] = found - 1;
    }
    const Leaf *leaf = dictionary->leaf;
    dictionary->plain_bytes += (count - dictionary->count) * leaf->plain_width;
    if (is_varying(leaf->column)) dictionary->plain_bytes += text_bytes;
    dictionary->count = count;
}

/* Judges by the indices of the first batch. */
static bool sample_repeats(const Dictionary *dictionary, const uint32_t *indices, size_t count) {
    size_t distinct = dictionary->count, repeats = count - distinct;
    if (dictionary->leaf->most_repetition) {
        /* Tensors are often padded with one value, while none of the others repeats. */
        size_t changes = count_changes((Values){(const uint8_t *)indices, count}, 4);
        return distinct <= changes / 2 || distinct <= count / 128;
    }
    if (dictionary->leaf->column->kind != TEXT) return 10 * repeats > count;
    /* fastparquet loses texts where only some row groups have a dictionary. So a short group should
       come out as a full one would, though a short sample shows a smaller share of repeats. */
    return repeats > 2 && 10 * repeats * BATCH > count * count;
}

static bool is_too_large(const Dictionary *dictionary) {
    size_t most = dictionary->leaf->most_repetition ? MOST_HASHED_IN_LISTS : MOST_HASHED_ENTRIES;
    return dictionary->count + BATCH > most || dictionary->plain_bytes > PAGE_BYTES;
}

static bool put_hashed_indices(Buffer *body, Dictionary *dictionary, Gatherer *gatherer) {
    size_t size = dictionary->leaf->item_size, entries_before = dictionary->count;
    Buffer *all = dictionary->indices;
    all->size = 0;
    for (Values values; (values = gather(gatherer)).count; all->size += 4 * values.count) {
        uint32_t *indices = (uint32_t *)room(all, 4 * values.count);
        if (size == 4) hash_batch(dictionary, values, indices, 4);
        else if (size == 8) hash_batch(dictionary, values, indices, 8);
        else hash_batch(dictionary, values, indices, sizeof(Text));
        bool pays = dictionary->is_judged || sample_repeats(dictionary, indices, values.count);
        dictionary->is_judged = true;
        if (!pays || is_too_large(dictionary)) {
            dictionary->count = entries_before;
            return false;
        }
    }
    int width = index_width(dictionary);
    append_byte(body, width);
    put_hybrid(body, (const uint32_t *)all->data, all->size / 4, width);
    return true;
}

/* `page` is the first of its chunk, before and after. */
void start_dictionary(Dictionary *dictionary, Page *page, Gatherer *gatherer) {
    const Leaf *leaf = dictionary->leaf = page->leaf;
    if (!dictionary->entries) {
        dictionary->entries = new_buffer(leaf->job, 0);
        dictionary->slots = new_buffer(leaf->job, 0);
        dictionary->indices = new_buffer(leaf->job, 0);
    }
    bool is_tiny = is_last_page(page) && page->values < FEW_VALUES && page->text_bytes < FEW_BYTES;
    bool is_too_narrow = leaf->plain_width <= 2;
    dictionary->kind = is_tiny || is_too_narrow ? UNUSED : HASHED;
    dictionary->entries->size = 0;
    Kind kind = leaf->column->kind;
    if (!is_tiny && (kind == SIGNED || kind == UNSIGNED)) try_dense(dictionary, page, gatherer);
    if (dictionary->kind != HASHED) return;
    dictionary->count = dictionary->plain_bytes = dictionary->slot_bits = 0;
    dictionary->is_judged = false;
}

bool put_indices(Buffer *body, Dictionary *dictionary, const Page *page, Gatherer *gatherer) {
    start_gathering(gatherer, page);
    if (dictionary->kind == HASHED) return put_hashed_indices(body, dictionary, gatherer);
    put_dense_indices(body, dictionary, gatherer);
    return true;
}
