/* The features of Examples and SequenceExamples, whoever wrote them. */

#include "columns.h"

enum { FIRST = 0x0A, SECOND = 0x12 }; /* the tags of a message's first two fields */
enum { BYTES_LIST = 0x0A, FLOAT_LIST = 0x12, INT64_LIST = 0x1A };
enum { ONE_INTEGER = 0x08, ONE_FLOAT = 0x0D }; /* numbers that are not packed */

/* A holder is what has one list of values: a record, or a step of a sequence. */
typedef struct Feature {
    Span name;
    bool is_sequence;
    uint8_t list;      /* the tag of its kind of list, once one is seen */
    const char *fault; /* only the caller knows whether it matters */
    int64_t last_record, steps, values;
    Buffer *holders, *sizes, *edges, *data;
    Buffer *records, *step_counts; /* of a sequence */
    struct Feature *next;          /* in the order first seen */
} Feature;

typedef struct {
    Job *job;
    Feature **table, *first, **tail;
    size_t slots, count, most; /* new names are taken until there are `most` */
    const uint8_t *limit;      /* of what may be read */
} Decoder;

/* Returns the next field's tag, or 0 where it is damaged. */
INLINE uint8_t take_field(Span *rest, Span *content) {
    uint8_t tag = rest->data[0];
    Span body = after(*rest, 1);
    uint64_t size = 4;
    if (likely((tag & 7) == 2)) {
        if (likely(body.size && body.data[0] < 0x80)) size = body.data[0], body = after(body, 1);
        else if (!take_varint(&body, &size)) return 0;
    } else if (tag == ONE_INTEGER) {
        Span past = body;
        if (!take_varint(&past, &size)) return 0;
        size = body.size - past.size;
    } else if (tag != ONE_FLOAT) {
        return 0;
    }
    if (size > body.size) return 0;
    *content = (Span){body.data, size};
    *rest = after(body, size);
    return tag;
}

INLINE Feature **slot_of(const Decoder *decoder, Span name, bool is_sequence) {
    uint64_t hash = is_sequence;
    for (size_t at = 0; at < name.size; at++) hash = hash * 131 + name.data[at];
    for (size_t slot = hash * 0x9E3779B97F4A7C15u >> 32;; slot++) {
        Feature **found = &decoder->table[slot & (decoder->slots - 1)];
        if (!*found || ((*found)->is_sequence == is_sequence && same((*found)->name, name)))
            return found;
    }
}

static Feature *add_feature(Decoder *decoder, Span name, bool is_sequence) {
    Job *job = decoder->job;
    if (++decoder->count * 4 > decoder->slots) {
        decoder->table = new_zeros(job, decoder->slots *= 4, sizeof *decoder->table);
        for (Feature *old = decoder->first; old; old = old->next)
            *slot_of(decoder, old->name, old->is_sequence) = old;
    }
    Feature *feature = new_zeros(job, 1, sizeof *feature);
    *feature = (Feature){.name = name, .is_sequence = is_sequence, .last_record = -1};
    *slot_of(decoder, name, is_sequence) = *decoder->tail = feature;
    decoder->tail = &feature->next;
    return feature;
}

static void start_feature(Job *job, Feature *feature) {
    Buffer **buffers[] = {&feature->holders, &feature->sizes,   &feature->edges,
                          &feature->data,    &feature->records, &feature->step_counts};
    for (int at = 0; at < (feature->is_sequence ? 6 : 4); at++) *buffers[at] = new_buffer(job, 0);
    append_edge(feature->edges, 0);
}

/* These return a fault, or NULL. */

INLINE const char *read_values(const Decoder *decoder, Feature *feature, Span list) {
    Buffer *data = feature->data;
    while (list.size) {
        Span item;
        uint8_t tag = take_field(&list, &item);
        if (feature->list == BYTES_LIST) {
            if (tag != FIRST) return "not examples";
            advance(data, copy(room(data, item.size), item, decoder->limit));
            append_edge(feature->edges, data->size);
            feature->values++;
        } else if (feature->list == FLOAT_LIST) {
            if (tag != FIRST && tag != ONE_FLOAT) return "not examples";
            if (item.size % 4) return "part of a float";
            advance(data, copy(room(data, item.size), item, decoder->limit));
            feature->values += item.size / 4;
        } else {
            if (tag != FIRST && tag != ONE_INTEGER) return "not examples";
            for (uint64_t value; item.size; feature->values++) {
                if (!take_varint(&item, &value)) return "part of an integer";
                append_int64(data, value);
            }
        }
    }
    return NULL;
}

