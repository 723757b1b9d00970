/* A quick hash of bytes. The sketches of texts that datasets keep depend on it, so it is fixed. */

#pragma once

#include "kernel.h"

/* SplitMix64's step, a one-to-one map of 64-bit words. */
INLINE uint64_t mix(uint64_t word) {
    word += 0x9E3779B97F4A7C15u;
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9u;
    word = (word ^ word >> 27) * 0x94D049BB133111EBu;
    return word ^ word >> 31;
}

INLINE uint64_t hash_span(Span bytes, uint64_t seed) {
    uint64_t hash = seed + bytes.size * 0xD6E8FEB86659FD93u, last = 0;
    size_t at = 0;
    for (; at + 8 < bytes.size; at += 8) hash = mix(hash ^ load64(bytes.data + at));
    if (bytes.size >= 8) last = load64(bytes.data + bytes.size - 8);
    else for (; at < bytes.size; at++) last = last << 8 | bytes.data[at];
    return mix(hash ^ last);
}
