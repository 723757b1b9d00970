/* What is to be known before pyarrow encodes or decodes Parquet's pages. */

#include "columns.h"

static uint64_t hash_at(const Column *column, int64_t at) {
    if (is_null(column, at)) return 0x6E756C6C6E756C6C;
    if (column->kind == BOOLEAN) return integer_at(column, at);
    Span value = bytes_at(column, at);
    if (column->width == 8) return load64(value.data);
    if (column->width == 4) return load32(value.data);
    return (value.size + 1) << 32 | crc32c(value);
}

/* For each column, none of them nested. Values with one hash count as one. */
void count_distinct(Job *job, const Argument *arguments) {
    const Column *batch = arguments[0].column;
    int bits = 65 - __builtin_clzll(batch->length | 1);
    size_t slots = (size_t)1 << bits;
    uint64_t *table = new_zeros(job, slots, 8);
    for (int64_t at = 0; at < batch->child_count; at++) {
        const Column *column = &batch->children[at];
        if (is_list(column) || column->kind == STRUCT) fail(job, "type");
        memset(table, 0, 8 * slots);
        int64_t count = 0;
        for (int64_t row = 0; row < batch->length; row++) {
            uint64_t hash = hash_at(column, row) * 0x9E3779B97F4A7C15 | 1, slot = hash >> (64 - bits);
            while (table[slot] && table[slot] != hash) slot = (slot + 1) & (slots - 1);
            count += !table[slot];
            table[slot] = hash;
        }
        give_number(job, count);
    }
    give_tuple(job, batch->child_count);
}

/* Of a dictionary of texts, each of which follows its length. */
void parquet_longest_entry(Job *job, const Argument *arguments) {
    Span rest = arguments[0].bytes;
    size_t longest = 0;
    for (int64_t entry = 0; entry < arguments[1].number && rest.size >= 4; entry++) {
        size_t size = load32(rest.data);
        if (size > rest.size - 4) size = rest.size - 4;
        if (size > longest) longest = size;
        rest = after(rest, 4 + size);
    }
    give_number(job, longest);
}

typedef struct {
    Buffer *marks;
    int64_t rows, step, due; /* `due` values come before the next mark */
} Tally;

/* Values with one repetition level. Each of level zero starts a row. */
INLINE void count_values(Tally *tally, int64_t count, bool start_rows) {
    for (; count >= tally->due; tally->due = tally->step) {
        count -= tally->due;
        tally->rows += start_rows * tally->due;
        append_int64(tally->marks, tally->rows);
    }
    tally->due -= count;
    tally->rows += start_rows * count;
}

/* Levels are runs of one value, mixed with groups of eight in `width` bits each. */
void parquet_row_marks(Job *job, const Argument *arguments) {
    Span rest = arguments[0].bytes;
    int64_t width = arguments[1].number, left = arguments[2].number;
    Tally tally = {new_buffer(job, 0), 0, arguments[3].number, arguments[4].number};
    if (width < 1 || width > 8 || tally.step < 1 || tally.due < 1) fail(job, "labels");
    while (left > 0) {
        uint64_t head;
        if (!take_varint(&rest, &head) || !rest.size) fail(job, "damaged");
        if (head % 2 == 0) {
            int64_t count = head / 2 < (uint64_t)left ? (int64_t)(head / 2) : left;
            count_values(&tally, count, !rest.data[0]);
            left -= count;
            rest = after(rest, 1);
        }
        for (uint64_t groups = head % 2 * (head / 2); groups && left > 0; groups--) {
            uint64_t levels = 0;
            if (!rest.size) fail(job, "damaged");
            for (int at = 0; at < width && rest.size; at++, rest = after(rest, 1))
                levels |= (uint64_t)rest.data[0] << 8 * at;
            for (int at = 0; at < 8 && left > 0; at++, left--, levels >>= width)
                count_values(&tally, 1, !(levels & ((1u << width) - 1)));
        }
    }
    give_buffer(job, tally.marks);
    give_number(job, tally.rows);
    give_number(job, tally.due);
    give_tuple(job, 3);
}
