/*
 * lock_crowds.c - the lock manager under thousands of waiters and holders.
 *
 * Usage: lock_crowds COUNT.  Prints the CPU time per member, which should hardly grow with COUNT.
 * A caller that sleeps runs the next one on top of its own stack, so all wait with one thread.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "lock/lock.h"

#define STACK_BYTES_EACH 4096

typedef struct crowd {
    const char *name;
    void (*prepare)(void);
    tp_status (*ask)(tp_locker *member);
    tp_status answer; /* For all but the first member, which gets its lock. */
} crowd;

static tp_locks *locks;
static const crowd *current;
static size_t count, arrived, woken_count;
static tp_locker *blocker, **members;
static tp_locker ***woken; /* In order. */

static const tp_lock_object table = {TP_LOCK_TABLE, 1, {"t", 1}};
static const tp_lock_object key = {TP_LOCK_KEY, 1, {"k", 1}};
static const tp_span everything = {.endless = true};

static void
check(bool holds, const char *what)
{
    if (!holds) {
        (void)fprintf(stderr, "%s: %s\n", current->name, what);
        exit(EXIT_FAILURE);
    }
}

static tp_status
lock(tp_locker *locker, const tp_lock_object *object, tp_lock_mode mode)
{
    tp_lock_wait wait = {.timeout_ms = UINT64_MAX};
    return tp_locker_lock(locker, object, mode, TP_HOLD_TO_END, &wait, NULL);
}

static tp_status
lock_everything(tp_locker *locker, tp_lock_mode mode)
{
    tp_lock_wait wait = {.timeout_ms = UINT64_MAX};
    return tp_locker_lock_span(locker, 1, &everything, mode, &wait, NULL);
}

/* ---- The crowds ---- */

static void
all_hold(const tp_lock_object *object, tp_lock_mode mode)
{
    for (size_t i = 0; i < count; i++)
        check(lock(members[i], object, mode) == TP_OK, "a shared lock was refused");
}

static void
block_key(void)
{
    all_hold(&table, TP_LOCK_IX);
    check(lock(blocker, &key, TP_LOCK_X) == TP_OK, "a free lock was refused");
}

static void
block_table(void)
{
    all_hold(&table, TP_LOCK_IS);
    check(lock(blocker, &table, TP_LOCK_S) == TP_OK, "a shared lock was refused");
}

static void
share_key(void)
{
    all_hold(&key, TP_LOCK_S);
    check(lock(blocker, &key, TP_LOCK_S) == TP_OK, "a shared lock was refused");
}

/* With this many locks each, members cannot tell at a glance that nobody waits for them. */
static void
block_key_among_many(void)
{
    for (uint8_t i = 0; i < 70; i++)
        all_hold(&(tp_lock_object){TP_LOCK_NAME, 0, {&i, 1}}, TP_LOCK_S);
    block_key();
}

static tp_status
write_key(tp_locker *member)
{
    return lock(member, &key, TP_LOCK_X);
}

static tp_status
read_or_write_key(tp_locker *member)
{
    return lock(member, &key, arrived % 2 == 0 ? TP_LOCK_S : TP_LOCK_X);
}

static tp_status
write_in_table(tp_locker *member)
{
    return lock(member, &table, TP_LOCK_IX);
}

static tp_status
scan(tp_locker *member)
{
    return lock_everything(member, TP_LOCK_S);
}

static tp_status
scan_for_update(tp_locker *member)
{
    return lock_everything(member, TP_LOCK_U);
}

static const crowd crowds[] = {
    {"writers", block_key, write_key, TP_OK},
    {"readers-and-writers", block_key, read_or_write_key, TP_OK},
    {"searching-writers", block_key_among_many, read_or_write_key, TP_OK},
    {"intention-upgrades", block_table, write_in_table, TP_OK},
    {"deadlocked-upgrades", share_key, write_key, TP_DEADLOCK},
    {"scans", block_key, scan, TP_OK},
    {"searching-scans", block_key_among_many, scan, TP_OK},
    {"scans-for-update", block_key, scan_for_update, TP_OK},
};

/* ---- The host ---- */

static void
end(tp_locker **locker)
{
    tp_locker_close(*locker);
    *locker = NULL;
}

/* Each member asks in turn.  After the last, the blocker ends, then whoever is granted. */
static void
go_on(void)
{
    while (arrived < count) {
        size_t i = arrived++;
        tp_status answer = current->ask(members[i]);
        check(answer == (i == 0 ? TP_OK : current->answer), "a member got the wrong answer");
        if (answer != TP_OK)
            end(&members[i]);
    }
    if (blocker == NULL)
        return;
    end(&blocker);
    for (size_t i = 0; i < woken_count; i++) {
        check(woken[i] == &members[i], "members were served out of turn");
        tp_locker_release_space(members[i], 1);
    }
}

static void *
host_self(void *context)
{
    (void)context;
    return &members[arrived - 1];
}

static void
host_sleep(void *context, uint64_t deadline_us)
{
    (void)context;
    (void)deadline_us;
    check(blocker != NULL, "a member was never served");
    go_on();
}

static void
host_wake(void *context, void *caller)
{
    (void)context;
    check(woken_count < count, "a member was woken twice");
    woken[woken_count++] = caller;
}

static void *
run_crowds(void *argument)
{
    (void)argument;
    const tp_host host = {.self = host_self, .sleep = host_sleep, .wake = host_wake};
    for (current = crowds; current < crowds + TP_COUNT_OF(crowds); current++) {
        tp_process *process;
        check(tp_process_open(&host, &process, NULL) == TP_OK &&
                  tp_locks_open(process, &locks, NULL) == TP_OK &&
                  tp_locker_open(locks, 1, NULL, &blocker, NULL) == TP_OK,
              "could not start");
        clock_t start = clock();
        for (size_t i = 0; i < count; i++)
            check(tp_locker_open(locks, i + 2, NULL, &members[i], NULL) == TP_OK, "no locker");
        arrived = woken_count = 0;
        current->prepare();
        go_on();
        check(woken_count == (current->answer == TP_OK ? count : 1), "not all were served");
        for (size_t i = 0; i < count; i++)
            end(&members[i]);
        printf("%-20s %.2f us\n", current->name,
               1e6 * (double)(clock() - start) / CLOCKS_PER_SEC / (double)count);
        tp_locks_close(locks);
        tp_process_close(process);
    }
    return NULL;
}

int
main(int argc, char **argv)
{
    count = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
    if (count == 0) {
        (void)fprintf(stderr, "usage: %s COUNT\n", argv[0]);
        return 2;
    }
    current = crowds;
    members = calloc(count, sizeof *members);
    woken = calloc(count, sizeof *woken);
    pthread_attr_t attributes;
    pthread_t thread;
    check(members != NULL && woken != NULL && pthread_attr_init(&attributes) == 0 &&
              pthread_attr_setstacksize(&attributes, (count + 256) * STACK_BYTES_EACH) == 0 &&
              pthread_create(&thread, &attributes, run_crowds, NULL) == 0 &&
              pthread_join(thread, NULL) == 0,
          "could not start");
    free(members);
    free(woken);
    return 0;
}
