/*
 * process.h - the process manager: puts callers to sleep and wakes them.
 *
 * Everything in the core runs between tp_process_enter() and tp_process_leave(), one caller at a
 * time.  Others run only while a caller is in tp_process_sleep(), _wait(), _yield() or _block(),
 * so after any of those it must check again whatever it had read.  "May wait", in the other
 * headers, means that a function can call one of them.
 */
#ifndef TP_PROCESS_H
#define TP_PROCESS_H

#include "base/base.h"
#include "tp_host.h"

typedef struct tp_process tp_process;

/* host, which is copied, may be NULL for threads. */
tp_status tp_process_open(const tp_host *host, tp_process **process_out, tp_error *err);

/* Call from outside the monitor, after tp_process_join(). */
void tp_process_close(tp_process *process);

void tp_process_enter(tp_process *process);
void tp_process_leave(tp_process *process);

/* One sleeping caller.  sleep() may return early, so call it in a loop that checks a condition. */
void *tp_process_self(tp_process *process);
void tp_process_sleep(tp_process *process, uint64_t deadline_us);
void tp_process_wake(tp_process *process, void *caller);

/* Callers that wait for the same thing, in order of arrival.  wait() too may return early. */
typedef struct tp_waiters {
    tp_link list;
} tp_waiters;

void tp_waiters_init(tp_waiters *waiters);
void tp_process_wait(tp_process *process, tp_waiters *waiters, uint64_t deadline_us);
void tp_process_wake_first(tp_process *process, tp_waiters *waiters);
void tp_process_wake_all(tp_process *process, tp_waiters *waiters);

/* Exclusive use of something across waits.  Taking it may wait. */
typedef struct tp_turn {
    bool taken;
    void *heir; /* The waiter that it has been handed to. */
    tp_waiters waiters;
} tp_turn;

void tp_turn_init(tp_turn *turn);
void tp_turn_take(tp_process *process, tp_turn *turn);
void tp_turn_give(tp_process *process, tp_turn *turn);

void tp_process_yield(tp_process *process);

/* Count one step of long work in *steps, and yield now and then. */
static inline void
tp_process_pace(tp_process *process, unsigned *steps)
{
    if (++*steps % 256 == 0)
        tp_process_yield(process);
}

/* Run a blocking call outside the monitor.  It may touch only what no other caller will. */
void tp_process_block(tp_process *process, tp_blocking kind, void (*call)(void *), void *argument);

/* Start a background task inside the monitor; wait until all of them have returned. */
tp_status tp_process_spawn(tp_process *process, void (*task)(void *), void *argument,
                           tp_error *err);
void tp_process_join(tp_process *process);

/*
 * A background task that works whenever it is wanted, and after each idle period.  Zero it first.
 */
typedef struct tp_chore {
    tp_process *process;
    void (*work)(void *);
    void *argument;
    uint64_t period_us;
    bool running, wanted, ending;
    tp_waiters idle, enders;
} tp_chore;

tp_status tp_chore_start(tp_chore *chore, tp_process *process, void (*work)(void *), void *argument,
                         uint64_t period_us, tp_error *err);

/* Both do nothing to a chore that is not running.  Ending waits for the work in hand. */
void tp_chore_want(tp_chore *chore);
void tp_chore_end(tp_chore *chore);

/*
 * Stop for good, after a fault that leaves the disk's state unknown.  The first cause is kept and
 * reported; tp_process_stopped() gives it, or TP_OK.
 */
void tp_process_stop(tp_process *process, const tp_error *cause);
tp_status tp_process_stopped(const tp_process *process, tp_error *err);

/* Where all the managers of this process tell of events. */
tp_reporter *tp_process_reporter(tp_process *process);

#endif
