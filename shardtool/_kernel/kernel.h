/* What all the kernel's loops share. They know nothing of Python, and run without the GIL.

   A loop is a function of a Job and its arguments. It takes memory from the job, which frees it,
   and gives its results to the job. `fail` leaves from any depth. */

#pragma once

#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernel needs a little-endian processor."
#endif

#define INLINE static inline __attribute__((always_inline))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

/* Memory that the kernel owns has this many bytes to spare, so short values move as whole words. */
enum { SLACK = 64 };

typedef struct Job Job;

typedef struct {
    const uint8_t *data;
    size_t size;
} Span;

typedef struct {
    const Span *items;
    size_t count;
} Labels;

typedef struct Buffer {
    uint8_t *data;
    size_t size, capacity;
    Job *job;
    struct Buffer *older;
} Buffer;

typedef struct {
    enum { GIVES_NONE, GIVES_NUMBER, GIVES_BUFFER, GIVES_BYTES, GIVES_TUPLE, GIVES_DICT } kind;
    int64_t number;
    const void *pointer;
} Result;

struct Job {
    jmp_buf escape;
    const char *fault;
    int64_t row, column; /* where the fault is, for loops that set them */
    Buffer *newest;
    Buffer *results;
    /* Takes the last result off the stack, and calls the loop's Python function with it. That
       returns a tuple of bytes, which last until the next call and have no slack. */
    Labels (*ask)(Job *job);
};

extern const char NO_MEMORY[];

_Noreturn void fail(Job *job, const char *fault);
Buffer *new_buffer(Job *job, size_t capacity);
void *new_zeros(Job *job, size_t count, size_t size);
void grow(Buffer *buffer, size_t more);
void empty(Buffer *buffer);
void fit(Buffer *buffer);
void end_job(Job *job);

/* Results form a stack. A tuple or a dict takes the last ones, and one must remain at the end. */
void give_none(Job *job);
void give_number(Job *job, int64_t number);
void give_buffer(Job *job, Buffer *buffer);
uint64_t *give_words(Job *job, size_t count); /* which the caller then fills in */
void give_bytes(Job *job, Span bytes);
void give_tuple(Job *job, size_t items);
void give_dict(Job *job, size_t pairs);

/* Where `more` bytes may be written. `advance` then says where they ended. */
INLINE uint8_t *room(Buffer *buffer, size_t more) {
    if (unlikely(more > buffer->capacity - buffer->size)) grow(buffer, more);
    return buffer->data + buffer->size;
}

INLINE void advance(Buffer *buffer, const uint8_t *end) { buffer->size = end - buffer->data; }

INLINE void append(Buffer *buffer, const void *data, size_t size) {
    memcpy(room(buffer, size), data, size);
    buffer->size += size;
}

INLINE void append_byte(Buffer *buffer, uint8_t byte) { append(buffer, &byte, 1); }
INLINE void append_int64(Buffer *buffer, int64_t number) { append(buffer, &number, 8); }

/* Arrow's offsets have 32 bits. */
INLINE void append_edge(Buffer *edges, size_t edge) {
    if (unlikely(edge > INT32_MAX)) fail(edges->job, "too large");
    append(edges, &(int32_t){(int32_t)edge}, 4);
}

/* Other people's buffers need not be aligned. */
INLINE uint32_t load32(const void *at) {
    uint32_t word;
    memcpy(&word, at, 4);
    return word;
}

INLINE uint64_t load64(const void *at) {
    uint64_t word;
    memcpy(&word, at, 8);
    return word;
}

INLINE void store32(void *at, uint32_t word) { memcpy(at, &word, 4); }
INLINE void store64(void *at, uint64_t word) { memcpy(at, &word, 8); }

INLINE int bits_for(uint64_t most) { return most ? 64 - __builtin_clzll(most) : 0; }

/* For a loop over rows. It goes through more columns side by side than the processor can foresee. */
INLINE void fetch_ahead(const void *at) { __builtin_prefetch((const void *)((uintptr_t)at + 128)); }

/* Of bytes that are 0 or 1. The product gathers a bit from each of eight. */
INLINE uint64_t as_bits(const uint8_t flags[64]) {
    uint64_t word = 0;
    for (int at = 0; at < 64; at += 8) word |= load64(flags + at) * 0x0102040810204080u >> 56 << at;
    return word;
}

/* Into a buffer with slack, from memory that may be read up to `limit`. */
INLINE uint8_t *copy(uint8_t *to, Span value, const uint8_t *limit) {
    if (likely(value.size <= 16 && limit - value.data >= 16)) memcpy(to, value.data, 16);
    else memcpy(to, value.data, value.size);
    return to + value.size;
}

/* Labels are copies that the kernel owns, so they have slack. */
INLINE uint8_t *copy_label(uint8_t *to, Span label) {
    return copy(to, label, label.data + SLACK);
}

/* A value's first eight bytes, filled up with zeros, from memory that may be read up to `limit`. */
INLINE uint64_t first_word(Span value, const uint8_t *limit) {
    size_t size = value.size < 8 ? value.size : 8;
    uint64_t word = 0;
    if (likely(limit - value.data >= 8)) word = load64(value.data);
    else memcpy(&word, value.data, size);
    return word & ~(UINT64_MAX << 4 * size << 4 * size); /* one shift cannot be of 64 */
}

INLINE bool same(Span one, Span other) {
    return one.size == other.size && !memcmp(one.data, other.data, one.size);
}

INLINE Span after(Span span, size_t count) { return (Span){span.data + count, span.size - count}; }

/* A number of seven bits to the byte, as protobuf and Thrift write it. False where it is cut. */
INLINE bool take_varint(Span *rest, uint64_t *value) {
    *value = 0;
    for (size_t at = 0; at < 10 && at < rest->size; at++) {
        *value |= (uint64_t)(rest->data[at] & 0x7F) << 7 * at;
        if (rest->data[at] < 0x80) {
            *rest = after(*rest, at + 1);
            return true;
        }
    }
    return false;
}

INLINE uint8_t *store_varint(uint8_t *to, uint64_t value) {
    for (; value >= 0x80; value >>= 7) *to++ = value | 0x80;
    *to = value;
    return to + 1;
}

typedef union {
    int64_t number;
    Span bytes;
    Labels labels;
    struct Column *column;
} Argument;

typedef void Loop(Job *job, const Argument *arguments);

/* processor.c chooses these when the module is loaded. */
extern uint32_t (*crc32c)(Span data);
extern size_t (*count_byte)(Span data, uint8_t byte);
/* Sets a bit for each byte that is one of the four marks, in (size + 63) / 64 words. */
extern void (*find_marks)(Span data, const uint8_t marks[4], uint64_t *bits);
void choose_instructions(bool may_be_special);

/* TFRecord stores each CRC rotated and shifted. */
INLINE uint32_t masked_crc(Span data) {
    uint32_t crc = crc32c(data);
    return (crc >> 15 | crc << 17) + 0xA282EAD8u;
}
