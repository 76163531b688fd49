/*
 * hash.h - hashing for tables in memory.  Nothing stored depends on it.
 */
#ifndef TP_HASH_H
#define TP_HASH_H

#include "base/codec.h"

/* Two rounds, so that no difference between inputs passes through whatever the seed is. */
static inline uint64_t
tp_hash_mix(uint64_t bits)
{
    bits *= UINT64_C(0x9e3779b97f4a7c15);
    bits ^= bits >> 32;
    bits *= UINT64_C(0xd6e8feb86659fd93);
    return bits ^ (bits >> 29);
}

static inline uint64_t
tp_hash_bytes(uint64_t seed, tp_bytes bytes)
{
    uint64_t hash = seed + seed * 2 * bytes.size;
    for (; bytes.size > sizeof hash; bytes = tp_bytes_after(bytes, sizeof hash))
        hash = tp_hash_mix(hash ^ tp_load64(bytes.data));
    return tp_hash_mix(hash ^ tp_bytes_packed(bytes));
}

#endif
