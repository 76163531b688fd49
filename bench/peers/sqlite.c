/*
 * sqlite.c - SQLite in WAL mode, with prepared statements.
 *
 * It has one writer at a time, so the threads take turns at one exclusive connection, which makes
 * no locking calls.  A durable commit ends unsynced and then shares a flush of the WAL.
 */
#include "bench/c/store.h"

#include <fcntl.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <unistd.h>

static sqlite3 *db;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static int wal_fd = -1;
static sqlite3_stmt *begin, *commit;
static sqlite3_stmt *inserts[TPCB_TABLES], *updates[TPCB_HISTORY], *selects[TPCB_HISTORY];

static void
must(int result)
{
    if (result != SQLITE_OK && result != SQLITE_ROW && result != SQLITE_DONE)
        bench_die("%s", sqlite3_errmsg(db));
}

static char *
formatted(char *text)
{
    if (!text)
        bench_die("out of memory");
    return text;
}

static sqlite3_stmt *
prepare(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *sql = formatted(sqlite3_vmprintf(format, arguments));
    va_end(arguments);
    sqlite3_stmt *statement;
    must(sqlite3_prepare_v3(db, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, NULL));
    sqlite3_free(sql);
    return statement;
}

/* Returns the first column of the first row, if there is one. */
static int64_t
run(sqlite3_stmt *statement, int count, const int64_t *parameters)
{
    for (int i = 0; i < count; i++)
        must(sqlite3_bind_int64(statement, i + 1, parameters[i]));
    int result = sqlite3_step(statement);
    must(result);
    int64_t first = result == SQLITE_ROW ? sqlite3_column_int64(statement, 0) : 0;
    must(sqlite3_reset(statement));
    return first;
}

const char *
store_version(void)
{
    return "SQLite " SQLITE_VERSION;
}

/* Its integers take 1 to 8 bytes, so the fillers bring a record to about 100 and 50. */
void
store_open(const tpcb_options *options)
{
    must(sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0));
    char *path = formatted(sqlite3_mprintf("%s/tpcb.db", options->target));
    must(sqlite3_open_v2(path, &db,
                         SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, NULL));
    must(sqlite3_exec(db,
                      "PRAGMA page_size = 1024; PRAGMA locking_mode = EXCLUSIVE;"
                      "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                      "PRAGMA wal_autocheckpoint = 32768;"
                      "CREATE TABLE IF NOT EXISTS history (account INT, teller INT, branch INT,"
                      " delta INT, time INT, filler BLOB)",
                      NULL, NULL, NULL));
    run(prepare("PRAGMA cache_size = -%lld", (long long)(options->cache_bytes >> 10)), 0, NULL);
    for (tpcb_table table = 0; table < TPCB_HISTORY; table++) {
        const char *name = tpcb_table_names[table];
        run(prepare("CREATE TABLE IF NOT EXISTS %s"
                    " (id INTEGER PRIMARY KEY, balance INT, branch INT, filler BLOB)",
                    name),
            0, NULL);
        inserts[table] = prepare("INSERT INTO %s VALUES (?, 0, ?, zeroblob(90))", name);
        updates[table] = prepare("UPDATE %s SET balance = balance + ? WHERE id = ?", name);
        selects[table] = prepare("SELECT balance FROM %s WHERE id = ?", name);
    }
    inserts[TPCB_HISTORY] = prepare("INSERT INTO history VALUES (?, ?, ?, ?, ?, zeroblob(30))");
    begin = prepare("BEGIN");
    commit = prepare("COMMIT");

    char *wal = formatted(sqlite3_mprintf("%s-wal", path));
    if (options->durable)
        wal_fd = bench_must(open(wal, O_RDWR), "open the WAL");
    sqlite3_free(wal);
    sqlite3_free(path);
}

void
store_close(void)
{
    for (sqlite3_stmt *statement; (statement = sqlite3_next_stmt(db, NULL));)
        must(sqlite3_finalize(statement));
    must(sqlite3_close(db));
}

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

void
store_load(store_session *session, tpcb_table table, uint32_t first_id, uint32_t count)
{
    (void)session;
    run(begin, 0, NULL);
    for (uint32_t id = first_id; id < first_id + count; id++)
        run(inserts[table], 2, (int64_t[]){id, tpcb_record_new(table, id).branch});
    run(commit, 0, NULL);
}

static void
flush(store_session *session)
{
    (void)session;
    bench_must(fdatasync(wal_fd), "sync the WAL");
}

/* A SELECT costs less than RETURNING, which builds a temporary table. */
bool
store_transact(store_session *session, const tpcb_choice *choice, int64_t *balance_out)
{
    const uint32_t *ids = choice->ids;
    pthread_mutex_lock(&turn);
    run(begin, 0, NULL);
    for (tpcb_table table = 0; table < TPCB_HISTORY; table++)
        run(updates[table], 2, (int64_t[]){choice->delta, ids[table]});
    run(inserts[TPCB_HISTORY], 5,
        (int64_t[]){ids[TPCB_ACCOUNTS], ids[TPCB_TELLERS], ids[TPCB_BRANCHES], choice->delta,
                    choice->time});
    *balance_out = run(selects[TPCB_ACCOUNTS], 1, (int64_t[]){ids[TPCB_ACCOUNTS]});
    run(commit, 0, NULL);
    pthread_mutex_unlock(&turn);
    if (wal_fd >= 0)
        tpcb_share_flush(flush, session);
    return true;
}

int64_t
store_read(store_session *session, const tpcb_choice *choice)
{
    (void)session;
    int64_t balances[TPCB_HISTORY];
    pthread_mutex_lock(&turn);
    run(begin, 0, NULL);
    for (tpcb_table table = 0; table < TPCB_HISTORY; table++)
        balances[table] = run(selects[table], 1, (int64_t[]){choice->ids[table]});
    run(commit, 0, NULL);
    pthread_mutex_unlock(&turn);
    return balances[TPCB_ACCOUNTS];
}

void
store_tally(store_session *session, tpcb_table table)
{
    (void)session;
    sqlite3_stmt *scan =
        prepare("SELECT branch, %s FROM %s", table == TPCB_HISTORY ? "delta" : "balance",
                tpcb_table_names[table]);
    while (sqlite3_step(scan) == SQLITE_ROW)
        tpcb_tally(table, sqlite3_column_int64(scan, 0), sqlite3_column_int64(scan, 1));
    must(sqlite3_finalize(scan));
}
