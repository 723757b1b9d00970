/* The records of a TFRecord file, out of their frames. */

#include "kernel.h"

enum { HEAD = 12, FRAME = 16 };

void records_split(Job *job, const Argument *arguments) {
    Span rest = arguments[0].bytes;
    bool is_trusted = arguments[1].number;
    Buffer *edges = new_buffer(job, 1024), *records = new_buffer(job, rest.size);
    append_edge(edges, 0);
    for (; rest.size >= HEAD; job->row++) {
        if (!is_trusted && load32(rest.data + 8) != masked_crc((Span){rest.data, 8}))
            fail(job, "length checksum");
        Span record = {rest.data + HEAD, load64(rest.data)};
        if (rest.size < FRAME || record.size > rest.size - FRAME) break;
        if (!is_trusted && load32(record.data + record.size) != masked_crc(record))
            fail(job, "checksum");
        append(records, record.data, record.size);
        append_edge(edges, records->size);
        rest = after(rest, FRAME + record.size);
    }
    give_buffer(job, edges);
    give_buffer(job, records);
    give_number(job, arguments[0].bytes.size - rest.size);
    give_tuple(job, 3);
}
