/*
 * lock_alone.c - the lock manager with no log, pages or transactions, and no files at all.
 *
 * Two lockers take a fork each, then reach for the other's.
 */
#include <stdio.h>
#include <stdlib.h>

#include "lock/lock.h"

static tp_error err;

static void
must(tp_status rc)
{
    if (rc != TP_OK) {
        (void)fprintf(stderr, "lock_alone: %s\n", err.message);
        exit(1);
    }
}

static void
take(tp_locker *locker, const char *who, const char *fork)
{
    tp_lock_object object = {.kind = TP_LOCK_NAME, .name = tp_bytes_text(fork)};
    tp_lock_wait wait = {.timeout_ms = 60000};
    tp_status rc = tp_locker_lock(locker, &object, TP_LOCK_X, TP_HOLD_TO_END, &wait, NULL);
    printf("%s asks for %s: %s\n", who, fork, tp_status_name(rc));
}

static void
younger_goes_on(void *locker)
{
    take(locker, "younger", "left");
    tp_locker_close(locker);
}

int
main(void)
{
    tp_process *process;
    must(tp_process_open(NULL, &process, &err));
    tp_process_enter(process);

    tp_locks *locks;
    tp_locker *older;
    tp_locker *younger;
    must(tp_locks_open(process, &locks, &err));
    must(tp_locker_open(locks, 1, NULL, &older, &err));
    must(tp_locker_open(locks, 2, NULL, &younger, &err));
    take(older, "older", "left");
    take(younger, "younger", "right");
    must(tp_process_spawn(process, younger_goes_on, younger, &err));
    take(older, "older", "right");

    tp_process_join(process);
    tp_locker_close(older);
    tp_locks_close(locks);
    tp_process_leave(process);
    tp_process_close(process);
    return 0;
}
