/* Numbers as decimal text. Each writer needs slack, and returns where its text ends. */

#pragma once

#include "kernel.h"

/* The table of powers of ten: for each, the 128 leading bits, rounded up, in two words. */
enum { LEAST_POWER = -292, POWERS = 617, LONGEST_NUMBER = 32 };

static const uint64_t ZERO_DIGITS = 0x3030303030303030;

/* Of a number below 10^8, a digit in each byte. All lanes are divided at once by multiplying. */
INLINE uint64_t eight_digits(uint32_t number) {
    uint64_t fours = number / 10000 | (uint64_t)(number % 10000) << 32;
    uint64_t high = fours * 10486 >> 20 & 0x0000007F0000007F;
    uint64_t twos = high | (fours - 100 * high) << 16;
    high = twos * 103 >> 10 & 0x000F000F000F000F;
    return high | (twos - 10 * high) << 8;
}

INLINE uint8_t *put_short(uint8_t *at, uint32_t number) {
    uint64_t digits = eight_digits(number);
    int zeros = __builtin_ctzll(digits | (uint64_t)1 << 56) / 8;
    store64(at, (digits + ZERO_DIGITS) >> 8 * zeros);
    return at + 8 - zeros;
}

INLINE uint8_t *put_eight(uint8_t *at, uint32_t number) {
    store64(at, eight_digits(number) + ZERO_DIGITS);
    return at + 8;
}

INLINE uint8_t *put_unsigned(uint8_t *at, uint64_t number) {
    if (likely(number < 100000000)) return put_short(at, number);
    uint64_t high = number / 100000000;
    if (high < 100000000) at = put_short(at, high);
    else at = put_eight(put_short(at, high / 100000000), high % 100000000);
    return put_eight(at, number % 100000000);
}

INLINE uint8_t *put_signed(uint8_t *at, int64_t number) {
    *at = '-';
    return put_unsigned(at + (number < 0), number < 0 ? -(uint64_t)number : (uint64_t)number);
}

uint8_t *put_float(uint8_t *at, double value, const uint8_t *powers);