INLINE const char *read_feature(const Decoder *decoder, Feature *feature, Span message,
                                int64_t holder) {
    if (!message.size) return NULL; /* a feature with no list at all is a null */
    Span list;
    uint8_t tag = take_field(&message, &list);
    if (message.size || (tag != BYTES_LIST && tag != FLOAT_LIST && tag != INT64_LIST))
        return "not examples";
    if (feature->list && feature->list != tag) return "changes type";
    feature->list = tag;
    int64_t before = feature->values;
    const char *fault = read_values(decoder, feature, list);
    append_edge(feature->holders, holder);
    append_edge(feature->sizes, feature->values - before);
    return fault;
}

static const char *read_sequence(const Decoder *decoder, Feature *feature, Span steps) {
    int64_t before = feature->steps;
    while (steps.size) {
        Span step;
        if (take_field(&steps, &step) != FIRST) return "not examples";
        const char *fault = read_feature(decoder, feature, step, feature->steps++);
        if (fault) return fault;
    }
    append_edge(feature->records, decoder->job->row);
    append_edge(feature->step_counts, feature->steps - before);
    return NULL;
}

static void read_map(Decoder *decoder, Span map, bool is_sequence) {
    Job *job = decoder->job;
    while (map.size) {
        Span entry, field, name = {map.data, 0}, value = name; /* a missing field reads as empty */
        if (take_field(&map, &entry) != FIRST) fail(job, "not examples");
        while (entry.size) {
            uint8_t tag = take_field(&entry, &field);
            if (tag == FIRST) name = field;
            else if (tag == SECOND) value = field;
            else fail(job, "not examples");
        }
        Feature *feature = *slot_of(decoder, name, is_sequence);
        if (!feature && decoder->count < decoder->most)
            feature = add_feature(decoder, name, is_sequence);
        if (!feature || feature->fault) continue;
        if (!feature->data) start_feature(job, feature);
        if (feature->last_record == job->row) feature->fault = "twice";
        else if (is_sequence) feature->fault = read_sequence(decoder, feature, value);
        else feature->fault = read_feature(decoder, feature, value, job->row);
        feature->last_record = job->row;
    }
}

static void give_feature(Job *job, const Feature *feature) {
    const char *fault = feature->fault ? feature->fault : "";
    give_bytes(job, feature->name);
    give_bytes(job, (Span){(const uint8_t *)fault, strlen(fault)});
    give_number(job, feature->list);
    give_buffer(job, feature->holders);
    give_buffer(job, feature->sizes);
    give_buffer(job, feature->edges);
    give_buffer(job, feature->data);
    if (feature->is_sequence) {
        give_buffer(job, feature->records);
        give_buffer(job, feature->step_counts);
        give_tuple(job, 2);
    } else {
        give_none(job);
    }
    give_tuple(job, 8);
}

void examples_decode(Job *job, const Argument *arguments) {
    const Column *records = arguments[0].column;
    Labels names = arguments[1].labels;
    if (records->kind != BYTES) fail(job, "type");
    Decoder decoder = {.job = job, .slots = 16, .tail = &decoder.first, .limit = records->data_end};
    decoder.table = new_zeros(job, decoder.slots, sizeof *decoder.table);
    for (size_t at = 0; at < 2 * names.count; at++)
        if (!*slot_of(&decoder, names.items[at / 2], at % 2))
            add_feature(&decoder, names.items[at / 2], at % 2);
    decoder.most = decoder.count + arguments[2].number;
    for (; job->row < records->length; job->row++) {
        for (Span record = bytes_at(records, job->row), map; record.size;) {
            uint8_t tag = take_field(&record, &map);
            if (tag != FIRST && tag != SECOND) fail(job, "not examples");
            read_map(&decoder, map, tag == SECOND);
        }
    }
    size_t count = 0;
    for (const Feature *feature = decoder.first; feature; feature = feature->next)
        if (feature->data) give_feature(job, feature), count++;
    give_tuple(job, count);
}
