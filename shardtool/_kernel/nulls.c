/* Which columns hold a null, at any depth. */

#include "columns.h"

static bool has_null(const Column *column, int64_t start, int64_t stop) {
    if (start == stop) return false;
    for (int64_t at = start; may_be_null(column) && at < stop; at++) {
        int64_t bit = column->offset + at;
        if (is_null(column, at)) return true;
        if (bit % 64 == 0 && stop - at >= 64 && !~load64(column->valid + bit / 8)) at += 63;
    }
    if (is_list(column))
        return has_null(column->children, edge_at(column, start), edge_at(column, stop));
    for (int64_t field = 0; field < column->child_count; field++)
        if (has_null(&column->children[field], start, stop)) return true;
    return false;
}

void find_nulls(Job *job, const Argument *arguments) {
    const Column *first = arguments[0].column, *batch;
    int64_t columns = first ? first->child_count : 0, count = 0;
    for (batch = first; batch; batch = batch->next)
        if (batch->kind != STRUCT || batch->child_count != columns) fail(job, "type");
    for (int64_t at = 0; at < columns; at++) {
        batch = first;
        while (batch && !has_null(&batch->children[at], 0, batch->length)) batch = batch->next;
        if (batch) give_number(job, at), count++;
    }
    give_tuple(job, count);
}
