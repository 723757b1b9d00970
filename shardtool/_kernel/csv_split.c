/* CSV records as RFC 4180 has them, with any line ends. A quote is special only at a cell's start. */

#include "csv.h"

enum { SKIP, KEEP, EXAMINE, TO_INTEGERS, TO_FLOATS, TO_DATES }; /* what to do with a column */

/* Goes through the delimiters, quotes and line ends of a text. */
typedef struct {
    Span text;
    uint8_t delimiter;
    int quote; /* -1 for none */
    const uint64_t *bits;
    uint64_t word;
    size_t base;
} Marks;

static Marks marks_of(Job *job, Span text, uint8_t delimiter, int quote) {
    uint64_t *bits = (uint64_t *)new_buffer(job, text.size / 8 + 8)->data;
    bits[text.size / 64] = 0;
    find_marks(text, (uint8_t[]){delimiter, quote < 0 ? delimiter : quote, '\n', '\r'}, bits);
    bits[text.size / 64] |= (uint64_t)1 << text.size % 64; /* the end is the last mark */
    return (Marks){text, delimiter, quote, bits, bits[0], 0};
}

/* Not to be called again once it has given the end. */
INLINE size_t next_mark(Marks *marks) {
    while (!marks->word) marks->word = marks->bits[(marks->base += 64) / 64];
    size_t at = marks->base + __builtin_ctzll(marks->word);
    marks->word &= marks->word - 1;
    return at;
}

INLINE void seek(Marks *marks, size_t at) {
    marks->base = at - at % 64;
    marks->word = marks->bits[at / 64] >> at % 64 << at % 64;
}

typedef struct {
    size_t end; /* at the delimiter or line end after it, or at the text's end if it is unfinished */
    enum { BARE, QUOTED, WITH_QUOTES, MALFORMED } form;
} Field;

INLINE Field next_field(Marks *marks, size_t start) {
    const uint8_t *data = marks->text.data;
    size_t size = marks->text.size, at = next_mark(marks);
    if (likely(at == size || data[at] != marks->quote)) return (Field){at, BARE};
    if (at > start) {
        while (at < size && data[at] == marks->quote) at = next_mark(marks);
        return (Field){at, BARE};
    }
    for (Field field = {size, QUOTED};; field.form = WITH_QUOTES) {
        do at = next_mark(marks);
        while (at < size && data[at] != marks->quote);
        if (at + 1 >= size) return field;
        size_t following = next_mark(marks);
        if (following != at + 1) return (Field){at + 1, MALFORMED};
        if (data[following] != marks->quote) return (Field){following, field.form};
    }
}

/* A malformed record counts as ending with its first line. */
void csv_last_record_end(Job *job, const Argument *arguments) {
    Span text = arguments[0].bytes;
    if ((size_t)arguments[3].number < text.size) text.size = arguments[3].number;
    int quote = arguments[2].number;
    size_t record = 0;
    if (quote < 0 || !memchr(text.data, quote, text.size)) {
        for (record = text.size; record; record--)
            if (text.data[record - 1] == '\n' || text.data[record - 1] == '\r') break;
        return give_number(job, record);
    }
    Marks marks = marks_of(job, text, arguments[1].number, quote);
    for (size_t start = 0;;) {
        Field field = next_field(&marks, start);
        size_t end = field.end;
        if (field.form == MALFORMED) {
            for (end = record; end < text.size; end++)
                if (text.data[end] == '\n' || text.data[end] == '\r') break;
            if (end < text.size) seek(&marks, end + 1);
        }
        if (end == text.size) return give_number(job, record);
        start = end + 1;
        if (text.data[end] != marks.delimiter) record = start;
    }
}

static uint8_t *put_unquoted(uint8_t *to, Span inside, uint8_t quote) {
    for (size_t at = 0; at < inside.size; at += 1 + (inside.data[at] == quote))
        *to++ = inside.data[at];
    return to;
}

/* A bare empty cell is null. `mark_valid` finds all others but those that are quoted and empty. */
INLINE void add_cell(const Marks *marks, const Cells *cells, size_t row, size_t start, Field field,
                     Labels nulls) {
    Buffer *data = cells->data;
    bool is_quoted = field.form != BARE;
    Span cell = {marks->text.data + start + is_quoted, field.end - start - 2 * is_quoted};
    uint8_t *first = room(data, cell.size), *end;
    if (unlikely(field.form == WITH_QUOTES)) end = put_unquoted(first, cell, marks->quote);
    else end = copy(first, cell, marks->text.data + marks->text.size);
    if (unlikely(nulls.count) && is_among((Span){first, end - first}, nulls)) end = first;
    else if (unlikely(is_quoted && !cell.size)) cells->valid->data[row / 8] |= 1 << row % 8;
    advance(data, end);
    store32(cells->edges->data + 4 * (row + 1), data->size);
}

/* Returns the number of nulls. */
static size_t mark_valid(const Cells *cells, size_t rows) {
    const uint32_t *edges = (const uint32_t *)cells->edges->data;
    size_t valid = 0;
    for (size_t row = 0; row < rows; row += 64) {
        uint8_t flags[64] = {0};
        size_t count = rows - row < 64 ? rows - row : 64;
        for (size_t lane = 0; lane < count; lane++)
            flags[lane] = edges[row + lane] != edges[row + lane + 1];
        uint64_t word = as_bits(flags) | load64(cells->valid->data + row / 8);
        store64(cells->valid->data + row / 8, word);
        valid += __builtin_popcountll(word);
    }
    cells->valid->size = (rows + 7) / 8;
    cells->edges->size = 4 * (rows + 1);
    return rows - valid;
}

