/* Rows as framed tf.train.Examples, by the rules of docs/format.md. */

#include <float.h>
#include <math.h>

#include "columns.h"

/* A column's labels are the map keys of its own feature, and of those for its nulls, its lengths
   and the rests of its doubles. */
enum { OWN, NULLS, LENGTHS, REST, LABELS };
/* The ways to keep a double, which _formats/tfrecord/doubles.py describes. */
enum { WITH_RESTS, LOSSLESS, ITEMIZED };
enum { FIELD = 0x0A, BYTES_LIST = 0x0A, FLOAT_LIST = 0x12, INT64_LIST = 0x1A };
enum { FRAME_HEAD = 12, HEADS = 64 /* the most that a feature takes beside its key and values */ };

/* Bytes that were just written in pieces are slow to read as words, so CRCs lag by this much. */
enum { UNSEALED = 8192 };

/* Some of a row's items. Those inside a null struct are hidden, and count as null. */
typedef struct {
    int64_t start, stop;
    bool is_hidden;
} Run;

/* All of a row's items in one column, as positions in the stack of runs. */
typedef struct {
    size_t first, last;
} Items;

typedef struct {
    Job *job;
    Buffer *out, *runs, *payload;
    uint8_t *has_null_items; /* for each column */
    int doubles;
    bool is_tensor; /* The list that is being written has a fixed number of plain values. */
} Encoder;

INLINE size_t varint_size(uint64_t value) {
    return (9 * (63 - __builtin_clzll(value | 1)) + 73) / 64;
}

/* By a varint's size: the top bit of each of its first eight bytes that another follows. */
static const uint64_t GOES_ON[11] = {
    0, 0, 0x80, 0x8080, 0x808080, 0x80808080, 0x8080808080, 0x808080808080, 0x80808080808080,
    0x8080808080808080, 0x8080808080808080};

/* Spreads the bits with no branch on the size, which is hard to predict. It needs slack. */
INLINE uint8_t *put_varint(uint8_t *at, uint64_t value) {
    size_t size = varint_size(value);
    uint64_t word = (value & 0x0FFFFFFF) | (value & 0x00FFFFFFF0000000) << 4;
    word = (word & 0x00003FFF00003FFF) | (word & 0x0FFFC0000FFFC000) << 2;
    word = (word & 0x007F007F007F007F) | (word & 0x3F803F803F803F80) << 1;
    store64(at, word | GOES_ON[size]);
    at[8] = value >> 56;
    at[9] = 1;
    return at + size;
}

INLINE uint8_t *put_field(uint8_t *at, uint8_t tag, size_t size) {
    *at = tag;
    return put_varint(at + 1, size);
}

INLINE size_t field_size(size_t size) { return 1 + varint_size(size) + size; }

/* All before a list's content of this size, for which it makes room. */
static uint8_t *start_list(Buffer *out, Span key, uint8_t list, size_t size) {
    size_t feature = field_size(size);
    uint8_t *at = room(out, key.size + HEADS + size);
    at = put_field(at, FIELD, key.size + varint_size(feature) + feature);
    return put_field(put_varint(copy_label(at, key), feature), list, size);
}

/* Where every length fits in a byte: those of the feature, the list and the value, as one word. */
INLINE uint8_t *put_short_lengths(uint8_t *at, uint8_t list, size_t size) {
    store64(at, 4 + (list << 8) + (2 << 16) + (FIELD << 24) + size * 0x0100010001u);
    return at + 5;
}

INLINE uint8_t *put_short_head(uint8_t *at, Span key, uint8_t list, size_t size) {
    at[0] = FIELD;
    at[1] = key.size + 5 + size;
    return put_short_lengths(copy_label(at + 2, key), list, size);
}

/* All before one string, or before packed numbers. */
INLINE uint8_t *start_feature(Buffer *out, Span key, uint8_t list, size_t size) {
    if (key.size + 5 + size < 0x80) return put_short_head(room(out, 0x80 + 2), key, list, size);
    return put_field(start_list(out, key, list, field_size(size)), FIELD, size);
}

static uint8_t *start_numbers(Buffer *out, Span key, uint8_t list, size_t size) {
    if (size || list == BYTES_LIST) return start_feature(out, key, list, size);
    return start_list(out, key, list, 0);
}

INLINE bool is_raw(const Encoder *encoder, const Column *floats) {
    return floats->width == 8 && encoder->doubles != WITH_RESTS;
}

