/*
 * specimen.c - makes the database, and works on damaged copies of it.
 */
#include "tests/fuzz/specimen/specimen.h"

#include "base/codec.h"
#include "os/os.h"

#define DIRECTORY "db"
#define STAMP_ID_AT 16

/* A damaged recno table can claim any length, so a scan is not followed to its end. */
#define BATCHES_MAX 4

static const tp_column part_fields[] = {{"kind", TP_TEXT}, {"n", TP_INT}, {"w", TP_DOUBLE}};

static const struct table {
    const char *name;
    tp_schema schema;
} tables[] = {
    {"blobs", {.method = TP_BTREE}},
    {"parts", {.key = TP_INT, .fields = part_fields, .field_count = 3}},
    {"tags", {.key = TP_TEXT, .value = TP_INT, .duplicates = true}},
    {"history", {.method = TP_RECNO, .value = TP_TEXT, .reclen = 700}},
    {"blocks", {.method = TP_RAW}},
};

void
specimen_run(void (*task)(void *), void *argument)
{
    dice_seed(1);
    clock_reset();
    (void)fibers_run(task, argument);
    disk_close_all();
    disk_erase(NULL);
    memory_free_all();
}

tp_status
specimen_open(tp_db **db_out, tp_error *err)
{
    tp_options options = tp_options_default();
    options.cache_bytes = TP_CACHE_BYTES_MIN;
    options.log_segment_bytes = SPECIMEN_SEGMENT_BYTES;
    options.host = &fiber_host;
    return tp_open(DIRECTORY, &options, db_out, err);
}

/* ---- Work ---- */

static tp_status
write_page(tp_txn *txn, const char *table, int n)
{
    uint64_t page;
    const unsigned char *bytes;
    tp_lsn lsn;
    tp_status rc = tp_buf_alloc(txn, table, &page, NULL);
    if (rc == TP_OK)
        rc = tp_buf_get(txn, table, page, &bytes, NULL);
    if (rc == TP_OK)
        rc = tp_buf_write(txn, table, page, (uint64_t)n, tp_bytes_text("written"), &lsn, NULL);
    return rc != TP_OK ? rc : tp_buf_unpin(txn, table, page, NULL);
}

/* Add record n, or remove it. */
static tp_status
change(tp_txn *txn, const struct table *table, int n, bool remove)
{
    static char filler[20000];
    char name[16];
    memset(filler, 'a' + n % 26, sizeof filler);
    (void)snprintf(name, sizeof name, "key%d", table->schema.duplicates ? n % 5 : n);

    bool numbered = table->schema.key == TP_INT || table->schema.method == TP_RECNO;
    tp_value key = numbered ? tp_value_int(n) : tp_value_text(name);
    tp_value value = tp_value_bytes(filler, n % 20 == 7 ? sizeof filler : 600);
    tp_field fields[] = {{"kind", tp_value_bytes(filler, 300)},
                         {"n", tp_value_int(n)},
                         {"w", tp_value_double(n / 4.0)}};

    if (table->schema.method == TP_RAW)
        return n % 20 == 1 ? write_page(txn, table->name, n) : TP_OK;
    if (remove)
        return tp_delete(txn, table->name, key, NULL, NULL);
    if (table->schema.method == TP_RECNO)
        return tp_append(txn, table->name, tp_value_bytes(filler, (size_t)n), NULL, NULL);
    if (table->schema.field_count > 0)
        value = tp_value_fields(fields, 2 + (size_t)n % 2);
    return tp_put(txn, table->name, key, table->schema.duplicates ? tp_value_int(n) : value, NULL);
}

static tp_txn *
change_all(tp_db *db, int first, int last, bool remove)
{
    tp_txn *txn;
    MUST(tp_begin(db, NULL, &txn, NULL));
    for (const struct table *table = tables; table < tables + TP_COUNT_OF(tables); table++)
        for (int n = first; n <= last; n++)
            MUST(change(txn, table, n, remove));
    return txn;
}

/* ---- Making ---- */

