#pragma once

#include "kernel.h"

typedef enum { TEXT_CELLS, INT64_CELLS, FLOAT64_CELLS, DATE32_CELLS } CellType;

/* The cells of one column, as an Arrow array. Only text has edges. */
typedef struct {
    Buffer *valid, *edges, *data;
    uint32_t nulls;
    CellType type;
} Cells;

/* What a column's cells are, as bits. shardtool/_sources/csv/cells.py has the same. */
enum {
    OTHER = 1,      /* some cell is no plain number or time, so only PROSE can come with it */
    INTEGERS = 2,   /* some cell is an integer */
    FRACTIONS = 4,  /* some cell has a decimal point */
    NEGATIVE = 8,   /* some cell is below zero */
    LONG = 16,      /* a float may not hold all digits of some cell */
    THOUSANDS = 32, /* every point may mark thousands, as in 1.234 */
    DATES = 64,     /* some cell is a date such as 2024-01-31 */
    TIMES = 128,    /* some cell is such a date with a time, to the microsecond at most */
    ZONED = 256,    /* all cells are such times, with a Z */
    PROSE = 512,    /* the first values are all words */
};

/* Each of these leaves the cells as text unless all are spelled in its one plain way. */
int to_integers(Job *job, Cells *cells, size_t rows);
void to_floats(Job *job, Cells *cells, size_t rows);
void to_dates(Job *job, Cells *cells, size_t rows);

int examine_numbers(Job *job, Cells *cells, size_t rows, Labels null_words);
int examine_texts(const Cells *cells, size_t rows, Labels null_words);
Buffer *as_message(Job *job, const Cells *columns, size_t count, size_t rows);

INLINE Span cell_at(const Cells *cells, size_t row) {
    const uint32_t *edges = (const uint32_t *)cells->edges->data;
    return (Span){cells->data->data + edges[row], edges[row + 1] - edges[row]};
}

/* An empty cell in quotes is no null, and no value of another type. */
INLINE bool replace_text(Cells *cells, Buffer *values, size_t empty_cells, CellType type) {
    if (empty_cells != cells->nulls) return empty(values), false;
    empty(cells->data);
    empty(cells->edges);
    cells->data = values;
    cells->type = type;
    return true;
}

INLINE bool is_space(uint8_t byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

INLINE Span trimmed(Span cell) {
    while (cell.size && is_space(cell.data[0])) cell = after(cell, 1);
    while (cell.size && is_space(cell.data[cell.size - 1])) cell.size--;
    return cell;
}

/* In either case. */
INLINE bool spells(Span text, const char *word) {
    if (text.size != strlen(word)) return false;
    for (size_t at = 0; at < text.size; at++)
        if ((text.data[at] | 0x20) != word[at]) return false;
    return true;
}

INLINE bool spells_a_float(Span text) {
    return spells(text, "nan") || spells(text, "inf") || spells(text, "infinity");
}

INLINE bool is_among(Span cell, Labels words) {
    for (size_t at = 0; at < words.count; at++)
        if (same(cell, words.items[at])) return true;
    return false;
}