/* A double beyond the range of a float becomes an infinity. */
INLINE uint8_t *put_float(uint8_t *at, const Column *floats, int64_t item) {
    if (floats->width == 4) return store32(at, load32(floats->data + 4 * (floats->offset + item))), at + 4;
    float narrow = (float)float_at(floats, item);
    memcpy(at, &narrow, 4);
    return at + 4;
}

/* What a double's bits have beyond those of its nearest float, as a zigzag integer. */
INLINE uint64_t rest_at(const Column *floats, int64_t item) {
    if (floats->width != 8) return 0;
    double wide = float_at(floats, item), rounded = (float)wide;
    uint64_t base = load64(&rounded);
    if (fabs(rounded) < FLT_MIN) base &= 1ull << 63;
    uint64_t difference = load64(&wide) - base;
    return difference << 1 ^ -(difference >> 63);
}

INLINE Run run_at(const Encoder *encoder, size_t at) { return ((Run *)encoder->runs->data)[at]; }
INLINE size_t run_count(const Encoder *encoder) { return encoder->runs->size / sizeof(Run); }

/* To the items at the top of the stack. */
static void add_run(Encoder *encoder, Items *items, Run run) {
    Run *runs = (Run *)encoder->runs->data;
    size_t last = items->last - 1;
    if (items->last > items->first && runs[last].stop == run.start &&
        runs[last].is_hidden == run.is_hidden) {
        runs[last].stop = run.stop;
    } else if (run.start < run.stop) {
        append(encoder->runs, &run, sizeof run);
        items->last++;
    }
}

static Items no_items(const Encoder *encoder) {
    return (Items){run_count(encoder), run_count(encoder)};
}

static void write_payload(Encoder *encoder, Span key) {
    Buffer *out = encoder->out, *payload = encoder->payload;
    uint8_t *at = start_numbers(out, key, INT64_LIST, payload->size);
    advance(out, copy(at, (Span){payload->data, payload->size}, payload->data + SLACK));
    payload->size = 0;
}

static void add_to_payload(Encoder *encoder, uint64_t value) {
    advance(encoder->payload, put_varint(room(encoder->payload, 10), value));
}

/* Writes where the nulls are. In the items that it returns, each null is hidden. */
static Items hide_nulls(Encoder *encoder, const Column *column, Items items) {
    Items split = no_items(encoder);
    int64_t position = 0;
    for (size_t at = items.first; at < items.last; at++) {
        Run run = run_at(encoder, at);
        if (!run.is_hidden && !may_be_null(column)) {
            add_run(encoder, &split, run);
            position += run.stop - run.start;
            continue;
        }
        for (int64_t item = run.start; item < run.stop; item++, position++) {
            bool is_hidden = run.is_hidden || is_null(column, item);
            if (is_hidden) add_to_payload(encoder, position);
            add_run(encoder, &split, (Run){item, item + 1, is_hidden});
        }
    }
    if (encoder->payload->size) {
        encoder->has_null_items[column->number] = true;
        write_payload(encoder, column->labels[NULLS]);
    }
    return split;
}

INLINE size_t item_count(const Encoder *encoder, Items items) {
    size_t count = 0;
    for (size_t at = items.first; at < items.last; at++)
        count += run_at(encoder, at).stop - run_at(encoder, at).start;
    return count;
}

/* The feature is left out where every rest is zero, as it is for doubles that were once floats. */
static void write_rests(Encoder *encoder, const Column *given, Items items) {
    const Column column = *given; /* The compiler knows that no store changes a copy. */
    uint8_t *to = room(encoder->payload, 10 * item_count(encoder, items));
    uint64_t any = 0;
    for (size_t at = items.first; at < items.last; at++) {
        Run run = run_at(encoder, at);
        for (int64_t item = run.start; item < run.stop; item++) {
            uint64_t rest = run.is_hidden ? 0 : rest_at(&column, item);
            to = put_varint(to, rest);
            any |= rest;
        }
    }
    if (!any) return;
    advance(encoder->payload, to);
    write_payload(encoder, column.labels[REST]);
}

static void write_floats(Encoder *encoder, const Column *column, Items items) {
    bool raw = is_raw(encoder, column);
    size_t width = raw ? 8 : 4, count = item_count(encoder, items);
    uint8_t list = raw ? BYTES_LIST : FLOAT_LIST;
    uint8_t *to = start_numbers(encoder->out, column->labels[OWN], list, count * width);
    for (size_t at = items.first; at < items.last; at++) {
        Run run = run_at(encoder, at);
        size_t size = (run.stop - run.start) * width;
        if (run.is_hidden) memset(to, 0, size);
        else if (raw || column->width == 4) memcpy(to, bytes_at(column, run.start).data, size);
        else for (int64_t item = run.start; item < run.stop; item++)
            put_float(to + 4 * (item - run.start), column, item);
        to += size;
    }
    advance(encoder->out, to);
    if (column->width == 8 && !raw) write_rests(encoder, column, items);
}

