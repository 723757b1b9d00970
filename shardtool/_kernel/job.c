/* A job's memory and results. malloc keeps what a job frees, so the next one reuses its pages. */

#include <stdlib.h>

#include "kernel.h"

const char NO_MEMORY[] = "no memory";

static const size_t LARGEST = (size_t)1 << 40;

_Noreturn void fail(Job *job, const char *fault) {
    job->fault = fault;
    longjmp(job->escape, 1);
}

static void resize(Buffer *buffer, size_t capacity) {
    uint8_t *data = capacity < LARGEST ? realloc(buffer->data, capacity + SLACK) : NULL;
    if (!data) fail(buffer->job, NO_MEMORY);
    buffer->data = data;
    buffer->capacity = capacity;
}

Buffer *new_buffer(Job *job, size_t capacity) {
    Buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) fail(job, NO_MEMORY);
    *buffer = (Buffer){.job = job, .older = job->newest};
    job->newest = buffer;
    resize(buffer, capacity);
    return buffer;
}

void *new_zeros(Job *job, size_t count, size_t size) {
    if (count > LARGEST / size) fail(job, NO_MEMORY);
    return memset(new_buffer(job, count * size)->data, 0, count * size);
}

void grow(Buffer *buffer, size_t more) {
    if (more > LARGEST) fail(buffer->job, NO_MEMORY);
    size_t needed = buffer->size + more, usual = buffer->capacity + buffer->capacity / 2 + 64;
    resize(buffer, needed > usual ? needed : usual);
}

/* Frees its bytes before the job ends. */
void empty(Buffer *buffer) {
    buffer->size = 0;
    resize(buffer, 0);
}

/* The memory model counts what a buffer holds, and not what it might have. */
void fit(Buffer *buffer) {
    if (buffer->capacity > buffer->size + buffer->size / 4) resize(buffer, buffer->size);
}

void end_job(Job *job) {
    while (job->newest) {
        Buffer *buffer = job->newest;
        job->newest = buffer->older;
        free(buffer->data);
        free(buffer);
    }
}

static void give(Job *job, Result result) {
    if (!job->results) job->results = new_buffer(job, 8 * sizeof result);
    append(job->results, &result, sizeof result);
}

void give_none(Job *job) { give(job, (Result){.kind = GIVES_NONE}); }
void give_number(Job *job, int64_t number) { give(job, (Result){GIVES_NUMBER, number, NULL}); }
void give_bytes(Job *job, Span bytes) { give(job, (Result){GIVES_BYTES, bytes.size, bytes.data}); }
void give_tuple(Job *job, size_t items) { give(job, (Result){GIVES_TUPLE, items, NULL}); }
void give_dict(Job *job, size_t pairs) { give(job, (Result){GIVES_DICT, 2 * pairs, NULL}); }

void give_buffer(Job *job, Buffer *buffer) {
    fit(buffer);
    give(job, (Result){GIVES_BUFFER, 0, buffer});
}

uint64_t *give_words(Job *job, size_t count) {
    Buffer *words = new_buffer(job, 8 * count);
    words->size = 8 * count;
    give_buffer(job, words);
    return (uint64_t *)words->data;
}
