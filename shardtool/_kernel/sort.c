/* A stable sort by one key after another. Each key orders the rows that still tie.

   An `order` has an int64 row for each place. `ties` has a byte for each place but the first,
   which is 1 where its row ties with the one before. */

#include "columns.h"

static const uint64_t SIGN = (uint64_t)1 << 63;

/* NaN comes after the numbers, and the two zeros are equal. */
INLINE uint64_t word_of_float(double value) {
    value += 0.0;
    uint64_t bits = load64(&value);
    return value != value ? UINT64_MAX : bits ^ (-(bits >> 63) | SIGN);
}

void sort_words(Job *job, const Argument *arguments) {
    const Column column = *arguments[0].column;
    if (is_nested(&column) || is_varying(&column) || column.kind == FIXED_BYTES) fail(job, "type");
    uint64_t flipped = (arguments[1].number ? UINT64_MAX : 0) ^ (column.kind == SIGNED ? SIGN : 0);
    uint64_t *words = give_words(job, column.length);
    for (int64_t row = 0; row < column.length; row++) {
        if (is_null(&column, row)) words[row] = 0;
        else if (column.kind == FLOAT) words[row] = word_of_float(float_at(&column, row)) ^ flipped;
        else words[row] = integer_at(&column, row) ^ flipped;
    }
}

/* A row in its lower half, and in its upper half as much of the row's word as fits. Rows that tie
   are in ascending order, so sorting their items is stable. */
typedef uint64_t Item;

INLINE uint32_t key_of(Item item) { return item >> 32; }
INLINE uint32_t row_of(Item item) { return item; }

enum { FEW = 24, MOST_BITS = 11 };

/* An insertion sort, which is quick where no item is far from its place. `to` may be `from`. */
INLINE void insert_all(Item *to, const Item *from, size_t count) {
    for (size_t next = 0; next < count; next++) {
        Item item = from[next];
        size_t at = next;
        for (; at && to[at - 1] > item; at--) to[at] = to[at - 1];
        to[at] = item;
    }
}

/* A radix sort, from the highest bits in which keys differ. `spare` is as long as `items`. */
static void sort_items(Item *items, Item *spare, size_t count) {
    if (count <= FEW) return insert_all(items, items, count);
    uint32_t differences = 0;
    for (size_t at = 1; at < count; at++) differences |= key_of(items[at] ^ items[0]);
    if (!differences) return;

    int bits = bits_for(differences);
    int taken = bits_for(count) < MOST_BITS ? bits_for(count) : MOST_BITS;
    int left = bits > taken ? bits - taken : 0;
    uint32_t ends[1 << MOST_BITS], mask = (1 << (bits - left)) - 1;
    memset(ends, 0, (mask + 1) * sizeof *ends);
    for (size_t at = 0; at < count; at++) ends[key_of(items[at]) >> left & mask]++;
    for (size_t bucket = 0, start = 0; bucket <= mask; bucket++) {
        size_t size = ends[bucket];
        ends[bucket] = start;
        start += size;
    }
    for (size_t at = 0; at < count; at++)
        spare[ends[key_of(items[at]) >> left & mask]++] = items[at];

    /* Short buckets are left to the insertion sort, which also brings the items back. */
    size_t done = 0;
    for (size_t bucket = 0, start = 0; bucket <= mask; start = ends[bucket++]) {
        size_t size = ends[bucket] - start;
        if (size <= FEW) continue;
        insert_all(items + done, spare + done, start - done);
        sort_items(spare + start, items + start, size);
        memcpy(items + start, spare + start, size * sizeof *items);
        done = start + size;
    }
    insert_all(items + done, spare + done, count - done);
}

/* Sorts rows by the 32 highest bits in which their words differ, and leaves the ties of those bits.
   True if they differ in no others. `own` has the word of each, and is used up. */
