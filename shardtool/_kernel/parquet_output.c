/* Finished pages: Python compresses many at a time, and each then gets its header. */

#include "parquet.h"
#include "thrift.h"

enum {
    COMPRESSED_AT_ONCE = 1 << 20, /* more would only be held twice */
    PART_BYTES = 2 << 20,
    LONGEST_HEADER = 64,
};

void queue_page(Output *output, QueuedPage page) {
    if (page.size > INT32_MAX || page.count > INT32_MAX) fail(output->job, "too large");
    QueuedPage *end = (QueuedPage *)room(output->queue, sizeof page);
    size_t later = page.kind == DICTIONARY_PAGE ? page.chunk->pages[INDEX_PAGE] : 0;
    memmove(end - later + 1, end - later, later * sizeof page);
    *(end - later) = page;
    fit(page.body);
    output->queue->size += sizeof page;
    output->queued_bytes += page.size;
    page.chunk->pages[page.kind]++;
}

/* The numbers of the fields are those of PageHeader in parquet.thrift. */
static void put_header(Buffer *out, const QueuedPage *page, size_t stored_size, uint32_t checksum) {
    Struct header = {out, 0};
    put_int32(&header, 1, type_of_page(page->kind));
    put_int32(&header, 2, page->size);
    put_int32(&header, 3, stored_size);
    put_int32(&header, 4, checksum);
    Struct details = start_struct(&header, page->kind == DICTIONARY_PAGE ? 7 : 5);
    put_int32(&details, 1, page->count);
    put_int32(&details, 2, encoding_of_page(page->kind));
    if (page->kind != DICTIONARY_PAGE) {
        put_int32(&details, 3, RLE_ENCODING); /* of the definition levels */
        put_int32(&details, 4, RLE_ENCODING); /* of the repetition levels */
    }
    end_struct(&details);
    end_struct(&header);
}

static void give_part(Output *output) {
    if (!output->part) return;
    give_buffer(output->job, output->part);
    output->part = NULL;
    output->parts++;
}

static void write_page(Output *output, const QueuedPage *page, Span stored, uint32_t checksum) {
    if (stored.size > INT32_MAX) fail(output->job, "too large");
    size_t most = LONGEST_HEADER + stored.size;
    if (output->part && output->part->size + most > output->part->capacity) give_part(output);
    if (!output->part)
        output->part = new_buffer(output->job, most > PART_BYTES ? most : PART_BYTES);
    Buffer *out = output->part;
    size_t before = out->size;
    put_header(out, page, stored.size, checksum);
    size_t header_size = out->size - before;
    append(out, stored.data, stored.size);

    Chunk *chunk = page->chunk;
    if (!chunk->size) chunk->start = chunk->data_start = output->size;
    chunk->size += header_size + page->size;
    chunk->stored_size += header_size + stored.size;
    output->size += header_size + stored.size;
    if (page->kind == DICTIONARY_PAGE) chunk->data_start = output->size;
}

/* See native.pyi for what the function is given, and what it returns. */
static void compress_pages(Output *output, const QueuedPage *pages, size_t count) {
    Job *job = output->job;
    for (const QueuedPage *page = pages; page < pages + count; page++) {
        const Column *column = page->chunk->column;
        give_buffer(job, page->body);
        give_number(job, page->kind == PLAIN_PAGE && column->kind == FLOAT && column->width == 8);
        give_tuple(job, 2);
    }
    give_tuple(job, count);
    Labels answer = job->ask(job);
    if (answer.count != count + 1 || answer.items[count].size != 4 * count) fail(job, "labels");
    for (size_t at = 0; at < count; at++)
        write_page(output, &pages[at], answer.items[at], load32(answer.items[count].data + 4 * at));
}

void compress_queue(Output *output) {
    const QueuedPage *next = (const QueuedPage *)output->queue->data;
    const QueuedPage *end = next + output->queue->size / sizeof *next;
    while (next < end) {
        const QueuedPage *first = next;
        for (size_t size = 0; next < end && size < COMPRESSED_AT_ONCE; next++) size += next->size;
        compress_pages(output, first, next - first);
    }
    output->queue->size = output->queued_bytes = 0;
}

void give_pages(Output *output) {
    compress_queue(output);
    give_part(output);
    give_tuple(output->job, output->parts);
}
