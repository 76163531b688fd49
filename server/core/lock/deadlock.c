/*
 * deadlock.c - who waits for whom, and breaking the cycles.
 *
 * The graph is not stored: a sweep, breadth first from the new waiter, reads the edges off the
 * queues and trees, and so finds a shortest cycle.  It never walks a long queue.  A locker waits
 * for one thing at a time, so the first waiter for a mode leads wherever the later ones do.
 *
 * One claim waiting for another that is itself only waiting is a courtesy.  A cycle with such an
 * edge needs no victim: the later claim overtakes the earlier, which had to wait for it anyway.
 */
#include "lock/state.h"

/* Looking through more of a locker's locks than this would cost more than the sweep it saves. */
#define GLANCE_LOCKS_MAX 64

typedef struct edge_walk {
    uint64_t sweep; /* If not 0, edges may be left out that lead nowhere new to this sweep. */
    bool courtesy;  /* Of the edge being visited. */
    bool (*visit)(void *context, tp_locker *blocker);
    void *context;
} edge_walk;

/* ---- Edges ---- */

/* Only a holder that waits can be in a cycle, and those may be far fewer than the holders. */
static bool
each_waiting_holder(const lock_ask *ask, unsigned modes, const edge_walk *walk)
{
    const tp_link *waiters = &lock_asker(ask)->locks->waiters;
    for (const tp_link *at = waiters->next; at != waiters; at = at->next) {
        tp_locker *locker = lock_asker(TP_CONTAINER(at, lock_ask, in_waiters));
        const lock_request *held = tp_lock_request_find(ask->request->object, locker);
        if (held != NULL && held != ask->request && (modes >> held->mode & 1) != 0 &&
            !walk->visit(walk->context, locker))
            return false;
    }
    return true;
}

static bool
each_holder(const lock_ask *ask, const edge_walk *walk)
{
    const lock_object *object = ask->request->object;
    unsigned modes =
        lock_modes_counted(object->held, ask->request->mode) & tp_lock_conflicts[ask->mode];
    if (walk->sweep != 0) {
        modes &= ~object->queue->swept_modes;
        /* The sweep's start passes over its own hold, which is the one that others must find. */
        if (lock_asker(ask)->reached_from != NULL)
            object->queue->swept_modes |= modes;
    }
    if (modes == 0)
        return true;
    if (walk->sweep != 0 && lock_asker(ask)->locks->waiter_count < object->holder_count)
        return each_waiting_holder(ask, modes, walk);

    for (const tp_link *at = object->holders.next; at != &object->holders; at = at->next) {
        const lock_request *held = TP_CONTAINER(at, lock_request, by_object);
        if (held != ask->request && (modes >> held->mode & 1) != 0 &&
            !walk->visit(walk->context, held->locker))
            return false;
    }
    return true;
}

static bool
each_upgrade(lock_queue *queue, const edge_walk *walk)
{
    if (walk->sweep != 0) {
        if (queue->swept_upgrades)
            return true;
        queue->swept_upgrades = true;
    }
    for (const tp_link *at = queue->upgrades.next; at != &queue->upgrades; at = at->next) {
        if (!walk->visit(walk->context, lock_asker(TP_CONTAINER(at, lock_ask, in_queue))))
            return false;
    }
    return true;
}

static bool
each_earlier_arrival(const lock_ask *ask, const edge_walk *walk)
{
    const lock_queue *queue = ask->request->object->queue;
    for (tp_lock_mode mode = TP_LOCK_IS; mode < LOCK_MODES; mode++) {
        if (tp_list_empty(&queue->arrivals[mode]))
            continue;
        const lock_ask *first = TP_CONTAINER(queue->arrivals[mode].next, lock_ask, in_queue);
        if (first->node.serial < ask->node.serial && !walk->visit(walk->context, lock_asker(first)))
            return false;
    }
    return true;
}

static bool
stop(void *context, tp_locker *locker)
{
    (void)context;
    (void)locker;
    return false;
}

/* Whether another locker waits with a claim that conflicts with this one. */
static bool
claim_is_awaited(const tp_locker *locker, lock_claim claim, const tp_interval *keys)
{
    tp_interval_query query = {.keys = keys, .except = locker, .before = UINT64_MAX, .visit = stop};
    return !tp_lock_claims_each(locker->locks->awaited, claim, &query);
}

/* While a span waits over a key, its writers differ: some came before the span and some after. */
static bool
each_earlier_writer(const lock_ask *ask, const edge_walk *walk)
{
    const lock_object *object = ask->request->object;
    tp_interval key = lock_key_interval(object);
    if (walk->sweep == 0 || object->kind != TP_LOCK_KEY ||
        !claim_is_awaited(lock_asker(ask), CLAIM_KEY, &key))
        return true;

    lock_queue *queue = object->queue;
    while (queue->unswept_writer != &queue->arrivals[TP_LOCK_X]) {
        const lock_ask *writer = TP_CONTAINER(queue->unswept_writer, lock_ask, in_queue);
        if (writer->node.serial >= ask->node.serial)
            break;
        queue->unswept_writer = queue->unswept_writer->next;
        if (!walk->visit(walk->context, lock_asker(writer)))
            return false;
    }
    return true;
}

