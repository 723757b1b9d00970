/* Arrow arrays of the plain types. `import` checks every offset, so that loops need not. */

#pragma once

#include "kernel.h"

/* Arrow's C data interface. */
struct ArrowSchema {
    const char *format, *name, *metadata;
    int64_t flags, n_children;
    struct ArrowSchema **children, *dictionary;
    void *release, *private_data;
};

struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct ArrowArray **children, *dictionary;
    void *release, *private_data;
};

enum { DEEPEST = 100 }; /* levels of nesting */

/* Dates and times are SIGNED, decimals FIXED_BYTES, maps LIST and tensors FIXED_LIST. */
typedef enum {
    NOTHING, BOOLEAN, SIGNED, UNSIGNED, FLOAT, TEXT, BYTES, FIXED_BYTES, LIST, FIXED_LIST, STRUCT
} Kind;

/* Positions count from the start of a slice. A struct's children have their parent's positions. */
typedef struct Column {
    Kind kind;
    int64_t width; /* the bytes of a fixed value, or the items of a fixed list */
    int64_t length, offset;
    const uint8_t *valid; /* NULL where no value is null */
    const uint8_t *edges, *data, *data_end;
    struct Column *children;
    int64_t child_count;
    int64_t number;     /* in preorder, from 0 for the outermost */
    const Span *labels; /* what the caller says of it */
    struct Column *next; /* among several windows in one argument */
} Column;

typedef struct {
    const struct ArrowSchema *schema;
    const struct ArrowArray *array;
    int64_t start, stop;
} Window;

Column *import(Job *job, Window window);

/* Deals `each` labels to every column, in preorder. Returns the number of columns. */
size_t attach(Job *job, Column *root, Labels labels, size_t each);

INLINE bool bit_at(const uint8_t *bits, int64_t at) { return bits[at >> 3] >> (at & 7) & 1; }

INLINE bool may_be_null(const Column *column) { return column->valid || column->kind == NOTHING; }

INLINE bool is_null(const Column *column, int64_t at) {
    return column->valid ? !bit_at(column->valid, column->offset + at) : column->kind == NOTHING;
}

INLINE bool is_varying(const Column *column) {
    return column->kind == TEXT || column->kind == BYTES;
}

INLINE bool is_list(const Column *column) {
    return column->kind == LIST || column->kind == FIXED_LIST;
}

INLINE bool is_nested(const Column *column) { return is_list(column) || column->kind == STRUCT; }

/* Where a value's bytes or items start. They end where the next one's start. */
INLINE int64_t edge_at(const Column *column, int64_t at) {
    at += column->offset;
    return column->edges ? (int32_t)load32(column->edges + 4 * at) : at * column->width;
}

INLINE Span bytes_at(const Column *column, int64_t at) {
    int64_t start = edge_at(column, at);
    return (Span){column->data + start, edge_at(column, at + 1) - start};
}

/* Of a boolean or an integer. A negative one has its 64-bit two's complement. */
INLINE uint64_t integer_at(const Column *column, int64_t at) {
    const uint8_t *data = column->data;
    bool is_signed = column->kind == SIGNED;
    at += column->offset;
    if (likely(column->width == 8)) return load64(data + 8 * at);
    switch (column->width) {
    case 4: return is_signed ? (int64_t)(int32_t)load32(data + 4 * at) : load32(data + 4 * at);
    case 2: return (is_signed ? (int8_t)data[2 * at + 1] : data[2 * at + 1]) * 256 + data[2 * at];
    case 1: return is_signed ? (int8_t)data[at] : data[at];
    default: return bit_at(data, at);
    }
}

/* Of a column that is not nested. */
INLINE void fetch_later_rows(const Column *column, int64_t at) {
    if (column->edges) fetch_ahead(column->edges + 4 * (column->offset + at));
    fetch_ahead(column->data + edge_at(column, at));
}

float from_half(uint16_t bits);

/* Every narrower float fits exactly. */
INLINE double float_at(const Column *column, int64_t at) {
    const uint8_t *data = column->data + (column->offset + at) * column->width;
    double wide;
    float narrow;
    if (column->width == 2) return from_half(data[0] | data[1] << 8);
    if (column->width == 4) return memcpy(&narrow, data, 4), narrow;
    return memcpy(&wide, data, 8), wide;
}
