/* The shortest digits that give a float back, by Raffaello Giulietti's Schubfach method. */

#include "digits.h"

typedef unsigned __int128 uint128;

typedef struct {
    uint64_t digits;
    int power; /* of ten */
} Decimal;

/* The top word of a product, made odd if anything was cut, so that comparisons stay exact. */
INLINE uint64_t scaled(const uint8_t *power, uint64_t number) {
    uint128 product = (uint128)load64(power + 8) * number + ((uint128)load64(power) * number >> 64);
    return (uint64_t)(product >> 64) | ((uint64_t)product > 1);
}

INLINE Decimal shortest(uint64_t fraction, int biased, const uint8_t *powers) {
    uint64_t whole = biased ? fraction | (uint64_t)1 << 52 : fraction;
    int twos = (biased ? biased : 1) - 1075;
    /* At a power of two, the float below is half as far away as the one above. */
    bool is_lopsided = !fraction && biased > 1;
    int tens = (twos * 1262611 - is_lopsided * 524031) >> 22;
    int shift = twos + (-tens * 1741647 >> 19) + 1;
    const uint8_t *power = powers + 16 * (-tens - LEAST_POWER);

    /* In quarters of 10^tens: the value, and the range of numbers that round to it. */
    uint64_t value = scaled(power, 4 * whole << shift);
    uint64_t low = scaled(power, (4 * whole - 2 + is_lopsided) << shift) + (whole & 1);
    uint64_t high = scaled(power, (4 * whole + 2) << shift) - (whole & 1);

    uint64_t below = value / 4, coarse = below / 10;
    bool has_coarse_below = low <= 40 * coarse, has_coarse_above = 40 * coarse + 40 <= high;
    bool has_below = low <= 4 * below, has_above = 4 * below + 4 <= high;
    bool is_nearer_above = value + (below & 1) > 4 * below + 2;
    uint64_t fine = below + (has_below == has_above ? is_nearer_above : has_above);
    /* Chosen by arithmetic, because a branch would be mispredicted half of the time. */
    uint64_t use_coarse = -(uint64_t)((below >= 10) & (has_coarse_below != has_coarse_above));
    return (Decimal){(10 * (coarse + has_coarse_above) & use_coarse) | (fine & ~use_coarse), tens};
}

INLINE uint8_t *put_word(uint8_t *at, const char *word) {
    return (uint8_t *)memcpy(at, word, strlen(word)) + strlen(word);
}

/* Seventeen digits: one that is not zero, and the rest. Returns how many precede the last zeros. */
INLINE int put_seventeen(uint8_t *first, uint8_t *rest, uint64_t digits) {
    uint32_t high = digits / 100000000;
    uint64_t middle = eight_digits(high % 100000000), last = eight_digits(digits % 100000000);
    *first = '0' + high / 100000000;
    store64(rest, middle + ZERO_DIGITS);
    store64(rest + 8, last + ZERO_DIGITS);
    if (last) return 17 - __builtin_clzll(last) / 8;
    return middle ? 9 - __builtin_clzll(middle) / 8 : 1;
}

/* With an exponent below 10^-6 and from 10^10. A whole number keeps ".0", and so its type. */
uint8_t *put_float(uint8_t *at, double value, const uint8_t *powers) {
    uint64_t bits = load64(&value), fraction = bits & (((uint64_t)1 << 52) - 1);
    int biased = bits >> 52 & 0x7FF;
    if (unlikely(biased == 0x7FF && fraction)) return put_word(at, "NaN");
    *at = '-';
    at += bits >> 63;
    if (unlikely(biased == 0x7FF)) return put_word(at, "Infinity");
    if (!biased && !fraction) return put_word(at, "0.0");

    Decimal decimal = shortest(fraction, biased, powers);
    bool is_short = decimal.digits < 10000000000000000;
    decimal.digits *= 1 + 9 * is_short;
    int exponent = decimal.power + 16 - is_short; /* of the first digit */
    for (; unlikely(decimal.digits < 10000000000000000); exponent--) decimal.digits *= 10;

    if (unlikely(exponent < -6 || exponent >= 10)) {
        int count = put_seventeen(at, at + 2, decimal.digits);
        at[1] = '.';
        at += count + (count > 1);
        at = put_word(at, exponent < 0 ? "e-" : "e+");
        return put_short(at, exponent < 0 ? -exponent : exponent);
    }
    /* One way for all below ten, since scaled features lie on both sides of one at random. */
    if (exponent <= 0) {
        memcpy(at, "0.000000", 8);
        uint8_t *rest = at + 2 - exponent;
        int count = put_seventeen(rest - 1 - !exponent, rest, decimal.digits);
        return rest + count - 1 + (!exponent & (count == 1));
    }
    int count = put_seventeen(at, at + 2, decimal.digits);
    for (int place = 1; place <= exponent; place++) at[place] = at[place + 1];
    at[exponent + 1] = '.';
    return at + 1 + (count > exponent + 1 ? count : exponent + 2);
}
