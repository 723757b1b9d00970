/* Tar members with USTAR headers, and no time or owner. */

#include "columns.h"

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

/* The batch has a column of names and one of contents for each member. */
void tar_encode(Job *job, const Argument *arguments) {
    const Column *batch = arguments[0].column;
    Labels prefixes = arguments[1].labels;
    if (batch->kind != STRUCT || (size_t)batch->child_count != 2 * prefixes.count) fail(job, "labels");
    size_t total = 0;
    for (size_t member = 0; member < prefixes.count; member++) {
        const Column *names = &batch->children[2 * member], *contents = names + 1;
        if (names->kind != BYTES || contents->kind != BYTES) fail(job, "type");
        for (int64_t row = 0; row < batch->length; row++)
            if (!is_null(contents, row))
                total += BLOCK + padded(prefixes.items[member].size + bytes_at(contents, row).size);
    }
    uint8_t blank[BLOCK];
    unsigned blank_sum = blank_header(blank, arguments[2].number);
    Buffer *out = new_buffer(job, total);
    uint8_t *header = out->data;
    for (int64_t row = 0; row < batch->length; row++) {
        for (size_t member = 0; member < prefixes.count; member++) {
            const Column *names = &batch->children[2 * member], *contents = names + 1;
            if (is_null(contents, row)) continue;
            Span name = bytes_at(names, row), prefix = prefixes.items[member];
            Span content = bytes_at(contents, row);
            size_t size = prefix.size + content.size;
            if (name.size > NAME) fail(job, "too large");
            memcpy(header, blank, BLOCK);
            unsigned sum = blank_sum + put_octal(header + SIZE, 11, size);
            for (size_t at = 0; at < name.size; at++) sum += header[at] = name.data[at];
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
