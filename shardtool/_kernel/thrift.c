/* Reading one value of Thrift's compact protocol, as Parquet's footers and page headers use it. */

#include "thrift.h"

enum { DEEPEST = 64 };

typedef struct {
    Job *job;
    Span rest;
    bool is_kept;
} Reader;

static Span take(Reader *reader, uint64_t size) {
    if (size > reader->rest.size) fail(reader->job, "cut short");
    Span taken = {reader->rest.data, size};
    reader->rest = after(reader->rest, size);
    return taken;
}

static uint64_t take_unsigned(Reader *reader) {
    uint64_t value;
    if (take_varint(&reader->rest, &value)) return value;
    fail(reader->job, reader->rest.size < 10 ? "cut short" : "damaged");
}

static int64_t take_signed(Reader *reader) {
    uint64_t value = take_unsigned(reader);
    return value >> 1 ^ -(value & 1);
}

static bool is_boolean(int kind) { return kind == THRIFT_TRUE || kind == THRIFT_FALSE; }

static void read_value(Reader *reader, int kind, int depth) {
    Job *job = reader->job;
    bool is_kept = reader->is_kept;
    if (depth > DEEPEST) fail(job, "damaged");
    if (kind == THRIFT_INT16 || kind == THRIFT_INT32 || kind == THRIFT_INT64) {
        int64_t number = take_signed(reader);
        if (is_kept) give_number(job, number);
    } else if (kind == THRIFT_BINARY) {
        Span bytes = take(reader, take_unsigned(reader));
        if (is_kept) give_bytes(job, bytes);
    } else if (kind == THRIFT_LIST || kind == THRIFT_SET) {
        uint8_t head = *take(reader, 1).data, inner = head & 15;
        uint64_t count = head >> 4 == 15 ? take_unsigned(reader) : (uint64_t)head >> 4;
        for (uint64_t at = 0; at < count; at++)
            read_value(reader, is_boolean(inner) ? THRIFT_BYTE : inner, depth + 1);
        if (is_kept) give_tuple(job, count);
    } else if (kind == THRIFT_STRUCT) {
        size_t count = 0;
        uint64_t number = 0;
        for (uint8_t head; (head = *take(reader, 1).data); count++) {
            number = head >> 4 ? number + (head >> 4) : (uint64_t)take_signed(reader);
            if (is_kept) give_number(job, number);
            read_value(reader, head & 15, depth + 1);
        }
        if (is_kept) give_dict(job, count);
    } else if (is_boolean(kind) || kind == THRIFT_BYTE || kind == THRIFT_DOUBLE) {
        take(reader, kind == THRIFT_DOUBLE ? 8 : kind == THRIFT_BYTE);
        if (is_kept) give_none(job);
    } else {
        fail(job, "damaged");
    }
}

void thrift_read(Job *job, const Argument *arguments) {
    Reader reader = {job, arguments[0].bytes, arguments[3].number};
    take(&reader, arguments[1].number);
    read_value(&reader, arguments[2].number, 0);
    if (!reader.is_kept) give_none(job);
    give_number(job, arguments[0].bytes.size - reader.rest.size);
    give_tuple(job, 2);
}
