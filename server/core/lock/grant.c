/*
 * grant.c - who holds what, who waits, and who goes next.
 *
 * A newcomer queues even behind a waiter that it is compatible with.  Otherwise a stream of
 * readers, each of which then upgrades and so goes first, could keep a table lock waiting for ever.
 */
#include "lock/pool.h"

#define BIT(mode) (1U << TP_LOCK_##mode)

const uint8_t tp_lock_conflicts[LOCK_MODES] = {
    [TP_LOCK_IS] = BIT(X),
    [TP_LOCK_IX] = BIT(S) | BIT(SIX) | BIT(X),
    [TP_LOCK_S] = BIT(IX) | BIT(SIX) | BIT(X),
    [TP_LOCK_SIX] = BIT(IX) | BIT(S) | BIT(SIX) | BIT(X),
    [TP_LOCK_X] = BIT(IS) | BIT(IX) | BIT(S) | BIT(SIX) | BIT(X),
};

/* Two writers of one key meet on its object, not here. */
const bool tp_lock_claim_conflicts[LOCK_CLAIMS][LOCK_CLAIMS] = {
    [CLAIM_KEY] = {[CLAIM_READ] = true, [CLAIM_UPDATE] = true},
    [CLAIM_READ] = {[CLAIM_KEY] = true, [CLAIM_UPDATE] = true},
    [CLAIM_UPDATE] = {[CLAIM_KEY] = true, [CLAIM_READ] = true, [CLAIM_UPDATE] = true},
};

tp_lock_mode
tp_lock_mode_join(tp_lock_mode a, tp_lock_mode b)
{
    assert(a < LOCK_MODES && b < LOCK_MODES);
    if (a == TP_LOCK_NONE || a == b)
        return b;

    /* No mode covers a higher one, so the first that has the conflicts of both is the weakest. */
    unsigned conflicts = tp_lock_conflicts[a] | tp_lock_conflicts[b];
    tp_lock_mode mode = a > b ? a : b;
    while (mode < TP_LOCK_X && (conflicts & ~(unsigned)tp_lock_conflicts[mode]) != 0)
        mode++;
    return mode;
}

/* ---- Holders ---- */

static uint64_t
sharer_hash(const lock_object *object, const tp_locker *locker)
{
    return tp_hash_mix(object->in_map.key ^ locker->id);
}

lock_request *
tp_lock_request_find(const lock_object *object, const tp_locker *locker)
{
    if (object->holder_count == 0)
        return NULL;
    lock_request *request = TP_CONTAINER(object->holders.next, lock_request, by_object);
    if (request->locker == locker)
        return request;

    uint64_t hash = sharer_hash(object, locker);
    for (tp_map_link *member = tp_map_find(&locker->locks->sharers, hash); member != NULL;
         member = tp_map_match(member->next, hash)) {
        request = TP_CONTAINER(member, lock_request, in_map);
        if (request->object == object && request->locker == locker)
            return request;
    }
    return NULL;
}

static inline void
add_holder(tp_locks *locks, lock_request *request)
{
    lock_object *object = request->object;
    request->shared = object->holder_count++ > 0;
    if (request->shared)
        tp_map_add(&locks->sharers, &request->in_map, sharer_hash(object, request->locker));
    tp_list_insert(&object->holders, &request->by_object);
    tp_list_insert(&request->locker->requests, &request->by_locker);
    request->locker->count++;
    locks->held_count++;
}

static inline void
remove_holder(tp_locks *locks, lock_request *request)
{
    request->object->holder_count--;
    if (request->shared)
        tp_map_remove(&locks->sharers, &request->in_map);
    tp_list_remove(&request->by_object);
    tp_list_remove(&request->by_locker);
    request->locker->count--;
    locks->held_count--;
    tp_spares_give(&locks->spare_requests, request);
}

void
tp_lock_request_first(lock_request *request, tp_lock_hold hold, tp_lock_mode mode)
{
    tp_locks *locks = request->locker->locks;
    lock_object *object = request->object;
    add_holder(locks, request);
    request->mode = request->holds[hold] = mode;
    object->held[mode]++;
    if (object->kind == TP_LOCK_KEY && mode == TP_LOCK_X)
        tp_list_insert(&locks->unindexed_keys, &object->unindexed);
}

