/* A row group's entry in the footer. The numbers of the fields are those of parquet.thrift.

   Groups are encoded before their places in the file are known. So an entry has a gap for each
   offset, which `parquet_place` fills. */

#include "parquet.h"
#include "thrift.h"

typedef struct {
    int64_t position; /* in the entry */
    int64_t offset;   /* from the group's first page */
} Gap;

static void put_offset(Struct *parent, int field, int64_t offset, Buffer *gaps) {
    put_field(parent, field, THRIFT_INT64);
    append(gaps, &(Gap){parent->out->size, offset}, sizeof(Gap));
}

static void put_statistics(Struct *metadata, const Chunk *chunk, const Buffer *bounds) {
    Span least = {bounds->data + chunk->bounds_start, chunk->least_size};
    Span greatest = {least.data + least.size, chunk->greatest_size};
    Kind kind = chunk->column->kind;
    Struct statistics = start_struct(metadata, 12);
    /* Old readers know only these two fields, whose values they compare as signed. */
    if (chunk->has_bounds && kind != UNSIGNED && kind != TEXT) {
        put_binary(&statistics, 1, greatest);
        put_binary(&statistics, 2, least);
    }
    put_int64(&statistics, 3, chunk->slots - chunk->values);
    if (chunk->has_bounds) {
        put_binary(&statistics, 5, greatest);
        put_binary(&statistics, 6, least);
        put_field(&statistics, 7, THRIFT_TRUE); /* both bounds are exact */
        put_field(&statistics, 8, THRIFT_TRUE);
    }
    end_struct(&statistics);
}

static void put_encodings(Struct *metadata, const Chunk *chunk) {
    bool has_indices = chunk->pages[INDEX_PAGE];
    start_list(metadata, 2, THRIFT_INT32, 2 + has_indices);
    put_signed(metadata->out, PLAIN_ENCODING);
    put_signed(metadata->out, RLE_ENCODING);
    if (has_indices) put_signed(metadata->out, DICTIONARY_ENCODING);
}

static void put_page_counts(Struct *metadata, const Chunk *chunk) {
    size_t kinds = 0;
    for (PageKind kind = 0; kind < PAGE_KINDS; kind++) kinds += chunk->pages[kind] > 0;
    start_list(metadata, 13, THRIFT_STRUCT, kinds);
    for (PageKind kind = 0; kind < PAGE_KINDS; kind++) {
        if (!chunk->pages[kind]) continue;
        Struct pages = {metadata->out, 0};
        put_int32(&pages, 1, type_of_page(kind));
        put_int32(&pages, 2, encoding_of_page(kind));
        put_int32(&pages, 3, chunk->pages[kind]);
        end_struct(&pages);
    }
}

static void put_chunk(Buffer *out, Buffer *gaps, const Chunk *chunk, const Output *output) {
    const Column *column = chunk->column;
    Struct entry = {out, 0};
    put_int64(&entry, 2, 0); /* an offset that is required, and no longer used */
    Struct metadata = start_struct(&entry, 3);
    put_int32(&metadata, 1, settings_of(column)->physical_type);
    put_encodings(&metadata, chunk);
    put_field(&metadata, 3, THRIFT_LIST);
    append(out, column->labels[1].data, column->labels[1].size); /* its path */
    put_int32(&metadata, 4, output->codec);
    put_int64(&metadata, 5, chunk->slots);
    put_int64(&metadata, 6, chunk->size);
    put_int64(&metadata, 7, chunk->stored_size);
    put_offset(&metadata, 9, chunk->data_start, gaps);
    if (chunk->pages[DICTIONARY_PAGE]) put_offset(&metadata, 11, chunk->start, gaps);
    if (settings_of(column)->has_statistics) put_statistics(&metadata, chunk, output->bounds);
    put_page_counts(&metadata, chunk);
    if (is_varying(column)) {
        Struct sizes = start_struct(&metadata, 16);
        put_int64(&sizes, 1, chunk->text_bytes);
        end_struct(&sizes);
    }
    end_struct(&metadata);
    end_struct(&entry);
}

/* Gives the entry and its gaps. */
void give_entry(const Output *output, const Chunk *chunks, size_t count, int64_t rows) {
    Buffer *out = new_buffer(output->job, 128 * count), *gaps = new_buffer(output->job, 0);
    Struct group = {out, 0};
    int64_t size = 0;
    start_list(&group, 1, THRIFT_STRUCT, count);
    for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        put_chunk(out, gaps, chunk, output);
        size += chunk->size;
    }
    put_int64(&group, 2, size);
    put_int64(&group, 3, rows);
    put_offset(&group, 5, 0, gaps);
    put_int64(&group, 6, output->size);
    end_struct(&group);
    give_buffer(output->job, out);
    give_buffer(output->job, gaps);
}

void parquet_place(Job *job, const Argument *arguments) {
    Span entry = arguments[0].bytes, gaps = arguments[1].bytes;
    Buffer *out = new_buffer(job, entry.size + gaps.size / 4);
    size_t copied = 0;
    for (Gap gap; gaps.size >= sizeof gap; gaps = after(gaps, sizeof gap)) {
        memcpy(&gap, gaps.data, sizeof gap);
        size_t position = gap.position;
        if (position < copied || position > entry.size) fail(job, "labels");
        append(out, entry.data + copied, position - copied);
        put_signed(out, (uint64_t)gap.offset + arguments[2].number);
        copied = position;
    }
    append(out, entry.data + copied, entry.size - copied);
    give_buffer(job, out);
}