static bool sort_roughly(Item *restrict rows, uint8_t *restrict ties, size_t count,
                         uint64_t *restrict own) {
    uint64_t least = UINT64_MAX, most = 0;
    for (size_t at = 0; at < count; at++) {
        least = own[at] < least ? own[at] : least;
        most = own[at] > most ? own[at] : most;
    }
    int bits = bits_for(most - least), dropped = bits > 32 ? bits - 32 : 0;
    for (size_t at = 0; at < count; at++) rows[at] |= (own[at] - least) >> dropped << 32;
    sort_items(rows, own, count);
    for (size_t at = 1; at < count; at++) ties[at - 1] = key_of(rows[at]) == key_of(rows[at - 1]);
    for (size_t at = 0; at < count; at++) rows[at] = row_of(rows[at]);
    return !dropped;
}

/* Most runs of ties are short, and many are in order already. So the loops go over all places with
   no branch for each run, and only a run that is out of order is sorted. */
static void sort_each_tie(Item *restrict rows, uint8_t *restrict ties, size_t count,
                          const uint8_t *words, uint64_t *restrict own) {
    for (size_t at = 0, follows = 0; at < count; at++) {
        size_t leads = at + 1 < count && ties[at];
        own[at] = load64(words + 8 * (rows[at] & -(follows | leads))); /* the others need none */
        follows = leads;
    }
    for (size_t at = 1; at < count; at++) {
        if (likely(!(ties[at - 1] & (own[at] < own[at - 1])))) continue;
        size_t start = at - 1, stop = at + 1;
        while (start && ties[start - 1]) start--;
        while (stop < count && ties[stop - 1]) stop++;
        size_t size = stop - start;
        if (sort_roughly(rows + start, ties + start, size, own + start))
            memset(own + start, 0, size * sizeof *own); /* so that its ties stay as they are */
        else sort_each_tie(rows + start, ties + start, size, words, own + start);
        at = stop;
    }
    for (size_t at = 1; at < count; at++) ties[at - 1] &= own[at] == own[at - 1];
}

INLINE int64_t row_at(Job *job, Span order, size_t place) {
    uint64_t row = load64(order.data + 8 * place);
    if (unlikely(row >= order.size / 8)) fail(job, "offsets");
    return row;
}

static size_t checked_count(Job *job, Span order, Span ties) {
    size_t count = order.size / 8;
    if (count != ties.size + 1) fail(job, "offsets");
    if (count > UINT32_MAX) fail(job, "too large");
    return count;
}

void sort_ties(Job *job, const Argument *arguments) {
    Span words = arguments[0].bytes, order = arguments[1].bytes, ties = arguments[2].bytes;
    size_t count = checked_count(job, order, ties);
    if (words.size != order.size) fail(job, "offsets");
    Item *rows = give_words(job, count);
    uint64_t *own = (uint64_t *)new_buffer(job, order.size)->data;
    for (size_t place = 0; place < count; place++) rows[place] = row_at(job, order, place);
    Buffer *new_ties = new_buffer(job, ties.size);
    append(new_ties, ties.data, ties.size);
    sort_each_tie(rows, new_ties->data, count, words.data, own);
    give_buffer(job, new_ties);
    give_tuple(job, 2);
}

INLINE bool has_same_value(const Column *column, int64_t one, int64_t other) {
    if (is_null(column, one) || is_null(column, other))
        return is_null(column, one) && is_null(column, other);
    bool has_bytes = is_varying(column) || column->kind == FIXED_BYTES;
    if (has_bytes) return same(bytes_at(column, one), bytes_at(column, other));
    return integer_at(column, one) == integer_at(column, other);
}

void ties_are_equal(Job *job, const Argument *arguments) {
    const Column column = *arguments[0].column;
    Span order = arguments[1].bytes, ties = arguments[2].bytes;
    size_t count = checked_count(job, order, ties);
    if (is_nested(&column) || (size_t)column.length != count) fail(job, "type");
    enum { STRIDE = 256 };
    bool are_equal = true;
    for (size_t start = 0; start < ties.size && are_equal; start += STRIDE) {
        /* Places that tie are listed first, as a branch on each would often be guessed wrongly. */
        size_t tied[STRIDE], found = 0;
        for (size_t place = start; place < start + STRIDE && place < ties.size; place++) {
            tied[found] = place;
            found += ties.data[place] != 0;
        }
        for (const size_t *place = tied; place < tied + found; place++)
            are_equal &= has_same_value(&column, row_at(job, order, *place),
                                        row_at(job, order, *place + 1));
    }
    give_number(job, are_equal);
}
