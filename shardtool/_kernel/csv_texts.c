/* Tells columns of ISO dates and times, and of words. Python's patterns judge all other texts. */

#include "csv.h"

/* In the form, 0 stands for any digit. */
static bool starts_like(Span text, const char *form) {
    for (size_t at = 0; form[at]; at++) {
        if (at == text.size) return false;
        if (form[at] == '0' ? (uint8_t)(text.data[at] - '0') > 9 : text.data[at] != form[at]) return false;
    }
    return true;
}

static int two_digits(const uint8_t *text) { return (text[0] - '0') * 10 + text[1] - '0'; }

/* Only in the years that a timestamp of nanoseconds can hold. */
static bool starts_with_date(Span cell) {
    static const uint8_t DAYS[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    if (!starts_like(cell, "0000-00-00")) return false;
    int year = 100 * two_digits(cell.data) + two_digits(cell.data + 2);
    int month = two_digits(cell.data + 5), day = two_digits(cell.data + 8);
    bool is_leap = year % 4 == 0 && (year % 100 || year % 400 == 0);
    if (year < 1678 || year > 2261 || month < 1 || month > 12) return false;
    return day >= 1 && day <= DAYS[month - 1] + (month == 2 && is_leap);
}

/* Years are counted from March, so that a leap day is the last of its year. */
static int32_t days_since_1970(const uint8_t *date) {
    int month = two_digits(date + 5);
    int year = 100 * two_digits(date) + two_digits(date + 2) - (month < 3);
    int in_year = (153 * ((month + 9) % 12) + 2) / 5 + two_digits(date + 8) - 1;
    return 365 * year + year / 4 - year / 100 + year / 400 + in_year - 719468;
}

void to_dates(Job *job, Cells *cells, size_t rows) {
    Buffer *out = new_buffer(job, 4 * rows);
    size_t empty_cells = 0;
    for (size_t row = 0; row < rows; row++) {
        Span cell = cell_at(cells, row);
        if (cell.size && !(cell.size == 10 && starts_with_date(cell))) {
            empty(out);
            return;
        }
        append(out, &(int32_t){cell.size ? days_since_1970(cell.data) : 0}, 4);
        empty_cells += !cell.size;
    }
    replace_text(cells, out, empty_cells, DATE32_CELLS);
}

static int time_bits(Span cell) {
    if (!starts_with_date(cell)) return OTHER;
    if (cell.size == 10) return DATES;
    Span clock = after(cell, 11);
    if ((cell.data[10] != ' ' && cell.data[10] != 'T') || !starts_like(clock, "00:00:00")) return OTHER;
    if (two_digits(clock.data) > 23 || clock.data[3] > '5' || clock.data[6] > '5') return OTHER;
    Span rest = after(clock, 8);
    if (starts_like(rest, ".0")) {
        rest = after(rest, 1);
        for (int digits = 0; digits < 6 && starts_like(rest, "0"); digits++) rest = after(rest, 1);
    }
    return !rest.size ? TIMES : rest.size == 1 && rest.data[0] == 'Z' ? ZONED : OTHER;
}

static int examine_times(const Cells *cells, size_t rows, Labels null_words) {
    int found = 0;
    for (size_t row = 0; row < rows; row++) {
        Span cell = trimmed(cell_at(cells, row));
        if (!cell.size || is_among(cell, null_words)) continue;
        if ((found |= time_bits(cell)) & OTHER) return OTHER;
    }
    return found == ZONED || (found && !(found & ZONED)) ? found : OTHER;
}

/* A date that starts with a letter has a space, and other values that do are these five. */
static bool is_word(Span cell) {
    if ((uint8_t)((cell.data[0] | 0x20) - 'a') >= 26 || memchr(cell.data, ' ', cell.size)) return false;
    return !(spells(cell, "true") || spells(cell, "false") || spells_a_float(cell));
}

int examine_texts(const Cells *cells, size_t rows, Labels null_words) {
    enum { ENOUGH = 20 };
    size_t words = 0, row = 0;
    for (; row < rows && words < ENOUGH; row++) {
        Span cell = trimmed(cell_at(cells, row));
        if (!cell.size || is_among(cell, null_words)) continue;
        if (!is_word(cell)) return words ? OTHER : examine_times(cells, rows, null_words);
        words++;
    }
    return words ? OTHER | PROSE : OTHER;
}
