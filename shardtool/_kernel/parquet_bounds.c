/* The least and the greatest value of a column chunk, by which readers skip it. */

#include "parquet.h"

enum { LONGEST_BOUND = 4096 }; /* as in Arrow's writer, so that footers stay small */

/* A number's key is a signed word that sorts as the number does. It is the number with some bits
   flipped, and flipping them again gives the number back. */
typedef struct {
    uint64_t always, if_negative;
    int sign_bit;
} Flips;

static Flips flips_of(const Leaf *leaf) {
    const Column *column = leaf->column;
    int sign_bit = 8 * (column->kind == FLOAT ? (size_t)column->width : leaf->item_size) - 1;
    uint64_t sign = (uint64_t)1 << sign_bit;
    if (column->kind == UNSIGNED) return (Flips){sign, 0, sign_bit};
    if (column->kind != FLOAT) return (Flips){0, 0, sign_bit};
    /* A half lies in a word of four bytes, whose upper two are flipped to extend its sign. */
    return (Flips){0, column->width == 2 ? 0xFFFF7FFF : sign - 1, sign_bit};
}

INLINE uint64_t flipped(uint64_t word, Flips flips) {
    return word ^ flips.always ^ (-(word >> flips.sign_bit & 1) & flips.if_negative);
}

uint64_t number_of_key(const Leaf *leaf, int64_t key) { return flipped(key, flips_of(leaf)); }

/* Compilers turn this into vector instructions. */
static void widen_by_short_words(Bounds *bounds, Values values, Flips flips) {
    int32_t low = bounds->is_set ? bounds->low : INT32_MAX;
    int32_t high = bounds->is_set ? bounds->high : INT32_MIN;
    uint32_t always = flips.always, if_negative = flips.if_negative;
    for (size_t at = 0; at < values.count; at++) {
        uint32_t word = word_at(values, at, 4);
        int32_t key = word ^ always ^ (-(word >> flips.sign_bit & 1) & if_negative);
        low = key < low ? key : low;
        high = key > high ? key : high;
    }
    bounds->low = low;
    bounds->high = high;
}

INLINE void widen_by_long_words(Bounds *bounds, Values values, Flips flips) {
    int64_t low = bounds->is_set ? bounds->low : INT64_MAX;
    int64_t high = bounds->is_set ? bounds->high : INT64_MIN;
    for (size_t at = 0; at < values.count; at++) {
        int64_t key = flipped(word_at(values, at, 8), flips);
        low = key < low ? key : low;
        high = key > high ? key : high;
    }
    bounds->low = low;
    bounds->high = high;
}

INLINE bool is_text_less(const Text *one, const Text *other) {
    if (likely(one->head != other->head))
        return __builtin_bswap64(one->head) < __builtin_bswap64(other->head);
    Span a = one->bytes, b = other->bytes;
    int order = memcmp(a.data, b.data, a.size < b.size ? a.size : b.size);
    return order ? order < 0 : a.size < b.size;
}

static bool is_decimal_less(const Text *one, const Text *other) {
    const uint8_t *a = one->bytes.data, *b = other->bytes.data;
    size_t at = one->bytes.size - 1;
    if (a[at] != b[at]) return (int8_t)a[at] < (int8_t)b[at];
    while (at && a[at] == b[at]) at--;
    return a[at] < b[at];
}

INLINE void widen_by_texts(Bounds *bounds, Values values,
                           bool is_less(const Text *, const Text *)) {
    const Text *texts = (const Text *)values.data;
    if (!bounds->is_set) bounds->least = bounds->greatest = texts[0];
    for (const Text *text = texts; text < texts + values.count; text++) {
        if (is_less(text, &bounds->least)) bounds->least = *text;
        if (is_less(&bounds->greatest, text)) bounds->greatest = *text;
    }
}

void widen_bounds(Bounds *bounds, const Leaf *leaf, Values values) {
    if (!values.count) return;
    const Column *column = leaf->column;
    if (settings_of(column)->decimal_width) widen_by_texts(bounds, values, is_decimal_less);
    else if (has_texts(leaf)) widen_by_texts(bounds, values, is_text_less);
    else if (leaf->item_size == 4) widen_by_short_words(bounds, values, flips_of(leaf));
    else if (column->kind == SIGNED) widen_by_long_words(bounds, values, (Flips){0, 0, 63});
    else widen_by_long_words(bounds, values, flips_of(leaf));
    bounds->is_set = true;
}

/* False where the floats include a NaN. Readers disagree on where that sorts, and would skip rows
   that they should return. */
static bool settle_floats(Bounds *bounds, int64_t width) {
    int64_t infinity = width == 2 ? 0x7C00 : width == 4 ? 0x7F800000 : 0x7FF0000000000000;
    if (bounds->high > infinity || bounds->low < ~infinity) return false;
    /* The two zeros are equal, so Parquet wants the bounds to take in both. */
    const int64_t zero = 0, negative_zero = -1;
    if (bounds->low == zero) bounds->low = negative_zero;
    if (bounds->high == negative_zero) bounds->high = zero;
    return true;
}

/* As a plain value, but a text has no length before it. Returns its size. */
static size_t put_bound(Buffer *out, const Leaf *leaf, const Text *text, int64_t key) {
    size_t start = out->size;
    uint64_t number = has_texts(leaf) ? 0 : number_of_key(leaf, key);
    const void *value = has_texts(leaf) ? (const void *)text : &number;
    if (is_varying(leaf->column)) append(out, text->bytes.data, text->bytes.size);
    else put_plain(out, leaf, (Values){value, 1});
    return out->size - start;
}

void keep_bounds(Output *output, Chunk *chunk, const Leaf *leaf, const Bounds *found) {
    Bounds bounds = *found;
    if (!bounds.is_set) return;
    if (leaf->column->kind == FLOAT && !settle_floats(&bounds, leaf->column->width)) return;
    if (bounds.least.bytes.size > LONGEST_BOUND || bounds.greatest.bytes.size > LONGEST_BOUND)
        return;
    chunk->has_bounds = true;
    chunk->bounds_start = output->bounds->size;
    chunk->least_size = put_bound(output->bounds, leaf, &bounds.least, bounds.low);
    chunk->greatest_size = put_bound(output->bounds, leaf, &bounds.greatest, bounds.high);
}
