/*
 * bdb.c - Berkeley DB.
 *
 * It locks pages, so the hot tables get its smallest, and history is a queue, which locks records.
 * A durable commit releases its locks unsynced and then shares a flush of a zero-filled log.
 */
#include "bench/c/store.h"

#include <arpa/inet.h>
#include <db.h>
#include <stdio.h>

static DB_ENV *env;
static DB *tables[TPCB_TABLES];
static bool is_durable;

static void
must(int error)
{
    if (error)
        bench_die("%s", db_strerror(error));
}

static DBT
span(void *data, size_t size)
{
    return (DBT){.data = data, .size = size, .ulen = size, .flags = DB_DBT_USERMEM};
}

const char *
store_version(void)
{
    static char text[64];
    snprintf(text, sizeof text, "Berkeley DB %d.%d.%d", DB_VERSION_MAJOR, DB_VERSION_MINOR,
             DB_VERSION_PATCH);
    return text;
}

void
store_open(const tpcb_options *options)
{
    static const uint32_t page_bytes[TPCB_TABLES] = {4096, 512, 512, 4096};
    uint32_t threads = options->clients > 1 ? DB_THREAD : 0;
    is_durable = options->durable;

    must(db_env_create(&env, 0));
    must(env->set_cachesize(env, options->cache_bytes >> 30, options->cache_bytes % (1 << 30), 1));
    must(env->set_lg_bsize(env, 1 << 20));
    must(env->set_lg_max(env, 16 << 20));
    must(env->set_lk_detect(env, DB_LOCK_YOUNGEST));
    must(env->set_flags(env, is_durable ? DB_TXN_NOSYNC : DB_TXN_WRITE_NOSYNC, 1));
    must(env->log_set_config(env, DB_LOG_AUTO_REMOVE | (is_durable ? DB_LOG_ZERO : 0), 1));
    must(env->open(env, options->target,
                   DB_CREATE | DB_PRIVATE | DB_INIT_LOCK | DB_INIT_LOG | DB_INIT_MPOOL |
                       DB_INIT_TXN | threads,
                   0600));
    for (tpcb_table table = 0; table < TPCB_TABLES; table++) {
        must(db_create(&tables[table], env, 0));
        DB *db = tables[table];
        must(db->set_pagesize(db, page_bytes[table]));
        if (table == TPCB_HISTORY)
            must(db->set_re_len(db, TPCB_HISTORY_BYTES));
        must(db->open(db, NULL, tpcb_table_names[table], NULL,
                      table == TPCB_HISTORY ? DB_QUEUE : DB_BTREE,
                      DB_CREATE | DB_AUTO_COMMIT | threads, 0600));
    }
}

void
store_close(void)
{
    must(env->txn_checkpoint(env, 0, 0, DB_FORCE));
    for (tpcb_table table = 0; table < TPCB_TABLES; table++)
        must(tables[table]->close(tables[table], 0));
    must(env->close(env, 0));
}

/* Threads share the handles. */
store_session *
store_attach(void)
{
    return NULL;
}

void
store_detach(store_session *session)
{
    (void)session;
}

static DB_TXN *
begin(void)
{
    DB_TXN *txn;
    must(env->txn_begin(env, NULL, &txn, 0));
    return txn;
}

void
store_load(store_session *session, tpcb_table table, uint32_t first_id, uint32_t count)
{
    (void)session;
    DB_TXN *txn = begin();
    for (uint32_t id = first_id; id < first_id + count; id++) {
        uint32_t ordered = htonl(id);
        tpcb_record record = tpcb_record_new(table, id);
        DBT key = span(&ordered, sizeof ordered);
        DBT value = span(&record, sizeof record);
        must(tables[table]->put(tables[table], txn, &key, &value, 0));
    }
    must(txn->commit(txn, 0));
}

/* One descent serves both the read and the write. */
static int
add(DB_TXN *txn, tpcb_table table, const tpcb_choice *choice, tpcb_record *record)
{
    uint32_t ordered = htonl(choice->ids[table]);
    DBT key = span(&ordered, sizeof ordered);
    DBT value = span(record, sizeof *record);
    DBC *cursor;
    must(tables[table]->cursor(tables[table], txn, &cursor, 0));
    int error = cursor->get(cursor, &key, &value, DB_SET | DB_RMW);
    if (!error) {
        record->amount += choice->delta;
        error = cursor->put(cursor, &key, &value, DB_CURRENT);
    }
    must(cursor->close(cursor));
    return error;
}

static void
flush(store_session *session)
{
    (void)session;
    must(env->log_flush(env, NULL));
}

bool
store_transact(store_session *session, const tpcb_choice *choice, int64_t *balance_out)
{
    DB_TXN *txn = begin();
    tpcb_record records[TPCB_HISTORY];
    int error = 0;
    for (tpcb_table table = 0; table < TPCB_HISTORY && !error; table++)
        error = add(txn, table, choice, &records[table]);

    db_recno_t number = 0;
    tpcb_history history = tpcb_history_new(choice);
    DBT key = span(&number, sizeof number);
    DBT value = span(&history, sizeof history);
    if (!error)
        error = tables[TPCB_HISTORY]->put(tables[TPCB_HISTORY], txn, &key, &value, DB_APPEND);
    if (error == DB_LOCK_DEADLOCK) {
        must(txn->abort(txn));
        return false;
    }
    must(error);
    must(txn->commit(txn, 0));
    if (is_durable)
        tpcb_share_flush(flush, session);
    *balance_out = records[TPCB_ACCOUNTS].amount;
    return true;
}

int64_t
store_read(store_session *session, const tpcb_choice *choice)
{
    (void)session;
    DB_TXN *txn = begin();
    tpcb_record records[TPCB_HISTORY];
    for (tpcb_table table = 0; table < TPCB_HISTORY; table++) {
        uint32_t ordered = htonl(choice->ids[table]);
        DBT key = span(&ordered, sizeof ordered);
        DBT value = span(&records[table], sizeof records[table]);
        must(tables[table]->get(tables[table], txn, &key, &value, 0));
    }
    must(txn->commit(txn, 0));
    return records[TPCB_ACCOUNTS].amount;
}

void
store_tally(store_session *session, tpcb_table table)
{
    (void)session;
    uint32_t id = 0;
    tpcb_record record;
    DBT key = span(&id, sizeof id);
    DBT value = span(&record, sizeof record);
    DBC *cursor;
    must(tables[table]->cursor(tables[table], NULL, &cursor, 0));
    int error;
    while ((error = cursor->get(cursor, &key, &value, DB_NEXT)) == 0)
        tpcb_tally_bytes(table, &record);
    must(error == DB_NOTFOUND ? 0 : error);
    must(cursor->close(cursor));
}