static void
note_name(void *context, const char *name)
{
    specimen *made = context;
    REQUIRE(made->file_count < SPECIMEN_FILES_MAX);
    (void)snprintf(made->files[made->file_count++].name, TP_FILE_NAME_BYTES, "%s", name);
}

static void
copy_files(specimen *made)
{
    int dir, fd;
    REQUIRE(tp_os_dir_open(DIRECTORY, false, &dir) == 0);
    REQUIRE(tp_os_dir_list(dir, note_name, made) == 0);
    for (specimen_file *file = made->files; file < made->files + made->file_count; file++) {
        uint64_t size;
        REQUIRE(tp_os_open(dir, file->name, &fd) == 0 && tp_os_size(fd, &size) == 0);
        file->original = resize_or_fail(NULL, size + 1);
        REQUIRE(tp_os_read(fd, file->original, size, 0, &file->size) == 0);
        file->bytes = (uint8_t *)fuzz_copy(file->original, file->size);
        if (strcmp(file->name, "control") == 0)
            made->id = tp_load64(file->original + STAMP_ID_AT);
    }
}

static void
leave_in_mid_work(tp_db *db, specimen *made)
{
    tp_txn *txn, *child;
    tp_stats stats;
    MUST(tp_begin(db, &(tp_txn_options){.token = tp_bytes_text("once")}, &txn, NULL));
    MUST(tp_create(txn, "brief", &tables[0].schema, false, NULL));
    MUST(tp_incr(txn, "parts", tp_value_int(1), "w", tp_value_int(1), &(tp_value){0}, NULL));
    MUST(tp_begin(db, &(tp_txn_options){.parent = txn}, &child, NULL));
    MUST(tp_drop(child, "brief", NULL));
    MUST(tp_log_append(child, "note", tp_bytes_text("inert"), &(tp_lsn){0}, NULL));
    MUST(tp_commit(child, NULL));
    MUST(tp_commit(txn, NULL));
    MUST(tp_commit(change_all(db, 41, 54, false), NULL));
    MUST(tp_commit(change_all(db, 45, 54, true), NULL));
    MUST(tp_abort(change_all(db, 6, 8, true), NULL));

    MUST(tp_prepare(change_all(db, 61, 61, false), "gid", NULL));
    (void)change_all(db, 2, 3, true);
    MUST(tp_log_flush(db, 0, &(tp_lsn){0}, NULL));
    tp_stats_read(db, &stats);
    made->end = stats.durable_lsn;
}

typedef struct order {
    specimen *made;
    bool crashed;
} order;

static void
make(void *argument)
{
    const order *wanted = argument;
    tp_db *db;
    tp_txn *txn;
    tp_stats stats;

    MUST(specimen_open(&db, NULL));
    MUST(tp_begin(db, NULL, &txn, NULL));
    for (const struct table *table = tables; table < tables + TP_COUNT_OF(tables); table++)
        MUST(tp_create(txn, table->name, &table->schema, false, NULL));
    MUST(tp_index_create(txn, "parts", "by_n", "n", true, NULL));
    MUST(tp_commit(txn, NULL));
    MUST(tp_commit(change_all(db, 1, 40, false), NULL));
    MUST(tp_commit(change_all(db, 26, 28, true), NULL));

    if (wanted->crashed) {
        tp_stats_read(db, &stats);
        wanted->made->start = stats.end_lsn;
        MUST(tp_checkpoint(db, NULL));
        leave_in_mid_work(db, wanted->made);
    } else {
        MUST(tp_close(db, NULL));
    }
    copy_files(wanted->made);
    fibers_halt();
}

void
specimen_make(specimen *made, bool crashed)
{
    specimen_run(make, &(order){made, crashed});
}

/* ---- Trying ---- */

/* Touch every byte, for the sanitizer's sake. */
static uint32_t
digest(tp_value value)
{
    if (value.type == TP_BYTES || value.type == TP_TEXT)
        return value.as.bytes.size == 0 ? 0
                                        : tp_crc32c(0, value.as.bytes.data, value.as.bytes.size);
    uint32_t sum = 0;
    for (size_t i = 0; value.type == TP_FIELDS && i < value.as.fields.count; i++)
        sum ^= digest(value.as.fields.items[i].value);
    return sum;
}

