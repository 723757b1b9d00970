/* Tar members with USTAR headers, and no time or owner. */

#include "columns.h"
#include "digits.h"

enum { BLOCK = 512, NAME = 100 };
enum { MODE = 100, SIZE = 124, CHECKSUM = 148, KIND = 156, MAGIC = 257 }; /* places in a header */

INLINE size_t padded(size_t size) { return (size + BLOCK - 1) / BLOCK * BLOCK; }

/* Returns the sum of the digits. */
INLINE unsigned put_octal(uint8_t *at, int digits, uint64_t number) {
    unsigned sum = 0;
    for (; digits--; number >>= 3) {
        at[digits] = '0' + (number & 7);
        sum += number & 7;
    }
    return sum;
}

/* A header with no name and no size. Returns its checksum. */
static unsigned blank_header(uint8_t *header, uint8_t kind) {
    static const char NUMBERS[] = "0000644\0" "0000000\0" "0000000\0" "00000000000\0"
                                  "00000000000\0" "        ";
    memset(header, 0, BLOCK);
    memcpy(header + MODE, NUMBERS, KIND - MODE);
    header[KIND] = kind;
    memcpy(header + MAGIC, "ustar\0" "00", 8);
    unsigned sum = 0;
    for (int at = 0; at < BLOCK; at++) sum += header[at];
    header[CHECKSUM + 6] = 0;
    return sum;
}

void tar_keys(Job *job, const Argument *arguments) {
    uint64_t first = arguments[0].number, count = arguments[1].number;
    Buffer *edges = new_buffer(job, 0), *text = new_buffer(job, 0);
    append_edge(edges, 0);
    for (uint64_t key = first; key - first < count; key++) {
        uint8_t *at = put_unsigned(room(text, LONGEST_NUMBER), key / 100000000);
        advance(text, put_eight(at, key % 100000000));
        append_edge(edges, text->size);
    }
    give_buffer(job, edges);
    give_buffer(job, text);
    give_tuple(job, 2);
}

/* Each member has two columns, of names and contents, and two labels, a suffix and a prefix. */
void tar_encode(Job *job, const Argument *arguments) {
    const Column *batch = arguments[0].column;
    const Span *labels = arguments[1].labels.items;
    size_t columns = arguments[1].labels.count, total = 0;
    if (batch->kind != STRUCT || (size_t)batch->child_count != columns || columns % 2)
        fail(job, "labels");
    for (size_t member = 0; member < columns; member += 2) {
        const Column *names = &batch->children[member], *contents = names + 1;
        if (names->kind != BYTES || contents->kind != BYTES) fail(job, "type");
        for (int64_t row = 0; row < batch->length; row++)
            if (!is_null(contents, row))
                total += BLOCK + padded(labels[member + 1].size + bytes_at(contents, row).size);
    }
    uint8_t blank[BLOCK];
    unsigned blank_sum = blank_header(blank, arguments[2].number);
    Buffer *out = new_buffer(job, total);
    uint8_t *header = out->data;
    for (int64_t row = 0; row < batch->length; row++) {
        for (size_t member = 0; member < columns; member += 2) {
            const Column *names = &batch->children[member], *contents = names + 1;
            if (is_null(contents, row)) continue;
            Span name = bytes_at(names, row), suffix = labels[member], prefix = labels[member + 1];
            Span content = bytes_at(contents, row);
            size_t size = prefix.size + content.size;
            if (name.size + suffix.size > NAME) fail(job, "too large");
            memcpy(header, blank, BLOCK);
            unsigned sum = blank_sum + put_octal(header + SIZE, 11, size);
            for (size_t at = 0; at < name.size; at++) sum += header[at] = name.data[at];
            for (size_t at = 0; at < suffix.size; at++) sum += header[name.size + at] = suffix.data[at];
            put_octal(header + CHECKSUM, 6, sum);
            uint8_t *body = header + BLOCK;
            memcpy(copy_label(body, prefix), content.data, content.size);
            memset(body + size, 0, padded(size) - size);
            header = body + padded(size);
        }
    }
    advance(out, header);
    give_buffer(job, out);
}
