/* Writing a row group of Parquet, one leaf column at a time, in version 1 data pages.

   parquet_group.c       goes through the leaves, and through the pages of each
   parquet_levels.c      finds a page's rows, their levels, and the runs of values that they hold
   parquet_values.c      gathers those values, and writes them plain
   parquet_dictionary.c  writes them as indices instead, where a dictionary pays
   parquet_hybrid.c      packs levels and indices
   parquet_bounds.c      keeps the least and the greatest value
   parquet_output.c      has the pages compressed, and writes their headers
   parquet_footer.c      writes the group's entry in the footer

   The bytes depend on the rows alone, and never on how those are spread over windows. */

#pragma once

#include "columns.h"

enum {
    PAGE_BYTES = 1 << 20, /* a page ends with the row that takes its plain values this far */
    PAGE_SLOTS = 1 << 18, /* or that gives it this many values and nulls */
    BATCH = 2048,         /* values at a time, which stay in the processor's first cache */
};

/* A column's first label. Its second is its path in the schema, as Thrift. */
typedef struct {
    uint8_t is_optional;
    uint8_t physical_type;  /* as parquet.thrift numbers them */
    uint8_t decimal_width;  /* the bytes that a decimal is stored in, or 0 for other types */
    uint8_t has_statistics;
} Settings;

INLINE const Settings *settings_of(const Column *column) {
    return (const Settings *)column->labels[0].data;
}

typedef struct {
    Job *job;
    const Column *windows;
    const Column *column;       /* in the first window */
    int64_t route[DEEPEST + 1]; /* the child to take at each depth, from a window to the leaf */
    int depth;
    int most_repetition, most_definition;
    size_t item_size;   /* of a value in `Values` */
    size_t plain_width; /* of a value in a plain page, or of a text's length */
} Leaf;

/* Values that are not null. Numbers and booleans are words of four or eight bytes, which need not
   be aligned. All others are Texts. */
typedef struct {
    const uint8_t *data;
    size_t count;
} Values;

typedef struct {
    Span bytes;
    uint64_t head; /* its first eight bytes, filled up with zeros */
} Text;

INLINE bool has_texts(const Leaf *leaf) { return leaf->item_size == sizeof(Text); }

INLINE uint64_t word_at(Values values, size_t at, size_t size) {
    return size == 8 ? load64(values.data + 8 * at) : load32(values.data + 4 * at);
}

/* Neighbouring slots of a leaf. Some may be null, but nothing around them is. */
typedef struct {
    const Column *column;
    int64_t start, stop;
} Run;

/* A page's repetition or definition levels, while they are written. */
typedef struct {
    Buffer *out;
    int width;       /* in bits, and 0 where the leaf has no such levels */
    uint32_t last;   /* the latest level, which is not yet in `loose` */
    int64_t repeats; /* of it */
    size_t loose_count;
    uint32_t loose[BATCH];
} Levels;

/* Goes through a leaf's rows, a page at a time. */
typedef struct {
    const Leaf *leaf;
    const Column *window; /* and `row` in it: where the next page starts */
    int64_t row;
    Levels repetition, definition;
    Buffer *runs, *bitmap;
    int64_t slots, values, text_bytes;
} Page;

/* Goes through a page's values, a batch at a time. */
typedef struct {
    const Leaf *leaf;
    const Run *run, *end;
    int64_t taken; /* of the run's slots */
    Text room[BATCH];
} Gatherer;

typedef struct {
    bool is_set;
    int64_t low, high; /* of numbers, as keys that sort as those do */
    Text least, greatest;
} Bounds;

typedef struct {
    const Leaf *leaf;
    enum { UNUSED, DENSE, HASHED } kind;
    Buffer *entries; /* as in `Values` */
    size_t count, plain_bytes;
    bool is_judged;         /* whether a hashed one has seen its sample */
    int slot_bits;          /* of the hash table */
    Buffer *slots, *indices; /* the hash table, and a page's indices */
    uint8_t *marks;         /* of a dense one; all zero between uses */
    uint32_t *ranks;
} Dictionary;

typedef enum { DICTIONARY_PAGE, INDEX_PAGE, PLAIN_PAGE, PAGE_KINDS } PageKind;

/* These numbers are those of parquet.thrift. */
enum { PLAIN_ENCODING = 0, RLE_ENCODING = 3, DICTIONARY_ENCODING = 8 };

INLINE int type_of_page(PageKind kind) { return kind == DICTIONARY_PAGE ? 2 : 0; }

INLINE int encoding_of_page(PageKind kind) {
    return kind == INDEX_PAGE ? DICTIONARY_ENCODING : PLAIN_ENCODING;
}

/* What the footer says of a leaf. */
typedef struct {
    const Column *column;
    int64_t slots, values, text_bytes;
    int64_t start, data_start, size, stored_size; /* the starts count from the group's first page */
    int64_t pages[PAGE_KINDS];
    bool has_bounds;
    size_t bounds_start, least_size, greatest_size; /* in the `bounds` of the output */
} Chunk;

typedef struct {
    Buffer *body;
    Chunk *chunk;
    PageKind kind;
    int64_t count; /* of its slots, or of a dictionary's entries */
    size_t size;
} QueuedPage;

typedef struct {
    Job *job;
    int codec;
    Buffer *queue; /* of pages that are still to be compressed */
    size_t queued_bytes;
    Buffer *part; /* the finished pages that are not yet given to the job */
    size_t parts;
    int64_t size;
    Buffer *bounds;
} Output;

Page *new_page(Job *job);
void rewind_pages(Page *page, const Leaf *leaf);
/* False after the last one. */
bool next_page(Page *page);
bool is_last_page(const Page *page);
void put_levels(Buffer *body, const Page *page);

void start_gathering(Gatherer *gatherer, const Page *page);
/* Every batch of a page but its last is full. After that one, the count is 0. */
Values gather(Gatherer *gatherer);
void put_plain(Buffer *body, const Leaf *leaf, Values values);

void start_dictionary(Dictionary *dictionary, Page *page, Gatherer *gatherer);
/* False, with the dictionary and the body as they were, where this page had better be plain. */
bool put_indices(Buffer *body, Dictionary *dictionary, const Page *page, Gatherer *gatherer);

void put_repeated(Buffer *out, uint32_t value, int64_t count, int width);
void put_bit_groups(Buffer *out, const uint8_t *bits, size_t groups);
void put_hybrid(Buffer *out, const uint32_t *values, size_t count, int width);

void widen_bounds(Bounds *bounds, const Leaf *leaf, Values values);
uint64_t number_of_key(const Leaf *leaf, int64_t key);
void keep_bounds(Output *output, Chunk *chunk, const Leaf *leaf, const Bounds *bounds);

/* A dictionary page goes before the other pages of its chunk, which must still be in the queue. */
void queue_page(Output *output, QueuedPage page);
void compress_queue(Output *output);
void give_pages(Output *output);
void give_entry(const Output *output, const Chunk *chunks, size_t count, int64_t rows);
