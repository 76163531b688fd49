/*
 * chains.c - making and growing the lock manager's hash tables.
 */
#include "lock/chains.h"

#include "os/os.h"

#define FIRST_BUCKETS 256

bool
tp_chains_open(tp_chains *chains)
{
    *chains = (tp_chains){.mask = FIRST_BUCKETS - 1};
    chains->buckets = tp_os_alloc_zeroed(FIRST_BUCKETS * sizeof(tp_chained *));
    return chains->buckets != NULL;
}

void
tp_chains_close(tp_chains *chains)
{
    assert(chains->count == 0);
    tp_os_free(chains->buckets);
}

void
tp_chains_grow(tp_chains *chains)
{
    size_t mask = chains->mask * 2 + 1;
    tp_chained **buckets = tp_os_alloc_zeroed((mask + 1) * sizeof(tp_chained *));
    if (buckets == NULL)
        return;

    for (size_t i = 0; i <= chains->mask; i++) {
        while (chains->buckets[i] != NULL) {
            tp_chained *member = chains->buckets[i];
            chains->buckets[i] = member->next;
            member->next = buckets[member->hash & mask];
            buckets[member->hash & mask] = member;
        }
    }
    tp_os_free(chains->buckets);
    chains->buckets = buckets;
    chains->mask = mask;
}
