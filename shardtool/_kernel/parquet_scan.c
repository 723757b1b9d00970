/* What is to be known before pyarrow decodes Parquet's pages. */

#include "kernel.h"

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
