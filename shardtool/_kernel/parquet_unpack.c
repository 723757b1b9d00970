/* Looks the numbers of Parquet's hybrid encoding up in a table: dictionary indices, or levels.

   They come in runs. A run repeats one number, or packs groups of eight in `width` bits each. */

#include "kernel.h"

typedef struct {
    Job *job;
    const uint8_t *entries;
    size_t count;
} Table;

INLINE void put_entry(Table table, uint8_t *to, uint64_t index, size_t size) {
    if (unlikely(index >= table.count)) fail(table.job, "damaged");
    memcpy(to, table.entries + index * size, size);
}

INLINE uint64_t word_at(Span bytes, size_t at) {
    uint64_t word = 0;
    if (likely(at + 8 <= bytes.size)) return load64(bytes.data + at);
    memcpy(&word, bytes.data + at, bytes.size - at);
    return word;
}

/* Inlining makes `size` a constant, so that each entry moves as one word. */
INLINE void put_run(Table table, uint8_t *to, size_t size, Span run, bool is_packed, size_t width,
                    size_t first, size_t count) {
    const uint64_t mask = (1ull << width) - 1, repeated = word_at(run, 0);
    if (!is_packed) {
        for (size_t at = 0; at < count; at++) put_entry(table, to + at * size, repeated, size);
        return;
    }
    for (size_t at = first, stop = first + count; at < stop;) {
        const uint8_t *group = run.data + at / 8 * width;
        /* Whole groups need no check of the run's end, and their shifts are the same each time. */
        for (; at % 8 == 0 && at + 8 <= stop && group + width + 8 <= run.data + run.size;
             at += 8, group += width)
            for (size_t step = 0; step < 8; step++, to += size)
                put_entry(table, to, load64(group + step * width / 8) >> step * width % 8 & mask, size);
        if (at == stop) break;
        put_entry(table, to, word_at(run, at * width / 8) >> at * width % 8 & mask, size);
        at++, to += size;
    }
}

void parquet_unpack(Job *job, const Argument *arguments) {
    Span rest = arguments[0].bytes, entries = arguments[4].bytes;
    size_t width = arguments[1].number, used = arguments[2].number, left = arguments[3].number;
    size_t size = arguments[5].number;
    if (width > 32 || left > INT32_MAX || (size != 1 && size != 2 && size != 4 && size != 8))
        fail(job, "labels");
    Table table = {job, entries.data, entries.size / size};
    Buffer *out = new_buffer(job, left * size);
    while (left) {
        Span body = rest;
        uint64_t head;
        if (!take_varint(&body, &head) || head >> 32) fail(job, "damaged");
        bool is_packed = head % 2;
        size_t length = is_packed ? head / 2 * 8 : head / 2;
        Span run = {body.data, is_packed ? head / 2 * width : (width + 7) / 8};
        if (run.size > body.size || used > length) fail(job, "damaged");
        size_t count = length - used < left ? length - used : left;
        uint8_t *to = room(out, count * size);
        switch (size) {
        case 1: put_run(table, to, 1, run, is_packed, width, used, count); break;
        case 2: put_run(table, to, 2, run, is_packed, width, used, count); break;
        case 4: put_run(table, to, 4, run, is_packed, width, used, count); break;
        default: put_run(table, to, 8, run, is_packed, width, used, count);
        }
        advance(out, to + count * size);
        left -= count;
        used += count;
        if (used == length) rest = after(body, run.size), used = 0;
    }
    give_buffer(job, out);
    give_number(job, rest.data - arguments[0].bytes.data);
    give_number(job, used);
    give_tuple(job, 3);
}
