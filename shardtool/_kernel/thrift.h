/* Thrift's compact protocol: its kinds of value, and the writing of a struct. */

#pragma once

#include "kernel.h"

enum {
    THRIFT_TRUE = 1, THRIFT_FALSE, THRIFT_BYTE, THRIFT_INT16, THRIFT_INT32, THRIFT_INT64,
    THRIFT_DOUBLE, THRIFT_BINARY, THRIFT_LIST, THRIFT_SET, THRIFT_STRUCT = 12
};

/* Fields must come in order, and each at most 15 after the one before. */
typedef struct {
    Buffer *out;
    int last_field;
} Struct;

INLINE void put_unsigned(Buffer *out, uint64_t number) {
    advance(out, store_varint(room(out, 10), number));
}

INLINE void put_signed(Buffer *out, int64_t number) {
    put_unsigned(out, (uint64_t)number << 1 ^ (number >> 63));
}

INLINE void put_field(Struct *parent, int field, int kind) {
    append_byte(parent->out, (field - parent->last_field) << 4 | kind);
    parent->last_field = field;
}

INLINE void put_int32(Struct *parent, int field, int32_t number) {
    put_field(parent, field, THRIFT_INT32);
    put_signed(parent->out, number);
}

INLINE void put_int64(Struct *parent, int field, int64_t number) {
    put_field(parent, field, THRIFT_INT64);
    put_signed(parent->out, number);
}

INLINE void put_binary(Struct *parent, int field, Span bytes) {
    put_field(parent, field, THRIFT_BINARY);
    put_unsigned(parent->out, bytes.size);
    append(parent->out, bytes.data, bytes.size);
}

/* The caller then writes the items. */
INLINE void start_list(Struct *parent, int field, int kind, size_t count) {
    put_field(parent, field, THRIFT_LIST);
    append_byte(parent->out, (count < 15 ? count : 15) << 4 | kind);
    if (count >= 15) put_unsigned(parent->out, count);
}

INLINE Struct start_struct(Struct *parent, int field) {
    put_field(parent, field, THRIFT_STRUCT);
    return (Struct){parent->out, 0};
}

INLINE void end_struct(Struct *ended) { append_byte(ended->out, 0); }
