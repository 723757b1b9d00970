/* Cutting a leaf's rows into pages, and the levels of each page.

   Every value, null or empty list takes a slot. Its definition level counts the optional and
   repeated things on its path that are there. Its repetition level says in which of the lists on
   its path it is a further item, and is 0 where it starts a row. */

#include "parquet.h"

enum { LONG_RUN = 24 }; /* of one level, which is written at once as a count */

static void put_loose(Levels *levels) {
    put_hybrid(levels->out, levels->loose, levels->loose_count, levels->width);
    levels->loose_count = 0;
}

static void end_repeats(Levels *levels) {
    int64_t count = levels->repeats;
    levels->repeats = 0;
    if (count >= LONG_RUN) {
        put_loose(levels);
        put_repeated(levels->out, levels->last, count, levels->width);
        return;
    }
    while (count--) {
        levels->loose[levels->loose_count++] = levels->last;
        if (levels->loose_count == BATCH) put_loose(levels);
    }
}

INLINE void add_levels(Levels *levels, uint32_t level, int64_t count) {
    if (!levels->width || !count) return;
    if (level != levels->last) end_repeats(levels);
    levels->last = level;
    levels->repeats += count;
}

INLINE void add_run(Page *page, const Column *column, int64_t start, int64_t stop) {
    Run *end = (Run *)(page->runs->data + page->runs->size);
    if (page->runs->size && end[-1].column == column && end[-1].stop == start) end[-1].stop = stop;
    else append(page->runs, &(Run){column, start, stop}, sizeof(Run));
}

static _Noreturn void refuse_null(const Page *page, int64_t row) {
    const Leaf *leaf = page->leaf;
    for (const Column *window = leaf->windows; window != page->window; window = window->next)
        row += window->length;
    leaf->job->row = row;
    fail(leaf->job, "null");
}

INLINE int64_t plain_bytes(const Page *page) {
    return page->values * page->leaf->plain_width + page->text_bytes;
}

INLINE bool is_full(const Page *page) {
    return page->slots >= PAGE_SLOTS || plain_bytes(page) >= PAGE_BYTES;
}

/* The levels that a walk from a row to its leaf has reached. */
typedef struct {
    int depth, repetition, definition;
} Reached;

INLINE void add_leaf_slots(Page *page, const Column *column, int64_t start, int64_t stop,
                           int definition) {
    bool is_optional = settings_of(column)->is_optional;
    page->slots += stop - start;
    add_run(page, column, start, stop);
    if (!may_be_null(column)) {
        add_levels(&page->definition, definition + is_optional, stop - start);
        page->values += stop - start;
        if (is_varying(column)) page->text_bytes += edge_at(column, stop) - edge_at(column, start);
        return;
    }
    for (int64_t at = start; at < stop; at++) {
        bool is_there = !is_null(column, at);
        if (!is_there && !is_optional) refuse_null(page, page->row);
        add_levels(&page->definition, definition + (is_there && is_optional), 1);
        page->values += is_there;
        if (is_there && is_varying(column)) page->text_bytes += bytes_at(column, at).size;
    }
}

/* Adds one or more neighbouring values of a column. The first has a repetition level of its own. */
static void shred(Page *page, const Column *column, int64_t start, int64_t stop, int first,
                  Reached reached) {
    if (!is_nested(column)) {
        add_levels(&page->repetition, first, 1);
        add_levels(&page->repetition, reached.repetition, stop - start - 1);
        add_leaf_slots(page, column, start, stop, reached.definition);
        return;
    }
    bool is_optional = settings_of(column)->is_optional, is_repeated = is_list(column);
    const Column *child = &column->children[page->leaf->route[reached.depth]];
    Reached inner = {reached.depth + 1, reached.repetition + is_repeated,
                     reached.definition + is_optional + is_repeated};
    for (int64_t at = start; at < stop; at++, first = reached.repetition) {
        bool is_there = !is_null(column, at);
        if (!is_there && !is_optional) refuse_null(page, page->row);
        int64_t from = is_repeated ? edge_at(column, at) : at;
        int64_t to = is_repeated ? edge_at(column, at + 1) : at + 1;
        if (is_there && from < to) {
            shred(page, child, from, to, first, inner);
        } else {
            add_levels(&page->repetition, first, 1);
            add_levels(&page->definition, reached.definition + (is_there && is_optional), 1);
            page->slots++;
        }
    }
}

