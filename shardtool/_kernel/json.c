/* Values as JSON text. */

#include "columns.h"
#include "digits.h"

/* A column's labels: what precedes it in an object, and a tensor's inner dimensions as int64. */
enum { KEY, SHAPE, LABELS };

typedef struct {
    Buffer *out;
    const uint8_t *powers;
} Writer;

/* Whether any of eight bytes is a control character, a quote or a backslash. */
INLINE bool needs_escape(uint64_t word) {
    const uint64_t each = 0x0101010101010101;
    uint64_t borrows = (word - 0x20 * each) | ((word ^ '"' * each) - each) |
                       ((word ^ '\\' * each) - each);
    return borrows & ~word & 0x80 * each;
}

INLINE uint8_t *put_character(uint8_t *at, uint8_t byte) {
    static const char NAMED[32] = {['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f', ['\r'] = 'r'};
    if (likely(byte >= 0x20)) {
        *at = '\\';
        at += byte == '"' || byte == '\\';
        *at = byte;
        return at + 1;
    }
    memcpy(at, "\\u00", 4);
    if (NAMED[byte]) return at[1] = NAMED[byte], at + 2;
    at[4] = '0' + (byte >> 4);
    at[5] = "0123456789abcdef"[byte & 15];
    return at + 6;
}

INLINE void write_escaped(Buffer *out, Span text) {
    do { /* in stretches, so that a long text does not reserve six times its size */
        size_t size = text.size < 4096 ? text.size : 4096, done = 0;
        uint8_t *at = room(out, 6 * size);
        for (; done + 8 <= size; done += 8) {
            uint64_t word = load64(text.data + done);
            if (likely(!needs_escape(word))) store64(at, word), at += 8;
            else for (int place = 0; place < 64; place += 8) at = put_character(at, word >> place);
        }
        for (; done < size; done++) at = put_character(at, text.data[done]);
        advance(out, at);
        text = after(text, size);
    } while (text.size);
}

static void write_base64(Buffer *out, Span bytes) {
    static const char LETTERS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint8_t *at = room(out, (bytes.size + 2) / 3 * 4);
    for (size_t done = 0; done < bytes.size; done += 3, at += 4) {
        size_t left = bytes.size - done;
        const uint8_t *from = bytes.data + done;
        uint32_t group = from[0] << 16 | (left > 1 ? from[1] << 8 : 0) | (left > 2 ? from[2] : 0);
        at[0] = LETTERS[group >> 18];
        at[1] = LETTERS[group >> 12 & 63];
        at[2] = left > 1 ? LETTERS[group >> 6 & 63] : '=';
        at[3] = left > 2 ? LETTERS[group & 63] : '=';
    }
    advance(out, at);
}

static void write_object(const Writer *writer, const Column *column, int64_t at);
static void write_array(const Writer *writer, const Column *items, int64_t start, int64_t stop,
                        Span shape);

/* A value that put_simple did not take. */
INLINE void write_other(const Writer *writer, const Column *column, int64_t at) {
    Buffer *out = writer->out;
    Kind kind = column->kind;
    if (kind == TEXT || kind == BYTES || kind == FIXED_BYTES) {
        append_byte(out, '"');
        if (kind == TEXT) write_escaped(out, bytes_at(column, at));
        else write_base64(out, bytes_at(column, at));
        append_byte(out, '"');
    } else if (kind == UNSIGNED) {
        advance(out, put_unsigned(room(out, LONGEST_NUMBER), integer_at(column, at)));
    } else if (kind == BOOLEAN) {
        if (integer_at(column, at)) append(out, "true", 4);
        else append(out, "false", 5);
    } else if (kind == STRUCT) {
        write_object(writer, column, at);
    } else {
        write_array(writer, column->children, edge_at(column, at), edge_at(column, at + 1),
                    column->labels[SHAPE]);
    }
}

/* Takes back a value that was null after all. Where nulls fall at random, a branch costs more. */
INLINE uint8_t *unless_null(uint8_t *start, uint8_t *end, bool is_null) {
    end -= (end - start) * is_null;
    memcpy(end, "null", 4);
    return end + 4 * is_null;
}

/* The bytes after it are looked at too. At worst, that sends it the longer way. */
INLINE bool is_short_and_plain(Span text, const uint8_t *limit) {
    return text.size <= 16 && limit - text.data >= 16 &&
           !(needs_escape(load64(text.data)) | needs_escape(load64(text.data + 8)));
}

/* A null, a number, or a short text with nothing to escape. For any other it returns NULL. */
INLINE uint8_t *put_simple(const Writer *writer, uint8_t *to, const Column *column, int64_t at) {
    bool is_absent = is_null(column, at);
    if (column->kind == SIGNED) {
        fetch_later_rows(column, at);
        return unless_null(to, put_signed(to, integer_at(column, at)), is_absent);
    }
    if (column->kind == TEXT && is_short_and_plain(bytes_at(column, at), column->data_end)) {
        Span text = bytes_at(column, at);
        fetch_later_rows(column, at);
        to[0] = '"';
        memcpy(to + 1, text.data, 16);
        to[1 + text.size] = '"';
        return unless_null(to, to + 2 + text.size, is_absent);
    }
    if (is_absent) return memcpy(to, "null", 4), to + 4;
    if (column->kind != FLOAT) return NULL;
    fetch_later_rows(column, at);
    return put_float(to, float_at(column, at), writer->powers);
}

INLINE void write_value(const Writer *writer, const Column *column, int64_t at) {
    uint8_t *end = put_simple(writer, room(writer->out, LONGEST_NUMBER), column, at);
    if (likely(end)) advance(writer->out, end);
    else write_other(writer, column, at);
}

/* Room is made for all the fields at once, so that the place to write stays in a register. */
static void write_object(const Writer *writer, const Column *column, int64_t at) {
    enum { SHORT_KEY = 32, EACH = SHORT_KEY + LONGEST_NUMBER };
    Buffer *out = writer->out;
    const Column *child = column->children;
    uint8_t *to = room(out, 2 + EACH * column->child_count), *end;
    *to++ = '{';
    for (int64_t left = column->child_count; left--; child++) {
        Span key = child->labels[KEY];
        memcpy(to, key.data, SHORT_KEY);
        if (likely(key.size <= SHORT_KEY && (end = put_simple(writer, to + key.size, child, at)))) {
            to = end;
            continue;
        }
        advance(out, to);
        append(out, key.data, key.size);
        write_value(writer, child, at);
        to = room(out, 1 + EACH * left);
    }
    *to++ = '}';
    advance(out, to);
}

static void write_array(const Writer *writer, const Column *items, int64_t start, int64_t stop,
                        Span shape) {
    uint64_t step = 1;
    for (size_t at = 0; at + 8 <= shape.size; at += 8) step *= load64(shape.data + at);
    if (start < stop && (!step || (stop - start) % step)) fail(writer->out->job, "labels");
    append_byte(writer->out, '[');
    for (int64_t item = start; item < stop; item += step) {
        if (item > start) append_byte(writer->out, ',');
        if (shape.size >= 8) write_array(writer, items, item, item + step, after(shape, 8));
        else write_value(writer, items, item);
    }
    append_byte(writer->out, ']');
}

void json_encode(Job *job, const Argument *arguments) {
    Column *column = arguments[0].column;
    attach(job, column, arguments[1].labels, LABELS);
    Span powers = arguments[2].bytes, ending = arguments[3].bytes;
    if (powers.size != 16 * POWERS) fail(job, "labels");
    Writer writer = {new_buffer(job, arguments[4].number), powers.data};
    Buffer *edges = new_buffer(job, 4 * (column->length + 1));
    append_edge(edges, 0);
    for (int64_t row = 0; row < column->length; row++) {
        if (!is_null(column, row)) {
            write_value(&writer, column, row);
            if (ending.size) append(writer.out, ending.data, ending.size);
        }
        append_edge(edges, writer.out->size);
    }
    give_buffer(job, edges);
    give_buffer(job, writer.out);
    give_tuple(job, 2);
}