static void write_itemized(Encoder *encoder, const Column *doubles, Items items) {
    size_t size = field_size(8) * item_count(encoder, items);
    uint8_t *to = start_list(encoder->out, doubles->labels[OWN], BYTES_LIST, size);
    for (size_t at = items.first; at < items.last; at++) {
        Run run = run_at(encoder, at);
        for (int64_t item = run.start; item < run.stop; item++, to += 8) {
            to = put_field(to, FIELD, 8);
            store64(to, run.is_hidden ? 0 : load64(bytes_at(doubles, item).data));
        }
    }
    advance(encoder->out, to);
}

/* Each bit as a byte, eight at a time. */
static uint8_t *put_booleans(uint8_t *to, const Column *column, Run run) {
    int64_t at = column->offset + run.start, stop = column->offset + run.stop;
    for (; at < stop && at % 8; at++) *to++ = bit_at(column->data, at);
    for (; at + 8 <= stop; at += 8, to += 8) {
        uint64_t spread = column->data[at / 8] * 0x0101010101010101u & 0x8040201008040201u;
        store64(to, (spread + 0x7F7F7F7F7F7F7F7Fu) >> 7 & 0x0101010101010101u);
    }
    for (; at < stop; at++) *to++ = bit_at(column->data, at);
    return to;
}

static void write_integers(Encoder *encoder, const Column *given, Items items) {
    const Column column = *given; /* a copy, which the compiler knows that no store changes */
    size_t size = 0;
    for (size_t at = items.first; at < items.last; at++) {
        Run run = run_at(encoder, at);
        if (run.is_hidden || column.kind == BOOLEAN) size += run.stop - run.start;
        else for (int64_t item = run.start; item < run.stop; item++)
            size += varint_size(integer_at(&column, item));
    }
    uint8_t *to = start_numbers(encoder->out, column.labels[OWN], INT64_LIST, size);
    for (size_t at = items.first; at < items.last; at++) {
        Run run = run_at(encoder, at);
        size_t count = run.stop - run.start;
        if (run.is_hidden) to = (uint8_t *)memset(to, 0, count) + count;
        else if (column.kind == BOOLEAN) to = put_booleans(to, &column, run);
        else for (int64_t item = run.start; item < run.stop; item++)
            to = put_varint(to, integer_at(&column, item));
    }
    advance(encoder->out, to);
}

static void write_strings(Encoder *encoder, const Column *column, Items items) {
    size_t size = 0;
    for (size_t at = items.first; at < items.last; at++) {
        Run run = run_at(encoder, at);
        for (int64_t item = run.start; item < run.stop; item++)
            size += field_size(run.is_hidden ? 0 : bytes_at(column, item).size);
    }
    uint8_t *to = start_list(encoder->out, column->labels[OWN], BYTES_LIST, size);
    for (size_t at = items.first; at < items.last; at++) {
        Run run = run_at(encoder, at);
        for (int64_t item = run.start; item < run.stop; item++) {
            Span value = run.is_hidden ? (Span){column->data, 0} : bytes_at(column, item);
            to = copy(put_field(to, FIELD, value.size), value, column->data_end);
        }
    }
    advance(encoder->out, to);
}

/* Writes the lengths of lists inside lists, and returns their items. */
static Items write_lengths(Encoder *encoder, const Column *lists, Items items) {
    Items inner = no_items(encoder);
    for (size_t at = items.first; at < items.last; at++) {
        Run run = run_at(encoder, at);
        for (int64_t item = run.start; item < run.stop; item++) {
            Run own = {edge_at(lists, item), edge_at(lists, item + 1), false};
            add_to_payload(encoder, run.is_hidden ? 0 : own.stop - own.start);
            if (!run.is_hidden) add_run(encoder, &inner, own);
        }
    }
    write_payload(encoder, lists->labels[LENGTHS]);
    return inner;
}

static void write_items(Encoder *encoder, const Column *column, Items items) {
    size_t stack = encoder->runs->size;
    items = hide_nulls(encoder, column, items);
    switch (column->kind) {
    case STRUCT:
        for (int64_t at = 0; at < column->child_count; at++)
            write_items(encoder, &column->children[at], items);
        break;
    case LIST:
    case FIXED_LIST:
        write_items(encoder, column->children, write_lengths(encoder, column, items));
        break;
    case FLOAT:
        if (column->width == 8 && encoder->doubles == ITEMIZED && !encoder->is_tensor)
            write_itemized(encoder, column, items);
        else write_floats(encoder, column, items);
        break;
    case TEXT:
    case BYTES:
    case FIXED_BYTES: write_strings(encoder, column, items); break;
    default: write_integers(encoder, column, items);
    }
    encoder->runs->size = stack;
}

