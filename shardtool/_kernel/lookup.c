/* A hash table of keys. Each row's key is first packed into bytes, so that a key of several columns
   is compared in one go. Python owns all the buffers, and threads can share a finished table. */

#include "columns.h"
#include "hash.h"

/* Keys are hashed so many at a time, which lets the processor fetch their slots side by side. */
enum { AHEAD = 64 };

/* Where all keys have one width, there are no edges. */
typedef struct {
    Job *job;
    Span edges, data;
    size_t width, count;
} Keys;

/* A slot holds a row's number plus one. Its spare high bits hold a part of that row's hash. */
typedef struct {
    Keys keys;
    const uint8_t *slots;
    uint64_t size;
    uint32_t row_bits;
} Table;

/* A byte says whether the value is there. A text then has its length, and a float is a double. */
static size_t packed_width(const Column *column) {
    if (is_varying(column)) return 1 + 4;
    if (column->kind == NOTHING) return 1;
    return 1 + (column->kind == FLOAT ? 8 : column->kind == BOOLEAN ? 1 : column->width);
}

/* Into zeros. All NaNs become one, and so do both zeros. Returns where the value ends. */
INLINE uint8_t *pack_value(uint8_t *to, const Column *column, size_t width, int64_t row) {
    if (is_null(column, row)) return to + width;
    *to = 1;
    if (is_varying(column)) {
        Span value = bytes_at(column, row);
        store32(to + 1, value.size);
        if (value.size) memcpy(to + width, value.data, value.size);
        return to + width + value.size;
    }
    if (column->kind == FLOAT) {
        double value = float_at(column, row) + 0.0;
        if (value != value) store64(to + 1, ~(uint64_t)0);
        else memcpy(to + 1, &value, 8);
    } else if (column->kind == BOOLEAN) to[1] = integer_at(column, row);
    else if (column->width == 8) memcpy(to + 1, column->data + 8 * (column->offset + row), 8);
    else if (column->width) memcpy(to + 1, bytes_at(column, row).data, column->width);
    return to + width;
}

void keys_pack(Job *job, const Argument *arguments) {
    const Column *batch = arguments[0].column;
    if (batch->kind != STRUCT || !batch->child_count) fail(job, "type");
    size_t width = 0, rows = batch->length;
    bool varies = false;
    for (int64_t at = 0; at < batch->child_count; at++) {
        if (is_nested(&batch->children[at])) fail(job, "type");
        width += packed_width(&batch->children[at]);
        varies |= is_varying(&batch->children[at]);
    }
    Buffer *edges = new_buffer(job, varies ? 8 * (rows + 1) : 0);
    size_t size = varies ? 0 : rows * width;
    for (size_t row = 0; varies && row < rows; row++) {
        append_int64(edges, size);
        size += width;
        for (int64_t at = 0; at < batch->child_count; at++) {
            const Column *column = &batch->children[at];
            if (is_varying(column) && !is_null(column, row)) size += bytes_at(column, row).size;
        }
    }
    if (varies) append_int64(edges, size);

    Buffer *data = new_buffer(job, size);
    uint8_t *start = memset(data->data, 0, data->size = size);
    for (size_t row = 0; varies && row < rows; row++) {
        for (int64_t at = 0; at < batch->child_count; at++) {
            const Column *column = &batch->children[at];
            start = pack_value(start, column, packed_width(column), row);
        }
    }
    for (int64_t at = 0; !varies && rows && at < batch->child_count; at++) {
        const Column column = batch->children[at]; /* No store of bytes can change a copy. */
        size_t own = packed_width(&column);
        for (size_t row = 0; row < rows; row++) pack_value(start + row * width, &column, own, row);
        start += own;
    }
    give_number(job, varies ? 0 : width);
    give_buffer(job, edges);
    give_buffer(job, data);
    give_tuple(job, 3);
}

static Keys keys_in(Job *job, const Argument *arguments) {
    Keys keys = {job, arguments[1].bytes, arguments[2].bytes, arguments[0].number, 0};
    if (!keys.width && keys.edges.size < 8) fail(job, "offsets");
    keys.count = keys.width ? keys.data.size / keys.width : keys.edges.size / 8 - 1;
    if (keys.count >= INT32_MAX) fail(job, "too large");
    return keys;
}

INLINE Span key_at(const Keys *keys, size_t row) {
    if (keys->width) return (Span){keys->data.data + row * keys->width, keys->width};
    const uint8_t *edge = keys->edges.data + 8 * row;
    uint64_t start = load64(edge), stop = load64(edge + 8);
    if (unlikely(start > stop || stop > keys->data.size)) fail(keys->job, "offsets");
    return (Span){keys->data.data + start, stop - start};
}

