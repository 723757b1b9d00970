/* The features of Examples and SequenceExamples, whoever wrote them. */

#include "columns.h"

enum { FIRST = 0x0A, SECOND = 0x12 }; /* the tags of a message's first two fields */
enum { BYTES_LIST = 0x0A, FLOAT_LIST = 0x12, INT64_LIST = 0x1A };
enum { ONE_INTEGER = 0x08, ONE_FLOAT = 0x0D }; /* numbers that are not packed */

/* A holder is what has one list of values: a record, or a step of a sequence. */
typedef struct Feature {
    Span name;
    bool is_sequence, is_single;
    uint64_t start; /* of its name */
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

/* The first eight bytes, padded with zeros. Most names are told apart by these alone. */
INLINE uint64_t start_of(Span name, const uint8_t *limit) {
    uint64_t word = 0;
    if (name.size >= 8) return load64(name.data);
    if (likely(limit - name.data >= 8)) return load64(name.data) & ~(~word << 8 * name.size);
    memcpy(&word, name.data, name.size);
    return word;
}

INLINE Feature **slot_of(const Decoder *decoder, Span name, uint64_t start, bool is_sequence) {
    const uint64_t spreading = 0x9E3779B97F4A7C15;
    uint64_t hash = (start + is_sequence) * spreading;
    for (size_t end = name.size; end > 8; end -= 8)
        hash = (hash >> 29 ^ hash ^ load64(name.data + end - 8)) * spreading;
    for (size_t slot = hash >> 40;; slot++) {
        Feature **found = &decoder->table[slot & (decoder->slots - 1)], *known = *found;
        if (!known) return found;
        if (known->start == start && known->name.size == name.size &&
            known->is_sequence == is_sequence && (name.size <= 8 || same(known->name, name)))
            return found;
    }
}

static Feature *add_feature(Decoder *decoder, Span name, bool is_sequence) {
    Job *job = decoder->job;
    if (++decoder->count * 4 > decoder->slots) {
        decoder->table = new_zeros(job, decoder->slots *= 4, sizeof *decoder->table);
        for (Feature *old = decoder->first; old; old = old->next)
            *slot_of(decoder, old->name, old->start, old->is_sequence) = old;
    }
    Feature *feature = new_zeros(job, 1, sizeof *feature);
    *feature = (Feature){.name = name, .is_sequence = is_sequence, .last_record = -1};
    feature->start = start_of(name, name.data);
    *slot_of(decoder, name, feature->start, is_sequence) = *decoder->tail = feature;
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
    if (unlikely(feature->list != tag)) {
        if (feature->list) return "changes type";
        feature->list = tag;
    }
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

/* Returns the entry's key. A missing field reads as empty. */
INLINE Span take_entry(Job *job, Span *map, Span *value) {
    const uint8_t *at = map->data;
    if (likely(map->size >= 4)) { /* mostly it is a key and then a value, in under 128 bytes */
        size_t size = at[1], key = at[3];
        if (likely((load32(at) & 0x80FF80FF) == (FIRST | FIRST << 16) && key + 4 <= size &&
                   size + 2 <= map->size && at[4 + key] == SECOND && at[5 + key] == size - key - 4)) {
            *value = (Span){at + 6 + key, size - key - 4};
            *map = after(*map, size + 2);
            return (Span){at + 4, key};
        }
    }
    Span entry, field, name = *value = (Span){at, 0};
    if (take_field(map, &entry) != FIRST) fail(job, "not examples");
    while (entry.size) {
        uint8_t tag = take_field(&entry, &field);
        if (tag == FIRST) name = field;
        else if (tag == SECOND) *value = field;
        else fail(job, "not examples");
    }
    return name;
}

static void read_map(Decoder *decoder, Span map, bool is_sequence) {
    Job *job = decoder->job;
    while (map.size) {
        Span value, name = take_entry(job, &map, &value);
        Feature *feature = *slot_of(decoder, name, start_of(name, decoder->limit), is_sequence);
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

/* Gives each record a slot for its one value, and turns the holders into a validity bitmap. */
static void spread(Job *job, Feature *feature, size_t records) {
    const uint32_t *holders = (uint32_t *)feature->holders->data;
    const uint32_t *sizes = (uint32_t *)feature->sizes->data;
    size_t count = feature->holders->size / 4, width = feature->list == INT64_LIST ? 8 : 4;
    bool is_text = feature->list == BYTES_LIST;
    Buffer **old = is_text ? &feature->edges : &feature->data;
    Buffer *valid = new_buffer(job, records / 8 + 1), *slots = new_buffer(job, width * (records + 1));
    memset(valid->data, 0, valid->size = valid->capacity);
    memset(slots->data, 0, slots->size = width * (records + is_text));
    for (size_t at = 0; at < count; at++) {
        size_t record = holders[at];
        if (sizes[at] != 1) {
            feature->fault = "not single";
            return;
        }
        valid->data[record / 8] |= 1 << record % 8;
        if (width == 8) store64(slots->data + 8 * record, load64((*old)->data + 8 * at));
        else store32(slots->data + 4 * (record + is_text), load32((*old)->data + 4 * (at + is_text)));
    }
    uint32_t *edges = (uint32_t *)slots->data;
    for (size_t record = 0; is_text && record < records; record++) /* a null ends where it starts */
        edges[record + 1] = edges[record + 1] > edges[record] ? edges[record + 1] : edges[record];
    empty(*old);
    *old = slots;
    feature->holders = valid;
}

static void give_feature(Job *job, Feature *feature, size_t records) {
    if (feature->is_single && !feature->fault) {
        if (feature->is_sequence) feature->fault = "not single";
        else spread(job, feature, records);
    }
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
    for (size_t at = 0; at < 2 * names.count; at++) {
        Span name = names.items[at / 2];
        if (*slot_of(&decoder, name, start_of(name, name.data), at % 2)) continue;
        add_feature(&decoder, name, at % 2)->is_single = at / 2 < (size_t)arguments[2].number;
    }
    decoder.most = decoder.count + arguments[3].number;
    for (; job->row < records->length; job->row++) {
        for (Span record = bytes_at(records, job->row), map; record.size;) {
            uint8_t tag = take_field(&record, &map);
            if (tag != FIRST && tag != SECOND) fail(job, "not examples");
            read_map(&decoder, map, tag == SECOND);
        }
    }
    size_t count = 0;
    for (Feature *feature = decoder.first; feature; feature = feature->next)
        if (feature->data) give_feature(job, feature, records->length), count++;
    give_tuple(job, count);
}