static void write_list(Encoder *encoder, const Column *column, int64_t row) {
    encoder->runs->size = 0;
    encoder->is_tensor = column->kind == FIXED_LIST && column->children->kind == FLOAT;
    Items items = no_items(encoder);
    add_run(encoder, &items, (Run){edge_at(column, row), edge_at(column, row + 1), false});
    write_items(encoder, column->children, items);
}

static void write_value(Encoder *encoder, const Column *column, int64_t row) {
    Buffer *out = encoder->out;
    Span key = column->labels[OWN];
    Kind kind = column->kind;
    if (kind == SIGNED || kind == UNSIGNED || kind == BOOLEAN) {
        uint64_t value = integer_at(column, row);
        advance(out, put_varint(start_feature(out, key, INT64_LIST, varint_size(value)), value));
    } else if (kind == FLOAT && !is_raw(encoder, column)) {
        advance(out, put_float(start_feature(out, key, FLOAT_LIST, 4), column, row));
        uint64_t rest = rest_at(column, row);
        Span rest_key = column->labels[REST];
        if (rest) advance(out, put_varint(start_feature(out, rest_key, INT64_LIST, varint_size(rest)), rest));
    } else if (kind == STRUCT) {
        size_t before = out->size;
        for (int64_t at = 0; at < column->child_count; at++)
            if (!is_null(&column->children[at], row)) write_value(encoder, &column->children[at], row);
        /* Or a struct of nulls would read as a null struct. */
        if (out->size == before) advance(out, start_list(out, key, INT64_LIST, 0));
    } else if (is_list(column)) {
        write_list(encoder, column, row);
    } else {
        Span value = bytes_at(column, row);
        uint8_t *at = start_feature(out, key, BYTES_LIST, value.size);
        advance(out, copy(at, value, column->data_end));
    }
}

/* Most features are one short value under a short name. Each such column has its head ready. */
enum { SHORT_HEAD = 48, SHORT_VALUE = 64 };

typedef struct {
    uint8_t list; /* 0 where the column has no such head */
    bool is_fetched; /* ahead, which the processor does by itself for a few columns */
    size_t size;
    uint8_t bytes[SHORT_HEAD];
    const uint8_t *floats; /* where they can be copied as they are, and none is null */
} Head;

static Head *heads_of(Encoder *encoder, const Column *batch) {
    Head *heads = new_zeros(encoder->job, batch->child_count, sizeof *heads);
    for (int64_t at = 0; at < batch->child_count; at++) {
        const Column *column = &batch->children[at];
        Span key = column->labels[OWN];
        if (key.size + 7 > SHORT_HEAD || column->labels[REST].size + 7 > SHORT_HEAD) continue;
        if (column->kind == SIGNED || column->kind == UNSIGNED) heads[at].list = INT64_LIST;
        if (column->kind == FLOAT && !is_raw(encoder, column)) heads[at].list = FLOAT_LIST;
        if (is_varying(column)) heads[at].list = BYTES_LIST;
        if (column->kind == FLOAT && column->width == 4 && !column->valid)
            heads[at].floats = column->data + 4 * column->offset;
        heads[at].is_fetched = heads[at].list && batch->child_count > 8;
        uint8_t bytes[SHORT_HEAD + SLACK] = {0};
        heads[at].size = put_short_head(bytes, key, heads[at].list, 4) - bytes;
        memcpy(heads[at].bytes, bytes, SHORT_HEAD);
    }
    return heads;
}

INLINE uint8_t *put_head(uint8_t *at, const Head *head, uint8_t list, size_t size) {
    memcpy(at, head->bytes, SHORT_HEAD);
    if (list != FLOAT_LIST) {
        at[1] = head->size - 2 + size;
        put_short_lengths(at + head->size - 5, list, size);
    }
    return at + head->size;
}