void
tp_lock_request_raise(lock_request *request, tp_lock_hold hold, tp_lock_mode mode)
{
    tp_locks *locks = request->locker->locks;
    lock_object *object = request->object;
    tp_lock_mode before = request->mode;
    if (before == TP_LOCK_NONE) {
        tp_lock_request_first(request, hold, mode);
        return;
    }

    request->holds[hold] = mode;
    object->held[before]--;
    request->mode = tp_lock_mode_join(before, mode);
    object->held[request->mode]++;
    if (object->kind == TP_LOCK_KEY && request->mode == TP_LOCK_X && before != TP_LOCK_X)
        tp_list_insert(&locks->unindexed_keys, &object->unindexed);
}

static void
index_written_keys(tp_locks *locks)
{
    while (!tp_list_empty(&locks->unindexed_keys)) {
        lock_object *object = TP_CONTAINER(locks->unindexed_keys.next, lock_object, unindexed);
        tp_list_remove(&object->unindexed);
        object->node.keys = lock_key_interval(object);
        object->node.locker = TP_CONTAINER(object->holders.next, lock_request, by_object)->locker;
        object->node.serial = ++locks->serial;
        tp_intervals_insert(&locks->held[CLAIM_KEY], &object->node);
    }
}

static inline void
forget_written_key(tp_locks *locks, lock_object *object)
{
    if (tp_list_empty(&object->unindexed))
        tp_intervals_remove(&locks->held[CLAIM_KEY], &object->node);
    else
        tp_list_remove(&object->unindexed);
}

static void
add_span(tp_locker *locker, lock_span *span)
{
    tp_locks *locks = locker->locks;
    tp_intervals_insert(&locker->own_spans[span->claim], &span->own_node);
    tp_list_insert(&locker->spans, &span->by_locker);
    tp_list_insert(&locker->unindexed_spans, &span->unindexed);
    if (tp_list_empty(&locker->in_unindexed_lockers))
        tp_list_insert(&locks->unindexed_lockers, &locker->in_unindexed_lockers);
    locker->count++;
    locks->held_count++;
    locks->span_count++;
}

static void
index_spans(tp_locks *locks, const tp_locker *except)
{
    for (tp_link *at = locks->unindexed_lockers.next, *next; at != &locks->unindexed_lockers;
         at = next) {
        next = at->next;
        tp_locker *locker = TP_CONTAINER(at, tp_locker, in_unindexed_lockers);
        if (locker == except)
            continue;
        tp_list_remove(at);
        while (!tp_list_empty(&locker->unindexed_spans)) {
            lock_span *span = TP_CONTAINER(locker->unindexed_spans.next, lock_span, unindexed);
            tp_list_remove(&span->unindexed);
            tp_intervals_insert(&locks->held[span->claim], &span->node);
        }
    }
}

/* All but taking it out of its locker's own tree. */
static void
forget_span(tp_locker *locker, lock_span *span)
{
    tp_locks *locks = locker->locks;
    if (tp_list_empty(&span->unindexed))
        tp_intervals_remove(&locks->held[span->claim], &span->node);
    else
        tp_list_remove(&span->unindexed);
    tp_list_remove(&span->by_locker);
    locker->count--;
    locks->held_count--;
    locks->span_count--;
    tp_lock_span_free(locks, span);
}

void
tp_lock_span_release(lock_span *span)
{
    tp_locker *locker = span->node.locker;
    tp_intervals_remove(&locker->own_spans[span->claim], &span->own_node);
    forget_span(locker, span);
}

void
tp_lock_spans_release(tp_locker *locker)
{
    while (!tp_list_empty(&locker->spans))
        forget_span(locker, TP_CONTAINER(locker->spans.next, lock_span, by_locker));
    tp_list_remove(&locker->in_unindexed_lockers);
    locker->own_spans[CLAIM_READ] = locker->own_spans[CLAIM_UPDATE] = NULL;
}

/* ---- What stands in the way ---- */

bool
tp_lock_claims_each(tp_interval_node *const trees[LOCK_CLAIMS], lock_claim claim,
                    const tp_interval_query *query)
{
    tp_locks *locks = query->except->locks;
    if (trees == locks->held && tp_lock_claim_conflicts[claim][CLAIM_KEY])
        index_written_keys(locks);

    /* A sweep marks subtrees as exhausted, so nothing may be added once it has begun. */
    if (trees == locks->held)
        index_spans(locks, query->sweep == 0 ? query->except : NULL);

    for (lock_claim other = 0; other < LOCK_CLAIMS; other++) {
        if (tp_lock_claim_conflicts[claim][other] && !tp_intervals_each(trees[other], query))
            return false;
    }
    return true;
}

