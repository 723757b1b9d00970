/* Tells columns of plainly spelled numbers. Python's patterns judge all other spellings. */

#include "columns.h"
#include "csv.h"

static const uint64_t EXACT_IN_FLOAT = (uint64_t)1 << 53;

/* What single cells show, beside the bits of csv.h. */
enum { SPECIAL = 1 << 16 /* an exponent, NaN or infinity */, DECIMALS = 1 << 17 /* not thousands */ };

/* Of up to eight bytes, which have slack. False unless all are digits. */
INLINE bool eight_or_fewer(const uint8_t *text, size_t size, uint64_t *value) {
    /* In two steps, since C has no shift by 64. */
    uint64_t digits = (load64(text) ^ 0x3030303030303030) << 4 * (8 - size) << 4 * (8 - size);
    bool are_digits = !((digits | (digits + 0x7676767676767676)) & 0x8080808080808080);
    digits = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FF;
    digits = (digits * 100 + (digits >> 16)) & 0x0000FFFF0000FFFF;
    *value = (digits * 10000 + (digits >> 32)) & 0xFFFFFFFF;
    return are_digits;
}

/* Only an int64 that prints as this very text. */
INLINE bool as_integer(Span cell, int64_t *number) {
    bool is_negative = cell.data[0] == '-';
    cell = after(cell, is_negative);
    if (cell.size - 1 >= 19 || ((cell.data[0] == '0') & ((cell.size > 1) | is_negative))) return false;
    uint64_t value, more;
    size_t first = (cell.size - 1) % 8 + 1;
    if (!eight_or_fewer(cell.data, first, &value)) return false;
    for (size_t at = first; at < cell.size; at += 8) {
        if (!eight_or_fewer(cell.data + at, 8, &more)) return false;
        value = value * 100000000 + more;
    }
    *number = is_negative ? -value : value;
    return value <= (uint64_t)INT64_MAX + is_negative;
}

/* The same for up to eight bytes, with no branch to guess wrong. An empty cell gives zero. */
INLINE bool as_short_integer(Span cell, int64_t *number) {
    bool is_negative = (cell.data[0] == '-') & (cell.size > 1);
    cell = after(cell, is_negative);
    uint64_t value;
    bool are_digits = eight_or_fewer(cell.data, cell.size, &value);
    *number = (value ^ -(uint64_t)is_negative) + is_negative;
    return are_digits & !((cell.data[0] == '0') & ((cell.size > 1) | is_negative));
}

INLINE int integer_bits(int64_t number) {
    bool is_long = (uint64_t)number + EXACT_IN_FLOAT > 2 * EXACT_IN_FLOAT;
    return INTEGERS | NEGATIVE * (number < 0) | LONG * is_long;
}

/* Returns what it found, or 0 where some cell is not such an integer. */
int to_integers(Job *job, Cells *cells, size_t rows) {
    Buffer *out = new_buffer(job, 8 * rows);
    const uint32_t *edges = (const uint32_t *)cells->edges->data;
    const uint8_t *data = cells->data->data;
    int64_t *numbers = (int64_t *)out->data, signs = 0;
    size_t empty_cells = 0;
    int found = INTEGERS;
    for (size_t row = 0; row < rows; row++) {
        Span cell = {data + edges[row], edges[row + 1] - edges[row]};
        int64_t number;
        if (likely(cell.size <= 8)) {
            if (unlikely(!as_short_integer(cell, &number))) return empty(out), 0;
        } else {
            if (!as_integer(cell, &number)) return empty(out), 0;
            found |= integer_bits(number);
        }
        signs |= numbers[row] = number;
        empty_cells += !cell.size;
    }
    out->size = 8 * rows;
    return replace_text(cells, out, empty_cells, INT64_CELLS) ? found | NEGATIVE * (signs < 0) : 0;
}

