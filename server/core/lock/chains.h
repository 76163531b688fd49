/*
 * chains.h - a hash table, chained through its members, that grows when it can.
 */
#ifndef TP_LOCK_CHAINS_H
#define TP_LOCK_CHAINS_H

#include "base/base.h"

typedef struct tp_chained {
    struct tp_chained *next;
    uint64_t hash;
} tp_chained;

typedef struct tp_chains {
    tp_chained **buckets;
    size_t mask;
    size_t count;
} tp_chains;

/* False if there is no memory.  Closing is safe after that, and on all zeros. */
bool tp_chains_open(tp_chains *chains);
void tp_chains_close(tp_chains *chains);

/* Double the buckets.  Without memory the chains only get longer. */
void tp_chains_grow(tp_chains *chains);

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
    const uint8_t *data = bytes.data;
    uint64_t hash = seed + seed * 2 * bytes.size;
    uint64_t word = 0;
    if (bytes.size < sizeof word) {
        for (size_t i = 0; i < bytes.size; i++)
            word = word << 8 | data[i];
        return tp_hash_mix(hash ^ word);
    }

    /* The last word may overlap the one before. */
    for (size_t at = 0; at + sizeof word < bytes.size; at += sizeof word) {
        memcpy(&word, data + at, sizeof word);
        hash = tp_hash_mix(hash ^ word);
    }
    memcpy(&word, data + bytes.size - sizeof word, sizeof word);
    return tp_hash_mix(hash ^ word);
}

/* The chain that holds every member with this hash, among others. */
static inline tp_chained *
tp_chains_first(const tp_chains *chains, uint64_t hash)
{
    return chains->buckets[hash & chains->mask];
}

static inline void
tp_chains_insert(tp_chains *chains, tp_chained *member, uint64_t hash)
{
    if (chains->count++ > chains->mask)
        tp_chains_grow(chains);
    tp_chained **bucket = &chains->buckets[hash & chains->mask];
    member->hash = hash;
    member->next = *bucket;
    *bucket = member;
}

static inline void
tp_chains_remove(tp_chains *chains, tp_chained *member)
{
    tp_chained **at = &chains->buckets[member->hash & chains->mask];
    while (*at != member)
        at = &(*at)->next;
    *at = member->next;
    chains->count--;
}

#endif