INLINE void write_features(Encoder *encoder, const Column *batch, const Head *head, int64_t row) {
    const size_t each = SHORT_HEAD + SHORT_VALUE;
    const Column *column = batch->children;
    uint8_t *at = room(encoder->out, each * batch->child_count);
    for (int64_t left = batch->child_count; left--; column++, head++) {
        if (head->floats) { /* hundreds of Columns would not fit in the fastest cache */
            at = put_head(at, head, FLOAT_LIST, 4) + 4;
            memcpy(at - 4, head->floats + 4 * row, 4);
            fetch_ahead(head->floats + 4 * row);
            continue;
        }
        if (head->is_fetched) fetch_later_rows(column, row);
        if (is_null(column, row)) continue;
        Span text;
        if (head->list == FLOAT_LIST) {
            at = put_float(put_head(at, head, FLOAT_LIST, 4), column, row);
            uint64_t rest = rest_at(column, row);
            if (rest)
                at = put_varint(put_short_head(at, column->labels[REST], INT64_LIST, varint_size(rest)), rest);
        } else if (head->list == INT64_LIST) {
            uint64_t value = integer_at(column, row);
            at = put_varint(put_head(at, head, INT64_LIST, varint_size(value)), value);
        } else if (head->list && (text = bytes_at(column, row)).size <= SHORT_VALUE) {
            at = copy(put_head(at, head, BYTES_LIST, text.size), text, column->data_end);
        } else {
            advance(encoder->out, at);
            write_value(encoder, column, row);
            at = room(encoder->out, each * left);
        }
    }
    advance(encoder->out, at);
}

/* The features' length comes before them. `gap` is its size in the last row, and mostly fits. */
static size_t write_record(Encoder *encoder, const Column *batch, const Head *heads, int64_t row,
                           size_t gap) {
    Buffer *out = encoder->out;
    size_t start = out->size, first_feature = start + FRAME_HEAD + gap;
    advance(out, room(out, FRAME_HEAD + gap) + FRAME_HEAD + gap);
    write_features(encoder, batch, heads, row);
    size_t size = out->size - first_feature;
    size_t head_size = 1 + varint_size(size);
    room(out, 16);
    uint8_t *frame = out->data + start, *example = frame + FRAME_HEAD;
    if (head_size != gap) memmove(example + head_size, example + gap, size);
    example[0] = FIELD;
    for (size_t at = 1, rest = size; at < head_size; at++, rest >>= 7) /* no slack follows it */
        example[at] = rest | (rest > 0x7F) << 7;
    size += head_size;
    store64(frame, size);
    advance(out, example + size + 4);
    return head_size;
}

/* Fills in the CRCs of the records from `start` on. */
static void seal_records(Buffer *out, size_t start) {
    for (uint8_t *frame = out->data + start, *end = out->data + out->size; frame < end;) {
        Span example = {frame + FRAME_HEAD, load64(frame)};
        store32(frame + 8, masked_crc((Span){frame, 8}));
        store32(frame + FRAME_HEAD + example.size, masked_crc(example));
        frame += FRAME_HEAD + example.size + 4;
    }
}

static void put_in_order(Job *job, Column *batch, Span order) {
    if (batch->kind != STRUCT) fail(job, "type");
    if (order.size != 8 * (size_t)batch->child_count) fail(job, "labels");
    Column *ordered = new_zeros(job, batch->child_count, sizeof *ordered);
    for (int64_t at = 0; at < batch->child_count; at++) {
        uint64_t position = load64(order.data + 8 * at);
        if (position >= (uint64_t)batch->child_count) fail(job, "labels");
        ordered[at] = batch->children[position];
    }
    batch->children = ordered;
}

void examples_encode(Job *job, const Argument *arguments) {
    size_t columns = arguments[2].labels.count / LABELS, gap = 2;
    Encoder encoder = {
        .job = job,
        .out = new_buffer(job, arguments[4].number),
        .runs = new_buffer(job, 0),
        .payload = new_buffer(job, 0),
        .has_null_items = new_zeros(job, columns, 1),
        .doubles = arguments[3].number,
    };
    for (Column *batch = arguments[0].column; batch; batch = batch->next) {
        put_in_order(job, batch, arguments[1].bytes);
        attach(job, batch, arguments[2].labels, LABELS);
        const Head *heads = heads_of(&encoder, batch);
        for (int64_t row = 0; row < batch->length;) {
            size_t start = encoder.out->size;
            for (; row < batch->length && encoder.out->size - start < UNSEALED; row++, job->row++)
                gap = write_record(&encoder, batch, heads, row, gap);
            seal_records(encoder.out, start);
        }
    }
    give_buffer(job, encoder.out);
    size_t marked = 0;
    for (size_t at = 0; at < columns; at++)
        if (encoder.has_null_items[at]) give_number(job, at), marked++;
    give_tuple(job, marked);
    give_tuple(job, 2);
}