static bool
note_first(void *context, tp_locker *locker)
{
    *(tp_locker **)context = locker;
    return false;
}

/* The latest waiter is preferred, so that a long line for one span wakes one at a time. */
static tp_locker *
rival_claimant(const lock_ask *ask)
{
    if (ask->claim == CLAIM_NONE)
        return NULL;

    tp_locks *locks = lock_asker(ask)->locks;
    tp_locker *rival = NULL;
    tp_interval_query query = {.keys = &ask->node.keys,
                               .except = lock_asker(ask),
                               .before = ask->node.serial,
                               .visit = note_first,
                               .context = &rival};
    if (!ask->overtakes && !tp_lock_claims_each(locks->awaited, ask->claim, &query))
        return rival;
    query.before = UINT64_MAX;
    tp_lock_claims_each(locks->held, ask->claim, &query);
    return rival;
}

/* The waiter whose turn it is, if no upgrade comes before it. */
static lock_ask *
next_arrival(const lock_queue *queue)
{
    if (!tp_list_empty(&queue->upgrades))
        return NULL;
    lock_ask *next = NULL;
    for (tp_lock_mode mode = TP_LOCK_IS; mode < LOCK_MODES; mode++) {
        if (tp_list_empty(&queue->arrivals[mode]))
            continue;
        lock_ask *first = TP_CONTAINER(queue->arrivals[mode].next, lock_ask, in_queue);
        if (next == NULL || first->node.serial < next->node.serial)
            next = first;
    }
    return next;
}

static bool
object_admits(const lock_ask *ask)
{
    if (ask->request == NULL)
        return true;
    const lock_object *object = ask->request->object;
    if (!ask->upgrade && object->queue != NULL && next_arrival(object->queue) != ask)
        return false;
    return (lock_modes_counted(object->held, ask->request->mode) & tp_lock_conflicts[ask->mode]) ==
           0;
}

/* Whether nothing is in the way.  If only a claim is, the ask is left watching its locker. */
static bool
way_is_clear(lock_ask *ask)
{
    tp_list_remove(&ask->watching);
    if (!object_admits(ask))
        return false;
    tp_locker *rival = rival_claimant(ask);
    if (rival != NULL)
        tp_list_insert(&rival->watchers, &ask->watching);
    return rival == NULL;
}

/* ---- Waiters ---- */

static bool
join_queue(tp_locks *locks, lock_ask *ask)
{
    lock_object *object = ask->request->object;
    lock_queue *queue = object->queue;
    if (queue == NULL) {
        queue = tp_spares_take(&locks->spare_queues, sizeof *queue);
        if (queue == NULL)
            return false;
        *queue = (lock_queue){0};
        tp_list_init(&queue->upgrades);
        for (tp_lock_mode mode = 0; mode < LOCK_MODES; mode++)
            tp_list_init(&queue->arrivals[mode]);
        object->queue = queue;
    }
    tp_list_insert(ask->upgrade ? &queue->upgrades : &queue->arrivals[ask->mode], &ask->in_queue);
    queue->wanted[ask->mode]++;
    queue->count++;
    return true;
}

static void
end_wait(tp_locker *locker, tp_status result)
{
    tp_locks *locks = locker->locks;
    lock_ask *ask = &locker->ask;

    if (ask->request != NULL) {
        lock_queue *queue = ask->request->object->queue;
        tp_list_remove(&ask->in_queue);
        queue->wanted[ask->mode]--;
        queue->count--;
    }
    if (ask->claim != CLAIM_NONE)
        tp_intervals_remove(&locks->awaited[ask->claim], &ask->node);
    tp_list_remove(&ask->watching);
    tp_list_remove(&ask->in_waiters);
    locks->waiter_count--;
    locker->waiting = false;
    ask->result = result;
    if (ask->sleeper != NULL)
        tp_process_wake(locks->process, ask->sleeper);
}

static void
grant(lock_ask *ask)
{
    if (ask->request != NULL) {
        tp_lock_request_raise(ask->request, ask->hold, ask->hold_mode);
        return;
    }
    if (ask->extended != NULL)
        tp_lock_span_release(ask->extended);
    add_span(lock_asker(ask), ask->span);
}

/* Its watchers stay: what it was asking for was in their way, and now it holds that. */
static bool
serve(lock_ask *ask)
{
    if (!way_is_clear(ask))
        return false;
    end_wait(lock_asker(ask), TP_OK);
    grant(ask);
    return true;
}

