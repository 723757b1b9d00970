/* The loops that have instructions of their own. Which ones the processor has is asked at run
   time, so the module itself is built for the plainest one. */

#include "kernel.h"

uint32_t (*crc32c)(Span data);
size_t (*count_byte)(Span data, uint8_t byte);
void (*find_marks)(Span data, const uint8_t marks[4], uint64_t *bits);

enum { LANE = 512 };
static uint32_t byte_table[256];
static uint32_t lane_tables[4][256]; /* what LANE zero bytes do to each byte of a CRC */

static uint32_t plain_update(uint32_t crc, Span data) {
    for (size_t at = 0; at < data.size; at++)
        crc = crc >> 8 ^ byte_table[(crc ^ data.data[at]) & 0xFF];
    return crc;
}

static void fill_tables(void) {
    static const uint8_t zeros[LANE];
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1) * 0x82F63B78u;
        byte_table[byte] = crc;
    }
    /* A CRC is linear, so the entries of single bits give all others. */
    for (int place = 0; place < 4; place++) {
        uint32_t *table = lane_tables[place];
        for (uint32_t byte = 1; byte < 256; byte++) {
            uint32_t rest = byte & (byte - 1);
            table[byte] = rest ? table[rest] ^ table[byte ^ rest]
                               : plain_update(byte << 8 * place, (Span){zeros, LANE});
        }
    }
}

static uint32_t plain_crc(Span data) { return ~plain_update(~0u, data); }

/* Compilers turn this into the vector instructions of whichever function it lands in. */
INLINE size_t counted(Span data, uint8_t byte) {
    size_t total = 0, at = 0;
    for (; at + 192 <= data.size; at += 192) {
        uint8_t count = 0;
        for (int lane = 0; lane < 192; lane++) count += data.data[at + lane] == byte;
        total += count;
    }
    for (; at < data.size; at++) total += data.data[at] == byte;
    return total;
}

static size_t plain_count(Span data, uint8_t byte) { return counted(data, byte); }

static void plain_marks(Span data, const uint8_t marks[4], uint64_t *bits) {
    uint8_t a = marks[0], b = marks[1], c = marks[2], d = marks[3];
    for (size_t at = 0; at < data.size; at += 64) {
        uint8_t flags[64] = {0};
        size_t count = data.size - at < 64 ? data.size - at : 64;
        for (size_t lane = 0; lane < count; lane++) {
            uint8_t byte = data.data[at + lane];
            flags[lane] = (byte == a) | (byte == b) | (byte == c) | (byte == d);
        }
        *bits++ = as_bits(flags);
    }
}

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

#define WITH_CRC

/* In assembly, because compilers differ on the target that their intrinsics need. */
INLINE uint64_t crc_of_word(uint64_t crc, uint64_t word) {
    __asm__("crc32q %1, %0" : "+r"(crc) : "r"(word));
    return crc;
}

INLINE uint32_t crc_of_byte(uint32_t crc, uint8_t byte) {
    __asm__("crc32b %1, %0" : "+r"(crc) : "q"(byte));
    return crc;
}

static bool has_crc(void) {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && c & bit_SSE4_2;
}

static bool has_avx2(void) {
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE)) return false;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    bool is_saved = (a & 6) == 6; /* the system must keep the wide registers for each thread */
    return is_saved && __get_cpuid_count(7, 0, &a, &b, &c, &d) && b & bit_AVX2;
}

__attribute__((target("avx2"))) static size_t wide_count(Span data, uint8_t byte) {
    return counted(data, byte);
}

