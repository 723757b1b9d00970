/* The hashes that decide splits and order. Their values are a part of the format. */

#include "columns.h"

static const uint64_t GOLDEN = 0x9E3779B97F4A7C15;

/* SplitMix64's step, a one-to-one map of 64-bit words. */
INLINE uint64_t mix(uint64_t word) {
    word += GOLDEN;
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
    word = (word ^ word >> 27) * 0x94D049BB133111EB;
    return word ^ word >> 31;
}

void mix_words(Job *job, const Argument *arguments) {
    Span words = arguments[0].bytes;
    size_t count = words.size / 8;
    uint64_t *mixed = give_words(job, count);
    for (size_t at = 0; at < count; at++) mixed[at] = mix(load64(words.data + 8 * at));
}

/* Each word of eight bytes is mixed with its position, and the sum of those with the length. The
   last word is filled up with zeros. */
INLINE uint64_t hash_of(Span value, const uint8_t *limit) {
    uint64_t sum = value.size, position = 0;
    for (; value.size >= 8; value = after(value, 8), position += GOLDEN)
        sum += mix(load64(value.data) + position);
    if (value.size) sum += mix(first_word(value, limit) + position);
    return mix(sum);
}

void hash_bytes(Job *job, const Argument *arguments) {
    const Column column = *arguments[0].column;
    if (!is_varying(&column)) fail(job, "type");
    uint64_t *hashes = give_words(job, column.length);
    for (int64_t row = 0; row < column.length; row++) {
        Span value = bytes_at(&column, row);
        if (is_null(&column, row)) value.size = 0;
        hashes[row] = hash_of(value, column.data_end);
    }
}
