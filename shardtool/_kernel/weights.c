/* The weight of each row. A column's label holds two int64: what each of its values weighs, and
   whether that is all, or its bytes, items or fields come on top. */

#include "columns.h"

INLINE int64_t own_weight(const Column *column) { return load64(column->labels->data); }
INLINE bool is_even(const Column *column) { return load64(column->labels->data + 8); }

static int64_t weight_of(const Column *column, int64_t at, bool is_hidden) {
    int64_t weight = own_weight(column);
    if (is_even(column)) return weight;
    is_hidden = is_hidden || is_null(column, at);
    if (column->kind == STRUCT) {
        for (int64_t field = 0; field < column->child_count; field++)
            weight += weight_of(&column->children[field], at, is_hidden);
        return weight;
    }
    if (is_hidden) return weight;
    int64_t start = edge_at(column, at), stop = edge_at(column, at + 1);
    if (!is_list(column)) return weight + stop - start;
    weight += (stop - start) / 8;
    if (is_even(column->children)) return weight + (stop - start) * own_weight(column->children);
    for (int64_t item = start; item < stop; item++)
        weight += weight_of(column->children, item, false);
    return weight;
}

static void add_texts(int64_t *restrict weights, const Column *texts) {
    const uint8_t *edges = texts->edges + 4 * texts->offset, *valid = texts->valid;
    int64_t own = own_weight(texts), count = texts->length, offset = texts->offset;
    for (int64_t row = 0; row < count; row++) {
        int64_t size = load32(edges + 4 * row + 4) - load32(edges + 4 * row);
        weights[row] += own + (valid ? size * bit_at(valid, offset + row) : size);
    }
}

void weigh_rows(Job *job, const Argument *arguments) {
    Column *batch = arguments[0].column;
    Labels labels = arguments[1].labels;
    for (size_t at = 0; at < labels.count; at++)
        if (labels.items[at].size != 16) fail(job, "labels");
    attach(job, batch, labels, 1);
    Buffer *out = new_buffer(job, 8 * batch->length);
    int64_t *weights = (int64_t *)out->data, constant = own_weight(batch);
    for (int64_t at = 0; at < batch->child_count; at++)
        if (is_even(&batch->children[at])) constant += own_weight(&batch->children[at]);
    for (int64_t row = 0; row < batch->length; row++) weights[row] = constant;
    for (int64_t at = 0; at < batch->child_count && batch->length; at++) {
        const Column *column = &batch->children[at];
        if (is_even(column)) continue;
        if (is_varying(column)) add_texts(weights, column);
        else for (int64_t row = 0; row < batch->length; row++)
            weights[row] += weight_of(column, row, false);
    }
    out->size = 8 * batch->length;
    give_buffer(job, out);
}