/* Most cells are short, bare and followed by a delimiter. This takes a run of such, up to `last`. */
INLINE const Cells *add_plain_cells(Marks *marks, const Cells *cells, const Cells *last, size_t row,
                                    size_t *first) {
    const uint8_t *text = marks->text.data, delimiter = marks->delimiter;
    size_t start = *first, base = marks->base, size = marks->text.size;
    uint64_t word = marks->word;
    for (; cells < last; cells++, word &= word - 1) {
        while (!word) word = marks->bits[(base += 64) / 64];
        size_t end = base + __builtin_ctzll(word);
        if (end + 16 > size || text[end] != delimiter) break;
        Buffer *data = cells->data;
        if (data) {
            size_t filled = data->size + (end - start);
            if (end - start > 16 || filled > data->capacity) break;
            memcpy(data->data + data->size, text + start, 16);
            store32(cells->edges->data + 4 * (row + 1), data->size = filled);
            fetch_ahead(data->data + filled);
            fetch_ahead(cells->edges->data + 4 * row);
        }
        start = end + 1;
    }
    *first = start, marks->base = base, marks->word = word;
    return cells;
}

static size_t read_rows(Job *job, Marks marks, const Cells *columns, size_t width, size_t most,
                        Labels nulls) {
    Span text = marks.text;
    size_t rows = 0;
    for (size_t start = 0, column = 0; (start < text.size || column) && rows < most;) {
        if (!nulls.count)
            column = add_plain_cells(&marks, columns + column, columns + width - 1, rows, &start) - columns;
        Field field = next_field(&marks, start);
        if (field.form == MALFORMED || field.end == text.size) fail(job, "malformed");
        uint8_t mark = text.data[field.end];
        bool is_last = mark != marks.delimiter;
        /* With one column, a blank line is a null. With more, it is no row. */
        bool is_blank = !column && is_last && field.end == start && width > 1;
        if (likely(!is_blank)) {
            if (is_last != (column == width - 1)) fail(job, "malformed");
            if (columns[column].data) add_cell(&marks, &columns[column], rows, start, field, nulls);
            column = is_last ? 0 : column + 1;
            rows += is_last;
        }
        start = field.end + 1;
        if (unlikely(mark == '\r') && start < text.size && text.data[start] == '\n')
            start = next_mark(&marks) + 1;
    }
    return rows;
}

static Cells new_cells(Job *job, size_t rows, size_t bytes) {
    Cells cells = {new_buffer(job, rows / 8 + 1), new_buffer(job, 4 * (rows + 1)),
                   new_buffer(job, bytes), 0, TEXT_CELLS};
    memset(cells.valid->data, 0, rows / 8 + 8);
    store32(cells.edges->data, 0);
    return cells;
}

void csv_split(Job *job, const Argument *arguments) {
    Span text = arguments[0].bytes, plan = arguments[4].bytes;
    size_t width = arguments[3].number;
    if (!width || width > plan.size) fail(job, "labels");
    if (text.size > INT32_MAX) fail(job, "too large");
    /* Each row has a line end, and a mark after each cell. */
    size_t most = count_byte(text, '\n') + count_byte(text, '\r');
    if (most > text.size / width) most = text.size / width;
    most++; /* for a malformed last one */
    if (arguments[5].number >= 0 && most > (size_t)arguments[5].number) most = arguments[5].number;

    Cells *columns = new_zeros(job, plan.size, sizeof *columns);
    for (size_t at = 0; at < plan.size; at++) {
        if (plan.data[at] == SKIP) continue;
        columns[at] = new_cells(job, most, text.size / plan.size);
        if (at >= width) memset(columns[at].edges->data, 0, 4 * (most + 1));
    }
    Marks marks = marks_of(job, text, arguments[1].number, arguments[2].number);
    size_t rows = read_rows(job, marks, columns, width, most, arguments[6].labels), given = 0;

    Buffer *seen = new_buffer(job, 2 * plan.size), *types = new_buffer(job, plan.size);
    Labels words = arguments[7].labels;
    for (size_t at = 0; at < plan.size; at++) {
        if (plan.data[at] == SKIP) continue;
        Cells cells = columns[at];
        cells.nulls = mark_valid(&cells, rows);
        int found = OTHER;
        switch (plan.data[at]) {
        case EXAMINE:
            found = examine_numbers(job, &cells, rows, words);
            if (found == OTHER) found = examine_texts(&cells, rows, words);
            break;
        case TO_INTEGERS: to_integers(job, &cells, rows); break;
        case TO_FLOATS: to_floats(job, &cells, rows); break;
        case TO_DATES: to_dates(job, &cells, rows); break;
        }
        if (!cells.nulls) cells.valid->size = 0;
        append(seen, &(uint16_t){found}, 2);
        append_byte(types, cells.type);
        columns[given++] = cells;
    }
    give_buffer(job, seen);
    give_bytes(job, (Span){types->data, given});
    give_buffer(job, as_message(job, columns, given, rows));
    give_tuple(job, 3);
}