static void
serve_upgrades(lock_queue *queue)
{
    for (tp_link *at = queue->upgrades.next, *next; at != &queue->upgrades; at = next) {
        next = at->next;
        serve(TP_CONTAINER(at, lock_ask, in_queue));
    }
}

/* May free the object. */
static void
serve_arrivals(tp_locks *locks, lock_object *object)
{
    while (object->queue != NULL) {
        lock_ask *next = next_arrival(object->queue);
        if (next == NULL || !serve(next))
            break;
    }
    tp_lock_object_settle(locks, object);
}

static void
reconsider(lock_ask *ask)
{
    if (serve(ask) && ask->request != NULL)
        serve_arrivals(lock_asker(ask)->locks, ask->request->object);
}

void
tp_lock_serve_watchers(tp_locker *locker)
{
    if (tp_list_empty(&locker->watchers))
        return;

    /* Take over the list, since some may come back to this locker. */
    tp_link watchers;
    tp_list_insert(&locker->watchers, &watchers);
    tp_list_remove(&locker->watchers);
    while (!tp_list_empty(&watchers))
        reconsider(TP_CONTAINER(watchers.next, lock_ask, watching));
}

void
tp_lock_request_lower(lock_request *request, tp_lock_mode to_end, tp_lock_mode by_hand)
{
    tp_locks *locks = request->locker->locks;
    lock_object *object = request->object;
    tp_lock_mode before = request->mode;
    tp_lock_mode after = tp_lock_mode_join(to_end, by_hand);

    if (object->kind == TP_LOCK_KEY && before == TP_LOCK_X && after != TP_LOCK_X)
        forget_written_key(locks, object);
    object->held[before]--;
    if (after == TP_LOCK_NONE) {
        remove_holder(locks, request);
    } else {
        request->holds[TP_HOLD_TO_END] = to_end;
        request->holds[TP_HOLD_BY_HAND] = by_hand;
        request->mode = after;
        object->held[after]++;
    }

    /* While two still hold the mode, it keeps back every upgrade that it did. */
    if (object->queue != NULL && object->held[before] <= 1)
        serve_upgrades(object->queue);
    serve_arrivals(locks, object);
}

void
tp_lock_requests_release(tp_locker *locker)
{
    tp_locks *locks = locker->locks;
    while (!tp_list_empty(&locker->requests)) {
        lock_request *request = TP_CONTAINER(locker->requests.prev, lock_request, by_locker);
        lock_object *object = request->object;
        if (object->holder_count > 1 || object->queue != NULL) {
            tp_lock_request_lower(request, TP_LOCK_NONE, TP_LOCK_NONE);
            continue;
        }
        if (object->kind == TP_LOCK_KEY && request->mode == TP_LOCK_X)
            forget_written_key(locks, object);
        remove_holder(locks, request);
        tp_lock_object_free(locks, object);
    }
}

/* Free what was made for an ask that will not be granted, and serve those behind it. */
static void
drop(tp_locks *locks, lock_ask *ask)
{
    if (ask->request == NULL) {
        tp_lock_span_free(locks, ask->span);
        return;
    }
    lock_object *object = ask->request->object;
    if (ask->request->mode == TP_LOCK_NONE)
        tp_spares_give(&locks->spare_requests, ask->request);
    serve_arrivals(locks, object);
}

bool
tp_lock_ask_submit(tp_locker *locker)
{
    tp_locks *locks = locker->locks;
    lock_ask *ask = &locker->ask;

    ask->node.locker = locker;
    ask->node.serial = ++locks->serial;
    ask->overtakes = false;
    ask->sleeper = NULL;
    ask->result = TP_OK;
    tp_list_init(&ask->watching);
    if (way_is_clear(ask)) {
        grant(ask);
        return true;
    }

    if (ask->request != NULL && !join_queue(locks, ask)) {
        tp_list_remove(&ask->watching);
        drop(locks, ask);
        return false;
    }
    if (ask->claim != CLAIM_NONE)
        tp_intervals_insert(&locks->awaited[ask->claim], &ask->node);
    tp_list_insert(&locks->waiters, &ask->in_waiters);
    locks->waiter_count++;
    locker->waiting = true;
    return true;
}

void
tp_lock_ask_refuse(tp_locker *locker, tp_status result)
{
    end_wait(locker, result);
    drop(locker->locks, &locker->ask);
    if (locker->ask.claim != CLAIM_NONE)
        tp_lock_serve_watchers(locker);
}

void
tp_lock_ask_overtake(tp_locker *locker)
{
    locker->ask.overtakes = true;
    reconsider(&locker->ask);
}
