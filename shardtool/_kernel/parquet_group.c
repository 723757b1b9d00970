/* A row group: each leaf column in turn, and each of its pages. */

#include "parquet.h"

/* Pages are compressed once this much has gathered, while they are still in the cache. */
enum { WORTH_COMPRESSING = 1 << 18 };

typedef struct {
    Leaf leaf;
    Page *page;
    Gatherer gatherer;
    Dictionary dictionary;
    Bounds bounds;
    Output output;
    Chunk *chunks;
    size_t chunk_count;
} Group;

static void put_values(Group *group, Buffer *body, Values values) {
    put_plain(body, &group->leaf, values);
    if (settings_of(group->leaf.column)->has_statistics)
        widen_bounds(&group->bounds, &group->leaf, values);
}

static void close_dictionary(Group *group, Chunk *chunk) {
    Dictionary *dictionary = &group->dictionary;
    dictionary->kind = UNUSED;
    if (!chunk->pages[INDEX_PAGE]) return;
    Buffer *body = new_buffer(group->leaf.job, 0);
    put_values(group, body, (Values){dictionary->entries->data, dictionary->count});
    queue_page(&group->output,
               (QueuedPage){body, chunk, DICTIONARY_PAGE, dictionary->count, body->size});
}

static void write_page(Group *group, Chunk *chunk) {
    const Page *page = group->page;
    Buffer *body = new_buffer(group->leaf.job, 0);
    put_levels(body, page);
    Dictionary *dictionary = &group->dictionary;
    if (dictionary->kind != UNUSED && !put_indices(body, dictionary, page, &group->gatherer))
        close_dictionary(group, chunk);
    PageKind kind = dictionary->kind == UNUSED ? PLAIN_PAGE : INDEX_PAGE;
    if (kind == PLAIN_PAGE) {
        room(body, page->values * group->leaf.plain_width + page->text_bytes);
        start_gathering(&group->gatherer, page);
        for (Values values; (values = gather(&group->gatherer)).count;)
            put_values(group, body, values);
    }
    queue_page(&group->output, (QueuedPage){body, chunk, kind, page->slots, body->size});
    chunk->slots += page->slots;
    chunk->values += page->values;
    chunk->text_bytes += page->text_bytes;
}

static void compress_if_due(Group *group) {
    bool is_due = group->output.queued_bytes >= WORTH_COMPRESSING;
    if (is_due && group->dictionary.kind == UNUSED) compress_queue(&group->output);
}

static void set_sizes(Leaf *leaf) {
    const Column *column = leaf->column;
    size_t width = column->width, decimal_width = settings_of(column)->decimal_width;
    if (decimal_width && (column->kind != FIXED_BYTES || decimal_width > width))
        fail(leaf->job, "labels");
    if (is_varying(column) || column->kind == FIXED_BYTES) leaf->item_size = sizeof(Text);
    else leaf->item_size = width == 8 ? 8 : 4;
    switch (column->kind) {
    case SIGNED:
    case UNSIGNED: leaf->plain_width = leaf->item_size; break;
    case TEXT:
    case BYTES: leaf->plain_width = 4; break;
    default: leaf->plain_width = decimal_width ? decimal_width : width;
    }
}

static void write_chunk(Group *group, const Column *column) {
    Leaf *leaf = &group->leaf;
    Chunk *chunk = &group->chunks[group->chunk_count++];
    chunk->column = leaf->column = column;
    leaf->job->column = leaf->route[0];
    set_sizes(leaf);
    group->bounds = (Bounds){0};
    rewind_pages(group->page, leaf);
    next_page(group->page);
    start_dictionary(&group->dictionary, group->page, &group->gatherer);
    do {
        write_page(group, chunk);
        compress_if_due(group);
    } while (next_page(group->page));
    if (group->dictionary.kind != UNUSED) close_dictionary(group, chunk);
    keep_bounds(&group->output, chunk, leaf, &group->bounds);
    compress_if_due(group);
}

static void write_children(Group *group, const Column *parent, int repetition, int definition) {
    Leaf *leaf = &group->leaf;
    int depth = leaf->depth++;
    for (int64_t at = 0; at < parent->child_count; at++) {
        const Column *column = &parent->children[at];
        leaf->route[depth] = at;
        leaf->most_repetition = repetition + is_list(column);
        leaf->most_definition = definition + settings_of(column)->is_optional + is_list(column);
        if (is_nested(column))
            write_children(group, column, leaf->most_repetition, leaf->most_definition);
        else write_chunk(group, column);
    }
    leaf->depth = depth;
}

static bool has_same_type(const Column *one, const Column *other) {
    bool is_same = one->kind == other->kind && one->width == other->width &&
                   one->child_count == other->child_count;
    for (int64_t at = 0; is_same && at < one->child_count; at++)
        is_same = has_same_type(&one->children[at], &other->children[at]);
    return is_same;
}

void parquet_encode(Job *job, const Argument *arguments) {
    Column *windows = arguments[0].column;
    Labels labels = arguments[1].labels;
    for (size_t at = 0; at < labels.count; at += 2)
        if (labels.items[at].size != sizeof(Settings)) fail(job, "labels");
    if (!windows || windows->kind != STRUCT) fail(job, "type");
    int64_t rows = 0;
    size_t columns = 0;
    for (Column *window = windows; window; window = window->next) {
        if (!window->length || !has_same_type(window, windows)) fail(job, "type");
        columns = attach(job, window, labels, 2);
        rows += window->length;
    }

    Group *group = new_zeros(job, 1, sizeof *group);
    group->leaf = (Leaf){.job = job, .windows = windows};
    group->page = new_page(job);
    group->output = (Output){.job = job, .codec = arguments[2].number, .queue = new_buffer(job, 0),
                             .bounds = new_buffer(job, 0)};
    group->chunks = new_zeros(job, columns, sizeof(Chunk));
    write_children(group, windows, 0, 0);
    give_pages(&group->output);
    give_entry(&group->output, group->chunks, group->chunk_count, rows);
    give_tuple(job, 3);
}
