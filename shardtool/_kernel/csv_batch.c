/* Columns of cells as one Arrow IPC message. pyarrow opens that in one call, whereas making each
   array from Python takes longer than splitting a wide table. */

#include "csv.h"

/* The flatbuffer of a Message and its RecordBatch, up to the first FieldNode. */
typedef struct {
    uint32_t continuation, size, root;
    uint16_t message_fields[6];
    uint32_t to_message_fields, to_batch;
    uint64_t body_size;
    uint16_t version, header_type;
    uint16_t batch_fields[6];
    uint32_t to_batch_fields, to_nodes;
    uint64_t rows;
    uint32_t to_buffers, nodes;
} Head;

_Static_assert(sizeof(Head) == 80, "The distances below count on this layout.");

static size_t padded(size_t size) { return (size + 7) / 8 * 8; }

/* Its validity bitmap, its edges if it holds text, and its values. */
static size_t buffers_of(const Cells *cells, Buffer *buffers[3]) {
    size_t count = 0;
    buffers[count++] = cells->valid;
    if (cells->type == TEXT_CELLS) buffers[count++] = cells->edges;
    buffers[count++] = cells->data;
    return count;
}

Buffer *as_message(Job *job, const Cells *columns, size_t count, size_t rows) {
    Buffer *own[3];
    size_t buffers = 0, body_size = 0;
    for (size_t at = 0; at < count; at++)
        for (size_t left = buffers_of(&columns[at], own); left--; buffers++)
            body_size += padded(own[left]->size);
    size_t head_size = sizeof(Head) + 16 * count + 8 + 16 * buffers;
    Head head = {
        .continuation = UINT32_MAX, .size = head_size - 8, .root = 16,
        .message_fields = {12, 20, 16, 18, 4, 8}, .to_message_fields = 12, .to_batch = 28,
        .body_size = body_size, .version = 4 /* V5 */, .header_type = 3 /* RecordBatch */,
        .batch_fields = {10, 20, 8, 4, 16}, .to_batch_fields = 12, .to_nodes = 16,
        .rows = rows, .to_buffers = 12 + 16 * count, .nodes = count,
    };
    Buffer *message = new_buffer(job, head_size + body_size);
    append(message, &head, sizeof head);
    for (size_t at = 0; at < count; at++) {
        append_int64(message, rows);
        append_int64(message, columns[at].nulls);
    }
    append(message, (uint32_t[]){0, buffers}, 8);

    uint8_t *body = message->data + head_size;
    size_t offset = 0;
    for (size_t at = 0; at < count; at++) {
        for (size_t which = 0, all = buffers_of(&columns[at], own); which < all; which++) {
            size_t size = own[which]->size;
            append_int64(message, offset);
            append_int64(message, size);
            memcpy(body + offset, own[which]->data, size);
            store64(body + offset + size, 0);
            offset += padded(size);
            empty(own[which]);
        }
    }
    message->size += body_size;
    return message;
}