static void
scan(tp_txn *txn, const char *table, tp_scan_options options)
{
    static volatile uint32_t seen;
    tp_rows rows = {.more = true};
    char *position = NULL;
    options.limit = 30;
    for (int batch = 0; batch < BATCHES_MAX && rows.more; batch++) {
        if (tp_scan(txn, table, &options, &rows, NULL) != TP_OK || rows.count == 0)
            break;
        for (size_t i = 0; i < rows.count; i++)
            seen = seen ^ digest(rows.items[i].key) ^ digest(rows.items[i].value);
        tp_bytes last = rows.items[rows.count - 1].position;
        free(position);
        position = fuzz_copy(last.data, last.size);
        options.after = tp_bytes_of(position, last.size);
    }
    free(position);
}

typedef enum task {
    VERIFY,
    READ,
    ADD,
    REMOVE,
    TASKS
} task;

static void
try_task(tp_db *db, const struct table *table, task kind)
{
    tp_txn *txn;
    tp_error err;
    if (tp_begin(db, NULL, &txn, NULL) != TP_OK)
        return;
    if (kind == VERIFY && tp_verify(txn, table->name, &(tp_verify_totals){0}, &err) != TP_OK)
        fuzz_check_message(err.message);
    if (kind == READ && table->schema.method != TP_RAW) {
        scan(txn, table->name, (tp_scan_options){0});
        scan(
            txn, table->name,
            (tp_scan_options){.reverse = true, .index = table->schema.field_count ? "by_n" : NULL});
        (void)tp_count(txn, table->name, &(uint64_t){0}, NULL);
    }
    for (int n = 1; kind >= ADD && n <= 24; n++)
        (void)change(txn, table, kind == ADD ? 20 + 3 * n : n, kind == REMOVE);
    (void)(kind == ADD ? tp_commit(txn, NULL) : tp_abort(txn, NULL));
}

static void
check_entry(void *context, const tp_log_entry *entry)
{
    (void)context;
    fuzz_check_message(entry->type);
    REQUIRE(strchr(entry->summary, '\n') == NULL);
}

static void
try(void *argument)
{
    const specimen *damaged = argument;
    for (const specimen_file *file = damaged->files; file < damaged->files + damaged->file_count;
         file++)
        disk_install(DIRECTORY, file->name, 0, tp_bytes_of(file->bytes, file->size));
    disk_limit(64 << 20);

    tp_db *db;
    tp_error err;
    if (specimen_open(&db, &err) == TP_OK) {
        for (int reverse = 0; damaged->end != 0 && reverse < 2; reverse++)
            (void)tp_log_scan(db, &(tp_log_query){.reverse = reverse}, check_entry, NULL, NULL);
        (void)tp_resolve(db, "gid", false, NULL);
        for (task kind = 0; kind < TASKS; kind++)
            for (const struct table *table = tables; table < tables + TP_COUNT_OF(tables); table++)
                try_task(db, table, kind);
        (void)tp_close(db, NULL);
    } else {
        fuzz_check_message(err.message);
    }
    REQUIRE(memory_blocks() == 0 && disk_descriptors() == 0);
}

void
specimen_try(specimen *damaged)
{
    specimen_run(try, damaged);
    for (specimen_file *file = damaged->files; file < damaged->files + damaged->file_count; file++)
        memcpy(file->bytes, file->original, file->size);
}

void
specimen_apply(const specimen_edit *edit, uint8_t *bytes, size_t size)
{
    /* Headers, slots and trailers are small, and lie at the ends. */
    size_t reach = edit->operation & 4 ? size : tp_min(size, 128);
    size_t offset = tp_load16(edit->offset) % reach;
    uint8_t *byte = bytes + (edit->operation & 8 ? size - 1 - offset : offset);

    if (edit->operation & 1)
        *byte = edit->operand;
    else if (edit->operation & 2)
        *byte ^= (uint8_t)(1U << edit->operand % 8);
    else
        *byte += (uint8_t)(edit->operand % 8 - 4);
}
