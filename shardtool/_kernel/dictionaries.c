/* Texts that repeat, as indices into a dictionary and back. */

#include "columns.h"

/* Counted from 1, with 0 for a null. A branch on nulls would often be guessed wrongly. */
INLINE uint64_t entry_at(const Column *indices, int64_t row) {
    uint64_t index = load32(indices->data + 4 * (indices->offset + row));
    return (index + 1) & -(uint64_t)!is_null(indices, row);
}

void dictionary_decode(Job *job, const Argument *arguments) {
    const Column *first = arguments[0].column, *dictionary = first ? first->next : NULL;
    if (!dictionary || first->kind != SIGNED || first->width != 4 || !is_varying(dictionary))
        fail(job, "type");
    const Column indices = *first; /* a copy, which no store of bytes can change */
    uint64_t count = dictionary->length, size = 0;
    Buffer *with_slack = new_buffer(job, dictionary->data_end - dictionary->data);
    append(with_slack, dictionary->data, with_slack->capacity);
    Span *entries = new_zeros(job, count + 1, sizeof *entries);
    entries[0].data = with_slack->data;
    for (uint64_t at = 0; at < count; at++) {
        entries[at + 1].data = with_slack->data + edge_at(dictionary, at);
        entries[at + 1].size = bytes_at(dictionary, at).size;
    }

    Buffer *edges = new_buffer(job, 4 * (indices.length + 1));
    uint8_t *edge = edges->data;
    store32(edge, 0);
    for (int64_t row = 0; row < indices.length; row++) {
        uint64_t entry = entry_at(&indices, row);
        if (unlikely(entry > count)) fail(job, "offsets");
        store32(edge += 4, size += entries[entry].size);
    }
    if (size > INT32_MAX) fail(job, "too large");
    advance(edges, edge + 4);

    Buffer *texts = new_buffer(job, size);
    uint8_t *to = texts->data;
    for (int64_t row = 0; row < indices.length; row++)
        to = copy_label(to, entries[entry_at(&indices, row)]);
    advance(texts, to);
    give_buffer(job, edges);
    give_buffer(job, texts);
    give_tuple(job, 2);
}

enum { MOST_ENTRIES = INT8_MAX + 1, SLOT_BITS = 11, SHORT = 8 };

typedef struct {
    uint64_t key;
    Span text; /* with no data in a free slot */
    int8_t index;
} Slot;

/* A short text is its own key. */
INLINE uint64_t key_of(Span text, const uint8_t *limit) {
    if (text.size > SHORT) return crc32c(text);
    uint64_t word = 0;
    if (likely(limit - text.data >= 8)) word = load64(text.data);
    else memcpy(&word, text.data, text.size);
    return word & ~(UINT64_MAX << 4 * text.size << 4 * text.size); /* one shift cannot be of 64 */
}

/* The one that holds this text, or else a free one. */
INLINE Slot *slot_for(Slot *slots, uint64_t key, Span text) {
    size_t at = (key + text.size) * 0x9E3779B97F4A7C15 >> (64 - SLOT_BITS);
    for (;; at = (at + 1) % (1 << SLOT_BITS)) {
        Slot *slot = &slots[at];
        if (!slot->text.data) return slot;
        bool is_alike = slot->key == key && slot->text.size == text.size;
        if (is_alike && (text.size <= SHORT || same(slot->text, text))) return slot;
    }
}

void dictionary_encode(Job *job, const Argument *arguments) {
    Slot *slots = new_zeros(job, 1 << SLOT_BITS, sizeof *slots);
    Buffer *edges = new_buffer(job, 0), *texts = new_buffer(job, 0), *indices = new_buffer(job, 0);
    size_t most_bytes = arguments[1].number;
    int count = 0;
    append_edge(edges, 0);
    for (const Column *next = arguments[0].column; next; next = next->next) {
        if (!is_varying(next)) fail(job, "type");
        const Column chunk = *next;
        uint8_t *out = memset(room(indices, chunk.length), 0, chunk.length);
        for (int64_t row = 0; row < chunk.length; row++) {
            if (is_null(&chunk, row)) continue;
            Span text = bytes_at(&chunk, row);
            uint64_t key = key_of(text, chunk.data_end);
            Slot *slot = slot_for(slots, key, text);
            if (unlikely(!slot->text.data)) {
                if (count == MOST_ENTRIES || texts->size + text.size > most_bytes) {
                    give_none(job);
                    return;
                }
                *slot = (Slot){key, text, count++};
                append(texts, text.data, text.size);
                append_edge(edges, texts->size);
            }
            out[row] = slot->index;
        }
        indices->size += chunk.length;
    }
    give_buffer(job, indices);
    give_buffer(job, edges);
    give_buffer(job, texts);
    give_tuple(job, 3);
}