static bool
each_object_edge(const lock_ask *ask, const edge_walk *walk)
{
    lock_queue *queue = ask->request->object->queue;
    if (walk->sweep != 0 && queue->sweep != walk->sweep) {
        queue->sweep = walk->sweep;
        queue->swept_modes = 0;
        queue->swept_upgrades = false;
        queue->unswept_writer = queue->arrivals[TP_LOCK_X].next;
    }
    if (!each_holder(ask, walk))
        return false;
    return ask->upgrade || (each_upgrade(queue, walk) && each_earlier_arrival(ask, walk) &&
                            each_earlier_writer(ask, walk));
}

static bool
each_edge(tp_locker *waiter, edge_walk *walk)
{
    const lock_ask *ask = &waiter->ask;
    walk->courtesy = false;
    if (ask->request != NULL && !each_object_edge(ask, walk))
        return false;
    if (ask->claim == CLAIM_NONE)
        return true;

    tp_interval_query query = {.keys = &ask->node.keys,
                               .except = waiter,
                               .before = UINT64_MAX,
                               .sweep = walk->sweep,
                               .visit = walk->visit,
                               .context = walk->context};
    if (!tp_lock_claims_each(waiter->locks->held, ask->claim, &query))
        return false;
    walk->courtesy = true;
    query.before = ask->node.serial;
    return ask->overtakes || tp_lock_claims_each(waiter->locks->awaited, ask->claim, &query);
}

void
tp_lock_blockers_each(tp_locker *waiter, bool (*visit)(void *context, tp_locker *blocker),
                      void *context)
{
    edge_walk walk = {.visit = visit, .context = context};
    each_edge(waiter, &walk);
}

/* ---- The search ---- */

static bool
request_is_awaited(const lock_request *request)
{
    const lock_object *object = request->object;
    const lock_ask *own = &request->locker->ask;
    if (object->queue != NULL) {
        tp_lock_mode own_mode = own->request == request ? own->mode : TP_LOCK_NONE;
        if ((lock_modes_counted(object->queue->wanted, own_mode) &
             tp_lock_conflicts[request->mode]) != 0)
            return true;
    }
    tp_interval key = lock_key_interval(object);
    return object->kind == TP_LOCK_KEY && request->mode == TP_LOCK_X &&
           claim_is_awaited(request->locker, CLAIM_KEY, &key);
}

/* False only if nobody waits for the newest waiter, which is usual and rules out a cycle. */
static bool
may_be_awaited(const tp_locker *waiter)
{
    if (waiter->count > GLANCE_LOCKS_MAX)
        return true;
    if (waiter->ask.request != NULL && waiter->ask.upgrade) {
        const lock_queue *queue = waiter->ask.request->object->queue;
        for (tp_lock_mode mode = TP_LOCK_IS; mode < LOCK_MODES; mode++) {
            if (!tp_list_empty(&queue->arrivals[mode]))
                return true;
        }
    }
    for (const tp_link *at = waiter->requests.next; at != &waiter->requests; at = at->next) {
        if (request_is_awaited(TP_CONTAINER(at, lock_request, by_locker)))
            return true;
    }
    for (const tp_link *at = waiter->spans.next; at != &waiter->spans; at = at->next) {
        const lock_span *span = TP_CONTAINER(at, lock_span, by_locker);
        if (claim_is_awaited(waiter, span->claim, &span->node.keys))
            return true;
    }
    return false;
}

typedef struct cycle_search {
    edge_walk walk;
    tp_locker *start, *current, *last;
} cycle_search;

static bool
reach(void *context, tp_locker *blocker)
{
    cycle_search *search = context;
    if (blocker != search->start && (!blocker->waiting || blocker->sweep == search->walk.sweep))
        return true;

    blocker->reached_from = search->current;
    blocker->reached_by_courtesy = search->walk.courtesy;
    if (blocker == search->start)
        return false;
    blocker->sweep = search->walk.sweep;
    blocker->next_reached = NULL;
    search->last->next_reached = blocker;
    search->last = blocker;
    return true;
}

/* If there is one, reached_from leads backwards round it. */
static bool
find_cycle(tp_locker *start)
{
    cycle_search search = {{++start->locks->sweep, false, reach, &search}, start, start, start};
    start->reached_from = start->next_reached = NULL;
    for (; search.current != NULL; search.current = search.current->next_reached) {
        if (!each_edge(search.current, &search.walk))
            return true;
    }
    return false;
}

static void
sacrifice(tp_locker *victim, const tp_locker *rival)
{
    char text[LOCK_WAIT_TEXT_BYTES];
    tp_report(tp_process_reporter(victim->locks->process), TP_LEVEL_INFO,
              "deadlock between transactions %" PRIu64 " and %" PRIu64
              ": aborting the first, which waited for %s",
              victim->id, rival->id, tp_lock_describe_wait(victim, text));
    victim->locks->deadlocks++;
    victim->ask.rival = rival->id;
    tp_lock_ask_refuse(victim, TP_DEADLOCK);
}

void
tp_lock_break_cycles(tp_locker *waiter, bool staying)
{
    while (waiter->waiting && may_be_awaited(waiter) && find_cycle(waiter)) {
        tp_locker *courteous = NULL; /* The nearest to the new waiter. */
        tp_locker *rival = waiter;   /* The one that the youngest waits for. */
        tp_locker *member = waiter;
        do {
            if (member->reached_by_courtesy)
                courteous = member->reached_from;
            if (member->reached_from->id > rival->reached_from->id)
                rival = member;
            member = member->reached_from;
        } while (member != waiter);

        if (courteous != NULL)
            tp_lock_ask_overtake(courteous);
        else if (staying)
            sacrifice(rival->reached_from, rival);
        else
            return;
    }
}
