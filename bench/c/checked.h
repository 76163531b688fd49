/* checked.h - for benchmarks in which any error from libtp is fatal. */
#ifndef BENCH_CHECKED_H
#define BENCH_CHECKED_H

#include "bench/c/measure.h"
#include "tp.h"

static _Thread_local tp_error err;

static inline void
must(tp_status status)
{
    if (status != TP_OK)
        bench_die("%s %s", tp_status_name(status), err.message);
}

static inline tp_txn *
begin(tp_db *db)
{
    tp_txn *txn;
    must(tp_begin(db, NULL, &txn, &err));
    return txn;
}

#endif