INLINE bool same_key(Span one, Span other) {
    if (one.size != other.size || one.size < 8 || one.size > 32) return same(one, other);
    size_t last = one.size - 8;
    for (size_t at = 0; at < last; at += 8)
        if (load64(one.data + at) != load64(other.data + at)) return false;
    return load64(one.data + last) == load64(other.data + last);
}

static Table table_of(Keys keys, Span slots) {
    uint32_t row_bits = 0;
    while (row_bits < keys.count) row_bits = 2 * row_bits + 1;
    if (slots.size / 4 <= keys.count || slots.size / 4 > UINT32_MAX) fail(keys.job, "slots");
    return (Table){keys, slots.data, slots.size / 4, row_bits};
}

INLINE uint64_t home_of(const Table *table, uint64_t hash) {
    return (hash >> 32) * table->size >> 32;
}

/* From this slot on, the first that is empty or has the same part of a hash. */
INLINE uint64_t next_likely(const Table *table, uint64_t slot, uint64_t hash, uint64_t *steps) {
    for (;; slot++) {
        if (unlikely(slot == table->size)) slot = 0;
        if (unlikely(++*steps > table->size)) fail(table->keys.job, "slots");
        uint32_t held = load32(table->slots + 4 * slot);
        if (!held || !((held ^ (uint32_t)hash) & ~table->row_bits)) return slot;
    }
}

/* It is -1 for an empty slot. */
INLINE int32_t row_in(const Table *table, uint64_t slot) {
    uint32_t number = load32(table->slots + 4 * slot) & table->row_bits;
    if (unlikely(number > table->keys.count)) fail(table->keys.job, "slots");
    return (int32_t)number - 1;
}

/* Gives the first row of the table with each key. With `filling`, which is then the table's own
   slots, a key that is absent is put in, so it finds itself. */
INLINE void find_all(Job *job, const Table table, const Keys sought, uint8_t *filling) {
    Buffer *found = new_buffer(job, 4 * sought.count);
    for (size_t first = 0; first < sought.count; first += AHEAD) {
        size_t count = sought.count - first < AHEAD ? sought.count - first : AHEAD;
        uint64_t hashes[AHEAD], slots[AHEAD];
        for (size_t at = 0; at < count; at++) {
            hashes[at] = hash_span(key_at(&sought, first + at), 0);
            __builtin_prefetch(table.slots + 4 * (slots[at] = home_of(&table, hashes[at])));
        }
        for (size_t at = 0; at < count; at++) {
            slots[at] = next_likely(&table, slots[at], hashes[at], &(uint64_t){0});
            int32_t row = row_in(&table, slots[at]);
            if (row >= 0) __builtin_prefetch(key_at(&table.keys, row).data);
        }
        for (size_t at = 0; at < count; at++) {
            Span key = key_at(&sought, first + at);
            uint64_t slot = slots[at], steps = 0;
            int32_t row;
            while ((row = row_in(&table, slot)) >= 0 && !same_key(key, key_at(&table.keys, row)))
                slot = next_likely(&table, slot + 1, hashes[at], &steps);
            if (filling && row < 0) {
                row = first + at;
                store32(filling + 4 * slot, ((uint32_t)hashes[at] & ~table.row_bits) | (row + 1));
            }
            store32(found->data + 4 * (first + at), row);
        }
    }
    found->size = 4 * sought.count;
    give_buffer(job, found);
}

void keys_index(Job *job, const Argument *arguments) {
    Keys keys = keys_in(job, arguments);
    Buffer *slots = new_buffer(job, 4 * (keys.count + keys.count / 2 + 1));
    memset(slots->data, 0, slots->size = slots->capacity);
    find_all(job, table_of(keys, (Span){slots->data, slots->size}), keys, slots->data);
    give_buffer(job, slots);
    give_tuple(job, 2);
}

void keys_find(Job *job, const Argument *arguments) {
    Table table = table_of(keys_in(job, arguments), arguments[3].bytes);
    find_all(job, table, keys_in(job, arguments + 4), NULL);
}

void keys_hash(Job *job, const Argument *arguments) {
    const Keys keys = keys_in(job, arguments);
    Buffer *hashes = new_buffer(job, 8 * keys.count);
    uint8_t *to = hashes->data;
    for (size_t row = 0; row < keys.count; row++)
        store64(to + 8 * row, hash_span(key_at(&keys, row), 0));
    hashes->size = 8 * keys.count;
    give_buffer(job, hashes);
}
