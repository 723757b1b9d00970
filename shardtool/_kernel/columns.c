#include "columns.h"

#include <stdlib.h>

/* By the start of Arrow's format string. The first that fits is taken. */
static const struct {
    const char *format;
    Kind kind;
    int width;
} TYPES[] = {
    {"l", SIGNED, 8},    {"u", TEXT, 0},        {"f", FLOAT, 4},      {"g", FLOAT, 8},
    {"e", FLOAT, 2},     {"z", BYTES, 0},       {"n", NOTHING, 0},    {"b", BOOLEAN, 0},
    {"c", SIGNED, 1},    {"s", SIGNED, 2},      {"i", SIGNED, 4},     {"C", UNSIGNED, 1},
    {"S", UNSIGNED, 2},  {"I", UNSIGNED, 4},    {"L", UNSIGNED, 8},   {"tdD", SIGNED, 4},
    {"tts", SIGNED, 4},  {"ttm", SIGNED, 4},    {"td", SIGNED, 8},    {"tt", SIGNED, 8},
    {"ts", SIGNED, 8},   {"tD", SIGNED, 8},     {"+l", LIST, 0},      {"+m", LIST, 0},
    {"+s", STRUCT, 0},   {"+w:", FIXED_LIST, 0}, {"w:", FIXED_BYTES, 0}, {"d:", FIXED_BYTES, 16},
};

static void set_type(Job *job, Column *column, const char *format) {
    for (size_t at = 0; at < sizeof TYPES / sizeof *TYPES; at++) {
        if (strncmp(format, TYPES[at].format, strlen(TYPES[at].format))) continue;
        column->kind = TYPES[at].kind;
        column->width = TYPES[at].width;
        const char *first_comma = strchr(format, ','), *last_comma = strrchr(format, ',');
        if (format[0] == 'd') {
            if (last_comma != first_comma) column->width = atoi(last_comma + 1) / 8;
        } else if (column->kind == FIXED_LIST || column->kind == FIXED_BYTES) {
            column->width = atoi(strchr(format, ':') + 1);
        }
        return;
    }
    fail(job, "type");
}

static void check_edges(Job *job, const Column *column, int64_t limit) {
    const uint8_t *edges = column->edges + 4 * column->offset;
    int32_t is_wrong = edge_at(column, 0) < 0 || edge_at(column, column->length) > limit;
    for (int64_t at = 0; at < column->length; at++)
        is_wrong |= (int32_t)load32(edges + 4 * at) > (int32_t)load32(edges + 4 * at + 4);
    if (is_wrong) fail(job, "offsets");
}

static void set_buffers(Job *job, Column *column, const struct ArrowArray *array) {
    Kind kind = column->kind;
    column->data = column->data_end = (const uint8_t *)"";
    if (kind == NOTHING || !column->length) return;
    if (array->null_count) column->valid = array->buffers[0];
    if (kind == STRUCT) return;
    if (kind == LIST || is_varying(column)) {
        column->edges = array->buffers[1];
        check_edges(job, column, is_varying(column) ? INT32_MAX : column->children->length);
    }
    int64_t end = edge_at(column, column->length);
    if (is_list(column)) {
        if (end > column->children->length) fail(job, "offsets");
    } else if (array->buffers[1 + is_varying(column)]) {
        column->data = array->buffers[1 + is_varying(column)];
        column->data_end = column->data + end;
    } else if (end) {
        fail(job, "offsets");
    }
}

/* `parent` is the struct or the window that holds it, if any, whose slice it takes on. */
static void fill(Job *job, Column *column, const struct ArrowSchema *schema,
                 const struct ArrowArray *array, const Column *parent, int depth) {
    if (schema->dictionary || depth > DEEPEST) fail(job, "type");
    set_type(job, column, schema->format);
    column->offset = array->offset + (parent ? parent->offset : 0);
    column->length = parent ? parent->length : array->length;
    if (parent && parent->offset + parent->length > array->length) fail(job, "offsets");
    column->child_count = array->n_children;
    if (column->child_count) column->children = new_zeros(job, array->n_children, sizeof *column);
    for (int64_t at = 0; at < column->child_count; at++)
        fill(job, &column->children[at], schema->children[at], array->children[at],
             column->kind == STRUCT ? column : NULL, depth + 1);
    set_buffers(job, column, array);
}

Column *import(Job *job, Window window) {
    if (window.start < 0 || window.stop < window.start) fail(job, "offsets");
    Column *column = new_zeros(job, 1, sizeof *column);
    Column slice = {.offset = window.start, .length = window.stop - window.start};
    fill(job, column, window.schema, window.array, &slice, 0);
    return column;
}

static size_t attach_from(Job *job, Column *column, Labels labels, size_t each, size_t number) {
    if ((number + 1) * each > labels.count) fail(job, "labels");
    column->labels = labels.items + number * each;
    column->number = number++;
    for (int64_t at = 0; at < column->child_count; at++)
        number = attach_from(job, &column->children[at], labels, each, number);
    return number;
}

size_t attach(Job *job, Column *root, Labels labels, size_t each) {
    size_t count = attach_from(job, root, labels, each, 0);
    if (count * each != labels.count) fail(job, "labels");
    return count;
}

float from_half(uint16_t half) {
    uint32_t sign = (uint32_t)(half >> 15) << 31, rest = (uint32_t)(half & 0x7FFF) << 13;
    uint32_t bits = sign | (rest + (rest >= 0x1F << 23 ? 224 << 23 : 112 << 23));
    float value;
    memcpy(&value, &bits, 4);
    if (rest >= 1 << 23) return value;
    value = (half & 0x3FF) * 0x1p-24f; /* zero, or too small for an exponent */
    return sign ? -value : value;
}
