/* Deflate's stored blocks, for bytes that do not shrink. zlib would copy them under the GIL. */

#include "kernel.h"

enum { HEAD = 5, LONGEST = 0xFFFF };

void deflate_stored(Job *job, const Argument *arguments) {
    Span rest = arguments[0].bytes;
    Buffer *out = new_buffer(job, rest.size + HEAD * (rest.size / LONGEST + 1));
    while (rest.size) {
        uint32_t size = rest.size < LONGEST ? rest.size : LONGEST;
        append_byte(out, 0);
        append(out, &(uint32_t){size | ~size << 16}, 4);
        append(out, rest.data, size);
        rest = after(rest, size);
    }
    give_buffer(job, out);
}