__attribute__((target("avx2"))) static void wide_marks(Span data, const uint8_t marks[4],
                                                       uint64_t *bits) {
    __m256i a = _mm256_set1_epi8(marks[0]), b = _mm256_set1_epi8(marks[1]);
    __m256i c = _mm256_set1_epi8(marks[2]), d = _mm256_set1_epi8(marks[3]);
    size_t whole = data.size - data.size % 64;
    for (size_t at = 0; at < whole; at += 32) {
        __m256i bytes = _mm256_loadu_si256((const void *)(data.data + at));
        __m256i found = _mm256_cmpeq_epi8(bytes, a) | _mm256_cmpeq_epi8(bytes, b) |
                        _mm256_cmpeq_epi8(bytes, c) | _mm256_cmpeq_epi8(bytes, d);
        store32((uint8_t *)bits + at / 8, _mm256_movemask_epi8(found));
    }
    plain_marks(after(data, whole), marks, bits + whole / 64);
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

#define WITH_CRC

INLINE uint32_t crc_of_word(uint32_t crc, uint64_t word) {
    __asm__(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
    return crc;
}

INLINE uint32_t crc_of_byte(uint32_t crc, uint32_t byte) {
    __asm__(".arch_extension crc\ncrc32cb %w0, %w0, %w1" : "+r"(crc) : "r"(byte));
    return crc;
}

static bool has_crc(void) { return getauxval(AT_HWCAP) & 1 << 7; }
#endif

#ifdef WITH_CRC
INLINE uint32_t past_a_lane(uint32_t crc) {
    return lane_tables[0][crc & 0xFF] ^ lane_tables[1][crc >> 8 & 0xFF] ^
           lane_tables[2][crc >> 16 & 0xFF] ^ lane_tables[3][crc >> 24];
}

static uint32_t special_crc(Span data) {
    uint64_t crc = ~0u;
    /* The instruction takes three cycles, and one can start in each. */
    for (; data.size >= 3 * LANE; data = after(data, 3 * LANE)) {
        uint64_t second = 0, third = 0;
        for (int at = 0; at < LANE; at += 8) {
            crc = crc_of_word(crc, load64(data.data + at));
            second = crc_of_word(second, load64(data.data + LANE + at));
            third = crc_of_word(third, load64(data.data + 2 * LANE + at));
        }
        crc = past_a_lane(past_a_lane(crc) ^ second) ^ third;
    }
    for (; data.size >= 8; data = after(data, 8)) crc = crc_of_word(crc, load64(data.data));
    for (size_t at = 0; at < data.size; at++) crc = crc_of_byte(crc, data.data[at]);
    return ~crc;
}
#endif

void choose_instructions(bool may_be_special) {
    if (!byte_table[1]) fill_tables();
    crc32c = plain_crc;
    count_byte = plain_count;
    find_marks = plain_marks;
    if (!may_be_special) return;
#ifdef WITH_CRC
    if (has_crc()) crc32c = special_crc;
#endif
#ifdef __x86_64__
    if (has_avx2()) count_byte = wide_count, find_marks = wide_marks;
#endif
}

void use_processor(Job *job, const Argument *arguments) {
    choose_instructions(arguments[0].number);
    give_none(job);
}

void count_bytes(Job *job, const Argument *arguments) {
    give_number(job, count_byte(arguments[0].bytes, arguments[1].number));
}

/* Few places have both the first and the last byte of a word, and many are ruled out at once. */
void contains(Job *job, const Argument *arguments) {
    Span text = arguments[0].bytes, word = arguments[1].bytes;
    if (!word.size || word.size > text.size) return give_number(job, !word.size);
    uint8_t first = word.data[0], last = word.data[word.size - 1];
    const uint8_t *ends = text.data + word.size - 1;
    for (size_t at = 0, places = text.size - word.size + 1; at < places; at += 64) {
        uint8_t may_hold = places - at < 64;
        for (size_t lane = 0; places - at >= 64 && lane < 64; lane++)
            may_hold |= (text.data[at + lane] == first) & (ends[at + lane] == last);
        for (size_t place = at; may_hold && place < at + 64 && place < places; place++)
            if (text.data[place] == first && same((Span){text.data + place, word.size}, word))
                return give_number(job, true);
    }
    give_number(job, false);
}