/* Up to 56 bits of a column's validity, from this slot on. */
INLINE uint64_t valid_bits(const Column *column, int64_t at, int count) {
    uint64_t word = column->kind == NOTHING ? 0 : UINT64_MAX;
    if (column->valid) {
        int64_t bit = column->offset + at;
        const uint8_t *from = column->valid + bit / 8;
        if (at + 64 <= column->length) word = load64(from);
        else memcpy(&word, from, (bit % 8 + count + 7) / 8);
        word >>= bit % 8;
    }
    return word & (((uint64_t)1 << count) - 1);
}

INLINE int64_t valid_text_bytes(const Column *column, int64_t at, int count, uint64_t valid) {
    int64_t size = edge_at(column, at + count) - edge_at(column, at);
    /* A null may hide bytes. */
    for (uint64_t nulls = ~valid & (((uint64_t)1 << count) - 1); nulls; nulls &= nulls - 1)
        size -= bytes_at(column, at + __builtin_ctzll(nulls)).size;
    return size;
}

/* For a column that is not nested. Its definition levels are its validity bitmap. Rows go in many
   at a time, and one by one where they might fill the page. */
static void add_flat_rows(Page *page, const Column *column) {
    int64_t start = page->row, at = start, width = page->leaf->plain_width;
    uint8_t *bitmap = page->bitmap->data;
    while (at < column->length && !is_full(page)) {
        int count = column->length - at < 56 ? column->length - at : 56;
        int64_t most = count * width;
        if (is_varying(column)) most += edge_at(column, at + count) - edge_at(column, at);
        if (page->slots + count > PAGE_SLOTS || plain_bytes(page) + most >= PAGE_BYTES) count = 1;

        uint64_t valid = valid_bits(column, at, count);
        int values = __builtin_popcountll(valid), used = page->slots % 8;
        if (values < count && !settings_of(column)->is_optional)
            refuse_null(page, at + __builtin_ctzll(~valid));
        uint8_t *to = bitmap + page->slots / 8;
        store64(to, (used ? *to : 0) | valid << used);
        if (is_varying(column)) page->text_bytes += valid_text_bytes(column, at, count, valid);
        page->values += values;
        page->slots += count;
        at += count;
    }
    add_run(page, column, start, at);
    page->row = at;
}

static void end_flat_levels(Page *page) {
    if (!page->definition.width) return;
    Buffer *out = page->definition.out;
    if (page->values == page->slots || !page->values)
        put_repeated(out, page->values > 0, page->slots, 1);
    else put_bit_groups(out, page->bitmap->data, (page->slots + 7) / 8);
}

Page *new_page(Job *job) {
    Page *page = new_zeros(job, 1, sizeof *page);
    page->repetition.out = new_buffer(job, 0);
    page->definition.out = new_buffer(job, 0);
    page->runs = new_buffer(job, 0);
    page->bitmap = new_buffer(job, PAGE_SLOTS / 8);
    return page;
}

void rewind_pages(Page *page, const Leaf *leaf) {
    page->leaf = leaf;
    page->window = leaf->windows;
    page->row = 0;
    page->repetition.width = bits_for(leaf->most_repetition);
    page->definition.width = bits_for(leaf->most_definition);
}

bool is_last_page(const Page *page) { return !page->window; }

bool next_page(Page *page) {
    if (is_last_page(page)) return false;
    const Leaf *leaf = page->leaf;
    bool is_flat = leaf->depth == 1;
    page->repetition.out->size = page->definition.out->size = page->runs->size = 0;
    page->slots = page->values = page->text_bytes = 0;
    while (page->window && !is_full(page)) {
        const Column *column = &page->window->children[leaf->route[0]];
        if (is_flat) {
            add_flat_rows(page, column);
        } else {
            shred(page, column, page->row, page->row + 1, 0, (Reached){.depth = 1});
            page->row++;
        }
        if (page->row == column->length) {
            page->window = page->window->next;
            page->row = 0;
        }
    }
    if (is_flat) end_flat_levels(page);
    end_repeats(&page->repetition);
    put_loose(&page->repetition);
    end_repeats(&page->definition);
    put_loose(&page->definition);
    return true;
}

static void put_with_length(Buffer *body, const Levels *levels) {
    if (!levels->width) return;
    append_edge(body, levels->out->size);
    append(body, levels->out->data, levels->out->size);
}

void put_levels(Buffer *body, const Page *page) {
    put_with_length(body, &page->repetition);
    put_with_length(body, &page->definition);
}
