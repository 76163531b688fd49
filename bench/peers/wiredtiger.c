/*
 * wiredtiger.c - WiredTiger, at snapshot isolation, its strongest.
 *
 * Cursors stay open, the hot tables get small pages, and history is a column store.  A durable
 * commit ends unsynced, which shortens its conflicts, and then shares a flush of a zero-filled log.
 */
#include "bench/c/store.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wiredtiger.h>

/* Its versions need the room: with the others' cache it evicts, and runs at half the speed. */
#define CACHE_FACTOR 8

struct store_session {
    WT_SESSION *handle;
    WT_CURSOR *cursors[TPCB_TABLES];
};

static WT_CONNECTION *connection;
static bool is_durable;

static const char *const uris[TPCB_TABLES] = {"file:accounts", "file:tellers", "file:branches",
                                              "file:history"};

static void
must(int error)
{
    if (error)
        bench_die("%s", wiredtiger_strerror(error));
}

const char *
store_version(void)
{
    static char text[64];
    snprintf(text, sizeof text, "WiredTiger %d.%d.%d", WIREDTIGER_VERSION_MAJOR,
             WIREDTIGER_VERSION_MINOR, WIREDTIGER_VERSION_PATCH);
    return text;
}

void
store_open(const tpcb_options *options)
{
    static const char *const formats[TPCB_TABLES] = {
        "key_format=I,value_format=u",
        "key_format=I,value_format=u,allocation_size=512,leaf_page_max=4KB",
        "key_format=I,value_format=u,allocation_size=512,leaf_page_max=4KB",
        "key_format=r,value_format=u",
    };
    is_durable = options->durable;
    char config[256];
    snprintf(config, sizeof config,
             "create,cache_size=%zu,session_max=%u,log=(enabled,file_max=8MB,zero_fill=%d),"
             "transaction_sync=(enabled=%d,method=none),"
             "eviction_dirty_target=70,eviction_dirty_trigger=90",
             CACHE_FACTOR * options->cache_bytes, options->clients + 32, is_durable, !is_durable);
    must(wiredtiger_open(options->target, NULL, config, &connection));

    WT_SESSION *handle;
    must(connection->open_session(connection, NULL, NULL, &handle));
    for (tpcb_table table = 0; table < TPCB_TABLES; table++)
        must(handle->create(handle, uris[table], formats[table]));
    must(handle->close(handle, NULL));
}

void
store_close(void)
{
    must(connection->close(connection, NULL));
}

store_session *
store_attach(void)
{
    store_session *session = bench_alloc(1, sizeof *session);
    must(connection->open_session(connection, NULL, "isolation=snapshot", &session->handle));
    for (tpcb_table table = 0; table < TPCB_TABLES; table++)
        must(session->handle->open_cursor(session->handle, uris[table], NULL,
                                          table == TPCB_HISTORY ? "append" : NULL,
                                          &session->cursors[table]));
    return session;
}

void
store_detach(store_session *session)
{
    must(session->handle->close(session->handle, NULL));
    free(session);
}

void
store_load(store_session *session, tpcb_table table, uint32_t first_id, uint32_t count)
{
    WT_CURSOR *cursor = session->cursors[table];
    must(session->handle->begin_transaction(session->handle, NULL));
    for (uint32_t id = first_id; id < first_id + count; id++) {
        tpcb_record record = tpcb_record_new(table, id);
        cursor->set_key(cursor, id);
        cursor->set_value(cursor, &(WT_ITEM){.data = &record, .size = sizeof record});
        must(cursor->insert(cursor));
    }
    must(session->handle->commit_transaction(session->handle, NULL));
}

static int
fetch(WT_CURSOR *cursor, uint32_t id, tpcb_record *record_out)
{
    WT_ITEM value;
    cursor->set_key(cursor, id);
    int error = cursor->search(cursor);
    if (error)
        return error;
    must(cursor->get_value(cursor, &value));
    memcpy(record_out, value.data, sizeof *record_out);
    return 0;
}

static int
add(WT_CURSOR *cursor, uint32_t id, int32_t delta, tpcb_record *record)
{
    int error = fetch(cursor, id, record);
    if (error)
        return error;
    record->amount += delta;
    cursor->set_value(cursor, &(WT_ITEM){.data = record, .size = sizeof *record});
    return cursor->update(cursor);
}

static void
flush(store_session *session)
{
    must(session->handle->log_flush(session->handle, "sync=on"));
}

bool
store_transact(store_session *session, const tpcb_choice *choice, int64_t *balance_out)
{
    WT_SESSION *handle = session->handle;
    tpcb_record records[TPCB_HISTORY];
    int error = 0;
    must(handle->begin_transaction(handle, NULL));
    for (tpcb_table table = 0; table < TPCB_HISTORY && !error; table++)
        error = add(session->cursors[table], choice->ids[table], choice->delta, &records[table]);

    tpcb_history history = tpcb_history_new(choice);
    if (!error) {
        WT_CURSOR *cursor = session->cursors[TPCB_HISTORY];
        cursor->set_value(cursor, &(WT_ITEM){.data = &history, .size = sizeof history});
        error = cursor->insert(cursor);
    }
    if (error == WT_ROLLBACK) {
        must(handle->rollback_transaction(handle, NULL));
        return false;
    }
    must(error);
    must(handle->commit_transaction(handle, NULL));
    if (is_durable)
        tpcb_share_flush(flush, session);
    *balance_out = records[TPCB_ACCOUNTS].amount;
    return true;
}

int64_t
store_read(store_session *session, const tpcb_choice *choice)
{
    tpcb_record records[TPCB_HISTORY];
    must(session->handle->begin_transaction(session->handle, NULL));
    for (tpcb_table table = 0; table < TPCB_HISTORY; table++)
        must(fetch(session->cursors[table], choice->ids[table], &records[table]));
    must(session->handle->commit_transaction(session->handle, NULL));
    return records[TPCB_ACCOUNTS].amount;
}

void
store_tally(store_session *session, tpcb_table table)
{
    WT_CURSOR *cursor = session->cursors[table];
    must(cursor->reset(cursor));
    int error;
    while ((error = cursor->next(cursor)) == 0) {
        WT_ITEM value;
        must(cursor->get_value(cursor, &value));
        tpcb_tally_bytes(table, value.data);
    }
    must(error == WT_NOTFOUND ? 0 : error);
}
