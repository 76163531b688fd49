/*
 * sync_modes.c - what a commit waits for in each sync mode.
 */
#include "core.h"

enum {
    COMMITS = 100
};

static tp_db *
open_in_mode(const char *dir, tp_sync sync)
{
    tp_options options = small_options();
    options.sync = sync;
    return open_numbers(dir, options);
}

/* Commit i sets the keys i and -i.  Returns the counters from before the first. */
static tp_stats
commit_pairs(tp_db *db)
{
    tp_stats before = stats(db);
    for (int i = 1; i <= COMMITS; i++) {
        tp_txn *txn = begin(db);
        put_number(txn, i, i);
        put_number(txn, -i, i);
        OK(tp_commit(txn, &err));
    }
    return before;
}

/* How many commits recovery finds.  They must be the first ones, each whole. */
static int
recovered_pairs(const char *dir)
{
    tp_db *db = open_in_mode(dir, TP_SYNC_WRITE);
    int count = 0;
    while (committed_number(db, count + 1) != MISSING) {
        count++;
        CHECK(committed_number(db, -count) == count);
    }
    CHECK(verified_records(db, "n") == 2 * (uint64_t)count);
    OK(tp_close(db, &err));
    return count;
}

static void
work_in_full(const char *dir)
{
    tp_db *db = open_in_mode(dir, TP_SYNC_FULL);
    tp_stats before = commit_pairs(db);
    tp_stats after = stats(db);
    CHECK(after.log_flushes - before.log_flushes >= COMMITS);
    CHECK(after.durable_lsn == after.end_lsn);

    CHECK(committed_number(db, 1) == 1);
    CHECK(stats(db).log_flushes == after.log_flushes && stats(db).end_lsn == after.end_lsn);
}

static void
full_flushes_for_each_lone_writer_and_for_no_reader(const char *dir)
{
    run_and_crash(work_in_full, dir);
    CHECK(recovered_pairs(dir) == COMMITS);
}

static void
work_in_write(const char *dir)
{
    tp_db *db = open_in_mode(dir, TP_SYNC_WRITE);
    tp_stats before = commit_pairs(db);
    CHECK(stats(db).log_flushes - before.log_flushes < COMMITS / 4);
}

static void
write_survives_the_process_without_flushing(const char *dir)
{
    run_and_crash(work_in_write, dir);
    CHECK(recovered_pairs(dir) == COMMITS);
}

static void
work_in_off(const char *dir)
{
    tp_db *db = open_in_mode(dir, TP_SYNC_OFF);
    tp_stats before = commit_pairs(db);
    CHECK(stats(db).log_writes - before.log_writes < COMMITS / 4);
}

static void
off_may_lose_the_last_commits_but_stays_atomic(const char *dir)
{
    run_and_crash(work_in_off, dir);
    CHECK(recovered_pairs(dir) <= COMMITS);
}

static void
work_in_off_then_idle(const char *dir)
{
    tp_db *db = open_in_mode(dir, TP_SYNC_OFF);
    commit_pairs(db);
    tp_lsn end = stats(db).end_lsn;
    WAIT_UNTIL(stats(db).durable_lsn >= end);
}

static void
off_catches_up_by_itself(const char *dir)
{
    run_and_crash(work_in_off_then_idle, dir);
    CHECK(recovered_pairs(dir) == COMMITS);
}

static void
prepare_in_off(const char *dir)
{
    tp_db *db = open_in_mode(dir, TP_SYNC_OFF);
    tp_txn *txn = begin(db);
    put_number(txn, 1, 1);
    tp_lsn written = stats(db).end_lsn;
    OK(tp_prepare(txn, "g", &err));
    CHECK(stats(db).durable_lsn > written);
}

static void
resolve_in_off(const char *dir)
{
    tp_db *db = open_in_mode(dir, TP_SYNC_OFF);
    CHECK(stats(db).prepared == 1);
    OK(tp_resolve(db, "g", true, &err));
}

/* A coordinator forgets its decision once told that it was carried out. */
static void
both_phases_are_durable_in_every_mode(const char *dir)
{
    run_and_crash(prepare_in_off, dir);
    run_and_crash(resolve_in_off, dir);
    tp_db *db = open_in_mode(dir, TP_SYNC_OFF);
    CHECK(stats(db).prepared == 0 && committed_number(db, 1) == 1);
    OK(tp_close(db, &err));
}

int
main(int argc, char **argv)
{
    static const test_case cases[] = {
        CASE(full_flushes_for_each_lone_writer_and_for_no_reader),
        CASE(write_survives_the_process_without_flushing),
        CASE(off_may_lose_the_last_commits_but_stays_atomic),
        CASE(off_catches_up_by_itself),
        CASE(both_phases_are_durable_in_every_mode),
    };
    return run_case(cases, COUNT_OF(cases), argc, argv);
}
