/* A page's values without its nulls, and their plain encoding. */

#include "parquet.h"

void start_gathering(Gatherer *gatherer, const Page *page) {
    gatherer->leaf = page->leaf;
    gatherer->run = (const Run *)page->runs->data;
    gatherer->end = gatherer->run + (page->values ? page->runs->size / sizeof(Run) : 0);
    gatherer->taken = 0;
}

INLINE Text text_at(const Column *column, int64_t at) {
    Span bytes = bytes_at(column, at);
    return (Text){bytes, first_word(bytes, column->data_end)};
}

/* How a value gets from Arrow's memory into a batch. */
typedef enum { AS_TEXT, EIGHT_BYTES, FOUR_BYTES, WIDENED } Move;

INLINE void move(void *room, size_t to, const Column *column, int64_t at, Move how) {
    const uint8_t *data = column->data;
    switch (how) {
    case AS_TEXT: ((Text *)room)[to] = text_at(column, at); break;
    case EIGHT_BYTES: ((uint64_t *)room)[to] = load64(data + 8 * (column->offset + at)); break;
    case FOUR_BYTES: ((uint32_t *)room)[to] = load32(data + 4 * (column->offset + at)); break;
    case WIDENED: ((uint32_t *)room)[to] = integer_at(column, at);
    }
}

/* Moves the values of these slots, and returns the new count. A null is moved too, and then
   written over: a branch on it would often be guessed wrongly. */
INLINE size_t move_all(void *restrict room, size_t count, const Column *shared, int64_t start,
                       int64_t stop, Move how) {
    const Column column = *shared; /* a copy, which no store can change */
    if (!column.valid) {
        for (int64_t at = start; at < stop; at++) move(room, count++, &column, at, how);
        return count;
    }
    for (int64_t at = start; at < stop; at++) {
        move(room, count, &column, at, how);
        count += bit_at(column.valid, column.offset + at);
    }
    return count;
}

static size_t move_slots(Gatherer *gatherer, size_t count, int64_t start, int64_t stop) {
    const Column *column = gatherer->run->column;
    void *room = gatherer->room;
    if (has_texts(gatherer->leaf)) return move_all(room, count, column, start, stop, AS_TEXT);
    if (column->width == 8) return move_all(room, count, column, start, stop, EIGHT_BYTES);
    if (column->width == 4) return move_all(room, count, column, start, stop, FOUR_BYTES);
    return move_all(room, count, column, start, stop, WIDENED);
}

/* Whether a whole batch can be used where it lies. */
INLINE bool is_ready(const Leaf *leaf, const Column *column, int64_t slots) {
    bool has_words = !has_texts(leaf) && (size_t)column->width == leaf->item_size;
    return has_words && !column->valid && slots >= BATCH;
}

Values gather(Gatherer *gatherer) {
    size_t count = 0;
    while (count < BATCH && gatherer->run < gatherer->end) {
        const Column *column = gatherer->run->column;
        int64_t start = gatherer->run->start + gatherer->taken, left = gatherer->run->stop - start;
        if (!left) {
            gatherer->run++;
            gatherer->taken = 0;
        } else if (!count && is_ready(gatherer->leaf, column, left)) {
            gatherer->taken += BATCH;
            return (Values){column->data + column->width * (column->offset + start), BATCH};
        } else {
            int64_t slots = left < (int64_t)(BATCH - count) ? left : (int64_t)(BATCH - count);
            count = move_slots(gatherer, count, start, start + slots);
            gatherer->taken += slots;
        }
    }
    return (Values){(const uint8_t *)gatherer->room, count};
}

static void put_booleans(Buffer *body, Values values) {
    size_t size = (values.count + 7) / 8;
    uint8_t *to = memset(room(body, size), 0, size);
    for (size_t at = 0; at < values.count; at++) to[at / 8] |= word_at(values, at, 4) << at % 8;
    body->size += size;
}

static void put_halves(Buffer *body, Values values) {
    uint8_t *to = room(body, 2 * values.count);
    for (size_t at = 0; at < values.count; at++) memcpy(to + 2 * at, values.data + 4 * at, 2);
    body->size += 2 * values.count;
}

/* Arrow's are little-endian. Parquet's are big-endian, and no wider than their precision needs. */
static void put_decimals(Buffer *body, const Text *decimals, size_t count, size_t width) {
    uint8_t *to = room(body, width * count);
    for (size_t at = 0; at < count; at++)
        for (size_t byte = width; byte--;) *to++ = decimals[at].bytes.data[byte];
    advance(body, to);
}

static void put_texts(Buffer *body, const Text *texts, size_t count, bool with_lengths) {
    size_t size = with_lengths ? 4 * count : 0;
    for (size_t at = 0; at < count; at++) size += texts[at].bytes.size;
    uint8_t *to = room(body, size);
    for (const Text *text = texts; text < texts + count; text++) {
        if (with_lengths) {
            store32(to, text->bytes.size);
            to += 4;
        }
        if (text->bytes.size <= 8) store64(to, text->head);
        else memcpy(to, text->bytes.data, text->bytes.size);
        to += text->bytes.size;
    }
    advance(body, to);
}

void put_plain(Buffer *body, const Leaf *leaf, Values values) {
    const Column *column = leaf->column;
    const Text *texts = (const Text *)values.data;
    if (settings_of(column)->decimal_width)
        put_decimals(body, texts, values.count, leaf->plain_width);
    else if (has_texts(leaf)) put_texts(body, texts, values.count, is_varying(column));
    else if (column->kind == BOOLEAN) put_booleans(body, values);
    else if (leaf->plain_width == 2) put_halves(body, values);
    else append(body, values.data, values.count * leaf->item_size);
}
