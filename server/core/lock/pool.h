/*
 * pool.h - the memory of objects, spans and the like, recycled up to a bound.
 *
 * Whatever makes something gives NULL when there is no memory.
 */
#ifndef TP_LOCK_POOL_H
#define TP_LOCK_POOL_H

#include "lock/state.h"
#include "os/os.h"

#define LOCK_SPARES_MAX 4096

struct lock_spare {
    struct lock_spare *next;
};

static inline void *
tp_lock_pool_take(lock_pool *pool, size_t size)
{
    struct lock_spare *spare = pool->first;
    if (spare == NULL)
        return tp_os_alloc(size);
    pool->first = spare->next;
    pool->count--;
    return spare;
}

static inline void
tp_lock_pool_give(lock_pool *pool, void *block)
{
    if (pool->count == LOCK_SPARES_MAX) {
        tp_os_free(block);
        return;
    }
    struct lock_spare *spare = block;
    spare->next = pool->first;
    pool->first = spare;
    pool->count++;
}

void tp_lock_pool_empty(lock_pool *pool);

static inline lock_object *
tp_lock_object_make(tp_locks *locks, const tp_lock_object *name, uint64_t hash)
{
    lock_object *object =
        name->name.size > LOCK_SHORT_NAME_BYTES
            ? tp_os_alloc(sizeof *object + name->name.size)
            : tp_lock_pool_take(&locks->spare_objects, sizeof *object + LOCK_SHORT_NAME_BYTES);
    if (object == NULL)
        return NULL;

    object->kind = name->kind;
    object->space = name->space;
    object->name_size = (uint32_t)name->name.size;
    object->holder_count = 0;
    memset(object->held, 0, sizeof object->held);
    tp_list_init(&object->holders);
    object->queue = NULL;
    tp_bytes_copy(object->name, name->name);
    tp_chains_insert(&locks->objects, &object->chained, hash);
    return object;
}

static inline void
tp_lock_object_free(tp_locks *locks, lock_object *object)
{
    tp_chains_remove(&locks->objects, &object->chained);
    if (object->name_size > LOCK_SHORT_NAME_BYTES)
        tp_os_free(object);
    else
        tp_lock_pool_give(&locks->spare_objects, object);
}

/* Free an object's queue if nobody waits, and the object if nobody holds it either. */
void tp_lock_object_settle(tp_locks *locks, lock_object *object);

lock_span *tp_lock_span_make(tp_locker *locker, const tp_interval *keys, lock_claim claim);
void tp_lock_span_free(tp_locks *locks, lock_span *span);

#endif
