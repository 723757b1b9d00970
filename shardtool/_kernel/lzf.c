/* LZF, as h5py's filter writes it: literals of up to 32 bytes, and copies from 8 kB back. */

#include "kernel.h"

enum { LONGEST_COPY = 264 };

/* Where a copy overlaps its source, the bytes repeat. Each pass doubles what is there. */
INLINE void repeat(uint8_t *to, size_t distance, size_t size) {
    const uint8_t *from = to - distance;
    if (distance >= 16 && size <= 16) {
        memcpy(to, from, 16);
        return;
    }
    for (size_t step = distance; size; to += step, size -= step, step *= 2) {
        if (step > size) step = size;
        memcpy(to, from, step);
    }
}

void lzf_decompress(Job *job, const Argument *arguments) {
    Span rest = arguments[0].bytes;
    const uint8_t *limit = rest.data + rest.size;
    Buffer *out = new_buffer(job, arguments[1].number);
    size_t done = 0, capacity = out->capacity;
    while (rest.size) {
        const uint8_t *token = rest.data;
        size_t size = token[0] + 1;
        if (size <= 32) {
            if (size >= rest.size || size > capacity - done) fail(job, "damaged");
            copy(out->data + done, (Span){token + 1, size}, limit);
            rest = after(rest, 1 + size);
        } else {
            size_t length = token[0] >= 0xE0 ? 3 : 2;
            if (length > rest.size) fail(job, "damaged");
            size = (token[0] >> 5) + 2 + (length == 3 ? token[1] : 0);
            size_t distance = ((token[0] & 31) << 8 | token[length - 1]) + 1;
            rest = after(rest, length);
            /* Padded tensors are mostly long runs, which are one token over and over. */
            for (bool is_run = size == LONGEST_COPY;
                 is_run && rest.size >= 3 && !memcmp(rest.data, token, 3); rest = after(rest, 3))
                size += LONGEST_COPY;
            if (distance > done || size > capacity - done) fail(job, "damaged");
            repeat(out->data + done, distance, size);
        }
        done += size;
    }
    out->size = done;
    give_buffer(job, out);
}
