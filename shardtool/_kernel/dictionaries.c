/* Texts that repeat, from their indices into a dictionary. */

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
