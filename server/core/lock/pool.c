/*
 * pool.c - the memory of objects, spans and the like, recycled up to a bound.
 */
#include "lock/state.h"
#include "os/os.h"

#define SPARES_MAX 4096
#define SHORT_BOUNDS_BYTES ((size_t)2 * LOCK_SHORT_NAME_BYTES)

struct lock_spare {
    struct lock_spare *next;
};

void *
tp_lock_pool_take(lock_pool *pool, size_t size)
{
    struct lock_spare *spare = pool->first;
    if (spare == NULL)
        return tp_os_alloc(size);
    pool->first = spare->next;
    pool->count--;
    return spare;
}

void
tp_lock_pool_give(lock_pool *pool, void *block)
{
    if (pool->count == SPARES_MAX) {
        tp_os_free(block);
        return;
    }
    struct lock_spare *spare = block;
    spare->next = pool->first;
    pool->first = spare;
    pool->count++;
}

void
tp_lock_pool_empty(lock_pool *pool)
{
    while (pool->first != NULL)
        tp_os_free(tp_lock_pool_take(pool, 0));
}

lock_object *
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

void
tp_lock_object_settle(tp_locks *locks, lock_object *object)
{
    if (object->queue != NULL) {
        if (object->queue->count > 0)
            return;
        tp_lock_pool_give(&locks->spare_queues, object->queue);
        object->queue = NULL;
    }
    if (object->holder_count > 0)
        return;

    tp_chains_remove(&locks->objects, &object->chained);
    if (object->name_size > LOCK_SHORT_NAME_BYTES)
        tp_os_free(object);
    else
        tp_lock_pool_give(&locks->spare_objects, object);
}

lock_span *
tp_lock_span_make(tp_locker *locker, const tp_interval *keys, lock_claim claim)
{
    size_t size = keys->low.size + keys->high.size;
    lock_span *span =
        size > SHORT_BOUNDS_BYTES
            ? tp_os_alloc(sizeof *span + size)
            : tp_lock_pool_take(&locker->locks->spare_spans, sizeof *span + SHORT_BOUNDS_BYTES);
    if (span == NULL)
        return NULL;

    uint8_t *high = tp_bytes_copy(span->bounds, keys->low);
    tp_bytes_copy(high, keys->high);
    span->bounds_size = size;
    span->claim = claim;
    span->node.keys = *keys;
    span->node.keys.low.data = span->bounds;
    span->node.keys.high.data = high;
    span->own_node.keys = span->node.keys;
    span->node.locker = span->own_node.locker = locker;
    span->node.serial = span->own_node.serial = ++locker->locks->serial;
    return span;
}

void
tp_lock_span_free(tp_locks *locks, lock_span *span)
{
    if (span->bounds_size > SHORT_BOUNDS_BYTES)
        tp_os_free(span);
    else
        tp_lock_pool_give(&locks->spare_spans, span);
}