/* Up to 15 digits and a power of ten are exact as doubles, so their quotient is rounded rightly. */
INLINE bool as_float(Span cell, double *number) {
    static const double POWERS[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    bool is_negative = cell.data[0] == '-';
    cell = after(cell, is_negative);
    if (cell.size > 16) return false;
    uint64_t value = 0;
    size_t digits = 0, point = SIZE_MAX;
    for (size_t at = 0; at < cell.size; at++) {
        uint8_t digit = cell.data[at] - '0';
        if (digit <= 9) value = value * 10 + digit, digits++;
        else if (cell.data[at] == '.' && point == SIZE_MAX) point = at;
        else return false;
    }
    if (!digits || digits > 15) return false;
    double size = (double)(int64_t)value / POWERS[point == SIZE_MAX ? 0 : digits - point];
    *number = is_negative ? -size : size;
    return true;
}

void to_floats(Job *job, Cells *cells, size_t rows) {
    Buffer *out = new_buffer(job, 8 * rows);
    size_t empty_cells = 0;
    for (size_t row = 0; row < rows; row++) {
        Span cell = cell_at(cells, row);
        double number = 0;
        if (cell.size && !as_float(cell, &number)) {
            empty(out);
            return;
        }
        append(out, &number, 8);
        empty_cells += !cell.size;
    }
    replace_text(cells, out, empty_cells, FLOAT64_CELLS);
}

INLINE size_t take_digits(Span *rest) {
    size_t count = 0;
    while (count < rest->size) {
        uint64_t digits = load64(rest->data + count) ^ 0x3030303030303030;
        uint64_t others = (digits | (digits + 0x7676767676767676)) & 0x8080808080808080;
        count += others ? __builtin_ctzll(others) / 8 : 8;
        if (others) break;
    }
    if (count > rest->size) count = rest->size;
    *rest = after(*rest, count);
    return count;
}

INLINE bool take(Span *rest, uint8_t one, uint8_t other) {
    bool is_there = rest->size && (rest->data[0] == one || rest->data[0] == other);
    *rest = after(*rest, is_there);
    return is_there;
}

INLINE int bits_of(Span cell) {
    Span rest = cell;
    int sign = take(&rest, '-', '-') * NEGATIVE;
    const uint8_t *first = rest.data;
    size_t whole = take_digits(&rest);
    int64_t number;
    if (!rest.size) return whole && as_integer(cell, &number) ? integer_bits(number) : OTHER;
    if (whole > 1 && *first == '0') return OTHER;
    bool has_point = take(&rest, '.', '.');
    size_t decimals = has_point ? take_digits(&rest) : 0;
    if (!whole && !decimals) return spells_a_float(rest) && !has_point ? SPECIAL : OTHER;
    int found = sign | LONG * (cell.size > 100);
    if (has_point) found |= FRACTIONS | DECIMALS * (decimals != 3 || whole - 1 > 2 || *first == '0');
    if (!rest.size) return found | LONG * (decimals <= 9 && whole + decimals > 15);
    if (!take(&rest, 'e', 'E')) return OTHER;
    take(&rest, '+', '-');
    size_t exponent = take_digits(&rest);
    return !exponent || rest.size ? OTHER : found | SPECIAL | LONG * (exponent > 2);
}

int examine_numbers(Job *job, Cells *cells, size_t rows, Labels null_words) {
    int found = cells->nulls < rows ? to_integers(job, cells, rows) : 0;
    if (found) return found;
    for (size_t row = 0; row < rows; row++) {
        Span cell = trimmed(cell_at(cells, row));
        if (!cell.size) continue;
        int own = bits_of(cell);
        /* The usual null words are no numbers. The user's own were taken out before. */
        bool is_doubtful = own == OTHER || cell.size != cell_at(cells, row).size;
        if (is_doubtful && is_among(cell, null_words)) continue;
        if (own == OTHER) return OTHER;
        found |= own;
    }
    if (found & DECIMALS) return found & (INTEGERS | FRACTIONS | LONG);
    if (found & SPECIAL || (found & FRACTIONS && found & LONG)) return OTHER;
    return found | (found & FRACTIONS ? THOUSANDS : 0);
}
