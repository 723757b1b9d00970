/* Parquet's encoding of small numbers: runs of one value, mixed with bit-packed groups of eight. */

#include "parquet.h"

void put_repeated(Buffer *out, uint32_t value, int64_t count, int width) {
    uint8_t *to = store_varint(room(out, 16), (uint64_t)count << 1);
    store32(to, value);
    advance(out, to + (width + 7) / 8);
}

/* For values of one bit, which are packed already. */
void put_bit_groups(Buffer *out, const uint8_t *bits, size_t groups) {
    advance(out, store_varint(room(out, 16), groups << 1 | 1));
    append(out, bits, groups);
}

/* With a constant width, the inner loop unrolls into shifts by constants. */
INLINE void pack_groups(uint8_t *restrict to, const uint32_t *restrict values, size_t groups,
                        int width) {
    for (; groups--; values += 8, to += width) {
        uint64_t words[4] = {0};
#pragma GCC unroll 8
        for (int at = 0; at < 8; at++) {
            int word = at * width / 64, shift = at * width % 64;
            words[word] |= (uint64_t)values[at] << shift;
            if (shift + width > 64) words[word + 1] |= (uint64_t)values[at] >> (64 - shift);
        }
        for (int word = 0; 8 * word < width; word++) store64(to + 8 * word, words[word]);
    }
}

static void put_packed(Buffer *out, const uint32_t *values, size_t groups, int width) {
    if (!groups) return;
    uint8_t *to = store_varint(room(out, 16 + groups * width), groups << 1 | 1);
    switch (width) {
#define CASE(constant) case constant: pack_groups(to, values, groups, constant); break
        CASE(1); CASE(2); CASE(3); CASE(4); CASE(5); CASE(6); CASE(7); CASE(8); CASE(9); CASE(10);
        CASE(11); CASE(12); CASE(13); CASE(14); CASE(15); CASE(16); CASE(17); CASE(18); CASE(24);
    default: fail(out->job, "labels");
    }
    advance(out, to + groups * width);
}

INLINE size_t run_length(const uint32_t *values, size_t most) {
    size_t length = 1;
    while (length < most && values[length] == values[0]) length++;
    return length;
}

/* Whether so many groups hold one value alone. It has no branch that data could make hard to
   foresee. */
INLINE bool is_level(const uint32_t *values, size_t groups) {
    uint32_t differences = 0;
    for (size_t at = 0; at < 8 * groups; at++) differences |= values[at] ^ values[0];
    return !differences;
}

/* A run is worth its header from `step` groups on. No group is padded, so more may follow. */
INLINE void put_in_steps(Buffer *out, const uint32_t *values, size_t count, int width,
                         size_t step) {
    size_t written = 0, at = 0;
    while (at + 8 * step <= count) {
        if (likely(!is_level(values + at, step))) {
            at += 8 * step;
            continue;
        }
        put_packed(out, values + written, (at - written) / 8, width);
        size_t length = run_length(values + at, count - at);
        put_repeated(out, values[at], length, width);
        written = at += length;
    }
    put_packed(out, values + written, (count - written) / 8, width);
    for (at = count - (count - written) % 8; at < count;) {
        size_t length = run_length(values + at, count - at);
        put_repeated(out, values[at], length, width);
        at += length;
    }
}

void put_hybrid(Buffer *out, const uint32_t *values, size_t count, int width) {
    if (width < 4) put_in_steps(out, values, count, width, 8);
    else if (width < 8) put_in_steps(out, values, count, width, 2);
    else put_in_steps(out, values, count, width, 1);
}
