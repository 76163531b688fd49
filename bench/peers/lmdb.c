/*
 * lmdb.c - LMDB, with integer keys and a read transaction that is reused.
 *
 * It has no log, so durable commits cannot share a flush.  The variant "writemap" is faster when
 * not synced, but lmdb.h then gives up atomicity after a power cut, which the others keep.
 */
#include "bench/c/store.h"

#include <lmdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct store_session {
    MDB_txn *reader;
};

static MDB_env *env;
static MDB_dbi tables[TPCB_TABLES];
static unsigned history_count; /* Guarded by LMDB's writer lock. */

static void
must(int error)
{
    if (error)
        bench_die("%s", mdb_strerror(error));
}

static MDB_txn *
begin(unsigned flags)
{
    MDB_txn *txn;
    must(mdb_txn_begin(env, NULL, flags, &txn));
    return txn;
}

const char *
store_version(void)
{
    static char text[64];
    snprintf(text, sizeof text, "LMDB %d.%d.%d", MDB_VERSION_MAJOR, MDB_VERSION_MINOR,
             MDB_VERSION_PATCH);
    return text;
}

void
store_open(const tpcb_options *options)
{
    unsigned mapping = strcmp(options->variant, "writemap") == 0 ? MDB_WRITEMAP : 0;
    must(mdb_env_create(&env));
    must(mdb_env_set_maxdbs(env, TPCB_TABLES));
    must(mdb_env_set_maxreaders(env, options->clients + 1));
    must(mdb_env_set_mapsize(env, ((size_t)options->accounts / 1000000 + 8) << 28));
    must(mdb_env_open(env, options->target,
                      MDB_NOTLS | (options->durable ? 0 : MDB_NOSYNC) | mapping, 0600));

    MDB_txn *txn = begin(0);
    for (tpcb_table table = 0; table < TPCB_TABLES; table++)
        must(mdb_dbi_open(txn, tpcb_table_names[table], MDB_CREATE | MDB_INTEGERKEY,
                          &tables[table]));
    MDB_stat stat;
    must(mdb_stat(txn, tables[TPCB_HISTORY], &stat));
    history_count = stat.ms_entries;
    must(mdb_txn_commit(txn));
}

void
store_close(void)
{
    must(mdb_env_sync(env, 1));
    mdb_env_close(env);
}

store_session *
store_attach(void)
{
    store_session *session = bench_alloc(1, sizeof *session);
    session->reader = begin(MDB_RDONLY);
    mdb_txn_reset(session->reader);
    return session;
}

void
store_detach(store_session *session)
{
    mdb_txn_abort(session->reader);
    free(session);
}

static void
append(MDB_txn *txn, tpcb_table table, unsigned id, void *record, size_t size)
{
    must(mdb_put(txn, tables[table], &(MDB_val){sizeof id, &id}, &(MDB_val){size, record},
                 MDB_APPEND));
}

void
store_load(store_session *session, tpcb_table table, uint32_t first_id, uint32_t count)
{
    (void)session;
    MDB_txn *txn = begin(0);
    for (uint32_t id = first_id; id < first_id + count; id++) {
        tpcb_record record = tpcb_record_new(table, id);
        append(txn, table, id, &record, sizeof record);
    }
    must(mdb_txn_commit(txn));
}

bool
store_transact(store_session *session, const tpcb_choice *choice, int64_t *balance_out)
{
    (void)session;
    MDB_txn *txn = begin(0);
    tpcb_record records[TPCB_HISTORY];
    for (tpcb_table table = 0; table < TPCB_HISTORY; table++) {
        unsigned id = choice->ids[table];
        MDB_val key = {sizeof id, &id};
        MDB_val value;
        MDB_cursor *cursor; /* The commit closes it. */
        must(mdb_cursor_open(txn, tables[table], &cursor));
        must(mdb_cursor_get(cursor, &key, &value, MDB_SET));
        memcpy(&records[table], value.mv_data, sizeof records[table]);
        records[table].amount += choice->delta;
        value.mv_data = &records[table];
        must(mdb_cursor_put(cursor, &key, &value, MDB_CURRENT));
    }
    tpcb_history history = tpcb_history_new(choice);
    append(txn, TPCB_HISTORY, ++history_count, &history, sizeof history);
    must(mdb_txn_commit(txn));
    *balance_out = records[TPCB_ACCOUNTS].amount;
    return true;
}

int64_t
store_read(store_session *session, const tpcb_choice *choice)
{
    int64_t balances[TPCB_HISTORY];
    must(mdb_txn_renew(session->reader));
    for (tpcb_table table = 0; table < TPCB_HISTORY; table++) {
        unsigned id = choice->ids[table];
        MDB_val value;
        must(mdb_get(session->reader, tables[table], &(MDB_val){sizeof id, &id}, &value));
        balances[table] = ((const tpcb_record *)value.mv_data)->amount;
    }
    mdb_txn_reset(session->reader);
    return balances[TPCB_ACCOUNTS];
}

void
store_tally(store_session *session, tpcb_table table)
{
    MDB_cursor *cursor;
    MDB_val key;
    MDB_val value;
    must(mdb_txn_renew(session->reader));
    must(mdb_cursor_open(session->reader, tables[table], &cursor));
    int error;
    while ((error = mdb_cursor_get(cursor, &key, &value, MDB_NEXT)) == 0)
        tpcb_tally_bytes(table, value.mv_data);
    must(error == MDB_NOTFOUND ? 0 : error);
    mdb_cursor_close(cursor);
    mdb_txn_reset(session->reader);
}
