/*
 * core.h - shorthand for the drivers of tp.h.  Every helper ends the program if its call fails.
 */
#ifndef TESTS_C_CORE_H
#define TESTS_C_CORE_H

#include "check.h"
#include "tp.h"

static _Thread_local tp_error err;

static inline void
expect_at(tp_status wanted, tp_status got, const char *text, const char *file, int line)
{
    if (got == wanted && (got == TP_OK || (err.code == got && err.message[0] != '\0')))
        return;
    (void)fprintf(stderr, "%s:%d: %s\n  wanted %s, got %s; the last error was %s %s\n", file, line,
                  text, tp_status_name(wanted), tp_status_name(got), tp_status_name(err.code),
                  err.message);
    _exit(1);
}

/* The call, which is given &err, returns this status and describes a failure. */
#define EXPECT(status, call) expect_at((status), (call), #call, __FILE__, __LINE__)
#define OK(call) EXPECT(TP_OK, call)

static inline tp_options
small_options(void)
{
    tp_options options = tp_options_default();
    options.cache_bytes = TP_CACHE_BYTES_MIN;
    options.log_segment_bytes = 256 << 10;
    options.sync = TP_SYNC_WRITE;
    options.lock_timeout_ms = 30000;
    return options;
}

static inline tp_db *
open_with(const char *dir, tp_options options)
{
    tp_db *db = NULL;
    OK(tp_open(dir, &options, &db, &err));
    return db;
}

static inline tp_txn *
begin_with(tp_db *db, tp_txn_options options)
{
    tp_txn *txn = NULL;
    OK(tp_begin(db, &options, &txn, &err));
    return txn;
}

static inline tp_txn *
begin(tp_db *db)
{
    return begin_with(db, (tp_txn_options){0});
}

static inline tp_bytes
bytes(const char *text)
{
    return (tp_bytes){text, strlen(text)};
}

static inline bool
same(tp_bytes got, const char *text)
{
    return got.size == strlen(text) && (got.size == 0 || memcmp(got.data, text, got.size) == 0);
}

static inline tp_stats
stats(tp_db *db)
{
    tp_stats now;
    tp_stats_read(db, &now);
    return now;
}

static inline void
create(tp_db *db, const char *table, tp_schema schema)
{
    tp_txn *txn = begin(db);
    OK(tp_create(txn, table, &schema, true, &err));
    OK(tp_commit(txn, &err));
}

/* Most cases need one table, "n", from integers to integers. */
static inline tp_db *
open_numbers(const char *dir, tp_options options)
{
    tp_db *db = open_with(dir, options);
    create(db, "n", (tp_schema){.key = TP_INT, .value = TP_INT});
    return db;
}

static inline void
put_number(tp_txn *txn, int64_t key, int64_t value)
{
    OK(tp_put(txn, "n", tp_value_int(key), tp_value_int(value), &err));
}

static inline void
commit_number(tp_db *db, int64_t key, int64_t value)
{
    tp_txn *txn = begin(db);
    put_number(txn, key, value);
    OK(tp_commit(txn, &err));
}

#define MISSING INT64_MIN

static inline int64_t
get_number(tp_txn *txn, int64_t key)
{
    tp_value value = {0};
    tp_status rc = tp_get(txn, "n", tp_value_int(key), 0, &value, &err);
    if (rc == TP_NOTFOUND)
        return MISSING;
    OK(rc);
    CHECK(value.type == TP_INT);
    return value.as.integer;
}

static inline int64_t
committed_number(tp_db *db, int64_t key)
{
    tp_txn *txn = begin(db);
    int64_t value = get_number(txn, key);
    OK(tp_commit(txn, &err));
    return value;
}

/* Check a table's structure, and count its records. */
static inline uint64_t
verified_records(tp_db *db, const char *table)
{
    tp_txn *txn = begin(db);
    tp_verify_totals totals = {0};
    OK(tp_verify(txn, table, &totals, &err));
    OK(tp_commit(txn, &err));
    return totals.records;
}

#endif
