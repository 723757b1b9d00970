#pragma once

#include "kernel.h"

/* The cells of one column, as an Arrow array of strings. */
typedef struct {
    Buffer *valid, *edges, *data;
} Cells;

/* What a column's cells are, as bits. shardtool/_sources/csv/evidence.py has the same. */
enum {
    OTHER = 1,      /* some cell is no plain number, so the other bits mean nothing */
    INTEGERS = 2,   /* some cell is an integer */
    FRACTIONS = 4,  /* some cell has a decimal point */
    NEGATIVE = 8,   /* some cell is below zero */
    LONG = 16,      /* a float may not hold all digits of some cell */
    THOUSANDS = 32, /* every point may mark thousands, as in 1.234 */
    CONVERTED = 64, /* `data` now holds int64, which give the text back */
};

int examine_numbers(Job *job, Cells *cells, size_t rows, size_t nulls, Labels null_words);

INLINE bool is_among(Span cell, Labels words) {
    for (size_t at = 0; at < words.count; at++)
        if (same(cell, words.items[at])) return true;
    return false;
}
