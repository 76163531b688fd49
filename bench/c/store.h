/*
 * store.h - a store that linked.c drives through TPC-B.  Each program links one.
 *
 * With options->durable a commit survives a power cut; otherwise its log has been handed to the
 * system.  Errors end the program.
 */
#ifndef BENCH_STORE_H
#define BENCH_STORE_H

#include "bench/c/measure.h"
#include "bench/c/tpcb.h"

/* One thread's handle. */
typedef struct store_session store_session;

const char *store_version(void);

/* Open the tables in options->target, making any that are missing. */
void store_open(const tpcb_options *options);

/* Checkpoint, so that the next opener has nothing to recover. */
void store_close(void);

store_session *store_attach(void);
void store_detach(store_session *session);

/* Add records, in one transaction.  The ids ascend from call to call. */
void store_load(store_session *session, tpcb_table table, uint32_t first_id, uint32_t count);

/* Run the transaction.  False if it lost a conflict and was rolled back. */
bool store_transact(store_session *session, const tpcb_choice *choice, int64_t *balance_out);

/* Its three reads alone.  Returns the account's balance. */
int64_t store_read(store_session *session, const tpcb_choice *choice);

/* Call tpcb_tally() for each of the table's records. */
void store_tally(store_session *session, tpcb_table table);

/* ---- What linked.c offers a store ---- */

/* amount is a balance, or history's delta. */
void tpcb_tally(tpcb_table table, int64_t branch, int64_t amount);

/* Return once a flush that began after this call has ended.  Waiting threads share one. */
void tpcb_share_flush(void (*flush)(store_session *), store_session *session);

/* For stores of plain bytes.  Both start alike, so history can be tallied as a record. */
typedef struct __attribute__((packed)) tpcb_record {
    int64_t amount;
    int64_t branch;
    char filler[TPCB_RECORD_BYTES - 16];
} tpcb_record;

typedef struct __attribute__((packed)) tpcb_history {
    int64_t amount;
    int64_t branch;
    int64_t account;
    int64_t teller;
    int64_t time;
    char filler[TPCB_HISTORY_BYTES - 40];
} tpcb_history;

tpcb_record tpcb_record_new(tpcb_table table, uint32_t id);
tpcb_history tpcb_history_new(const tpcb_choice *choice);
void tpcb_tally_bytes(tpcb_table table, const void *record);

#endif
