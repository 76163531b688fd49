/*
 * perform.c - steps on the real database, through its public interface.
 */
#include <stdio.h>

#include "tests/sim/work.h"

#define CELL_WORDS                                                                                 \
    127 /* A cell spans sectors, and each of its words is a multiple of the first.                 \
         */
#define CELL_BYTES (CELL_WORDS * sizeof(uint64_t))

static const char *const index_names[INDEXES] = {NULL, "by_number", "by_code"};
static const char *const index_fields[INDEXES] = {NULL, "number", "code"};

/* ---- Raw pages ---- */

typedef struct addition {
    uint64_t cell, amount;
} addition;

static void
add_to_cell(unsigned char *cell, uint64_t amount)
{
    uint64_t words[CELL_WORDS];
    memcpy(words, cell, sizeof words);
    for (size_t i = 0; i < CELL_WORDS; i++)
        words[i] += amount * (2 * i + 1);
    memcpy(cell, words, sizeof words);
}

/* Neither of these is idempotent, so one call too many or too few shows. */
static void
add_times(unsigned char *page, tp_bytes data, uint64_t factor)
{
    addition change;
    require(data.size == sizeof change, "a log record of our own type changed size");
    memcpy(&change, data.data, sizeof change);
    add_to_cell(page + change.cell * CELL_BYTES, change.amount * factor);
}

static void
redo_addition(void *context, unsigned char *page, tp_bytes data)
{
    (void)context;
    add_times(page, data, 1);
}

static void
undo_addition(void *context, unsigned char *page, tp_bytes data)
{
    (void)context;
    add_times(page, data, UINT64_MAX);
}

const tp_record_type adding_type = {"add", redo_addition, undo_addition, NULL};

static void
sight_page(sighting *seen, uint64_t page, const unsigned char *bytes)
{
    for (uint64_t cell = 0; cell < PAGE_CELLS; cell++) {
        uint64_t words[CELL_WORDS];
        memcpy(words, bytes + cell * CELL_BYTES, sizeof words);
        uint64_t stray = 0;
        for (size_t i = 0; i < CELL_WORDS; i++)
            stray |= words[i] ^ words[0] * (2 * i + 1);
        require(stray == 0, "raw page %" PRIu64 " holds a mixture of writes", page);
        if (words[0] != 0)
            sight(seen,
                  (row){(int64_t)(page * PAGE_CELLS + cell), (int64_t)words[0], ABSENT, ABSENT});
    }
}

/* The paper's recipe: lock, get, change and log, unpin. */
static tp_status
use_page(tp_txn *txn, step *taken, uint64_t page, tp_error *err)
{
    const char *table = table_names[PAGES];
    char object[64];
    (void)snprintf(object, sizeof object, "page:%s:%" PRIu64, table, page);
    tp_access access = taken->verb >= PUT ? TP_WRITE : TP_READ;
    tp_status rc = tp_lock_acquire(txn, tp_bytes_text(object), access, TP_TIMEOUT_DEFAULT, err);
    const unsigned char *bytes = NULL;
    if (rc == TP_OK)
        rc = tp_buf_get(txn, table, page, &bytes, err);
    if (rc != TP_OK)
        return rc;
    sight_page(&taken->seen, page, bytes);

    addition change = {(uint64_t)taken->row.key % PAGE_CELLS, (uint64_t)taken->row.number};
    tp_lsn lsn;
    if (taken->verb == PAGE_ADD) {
        rc = tp_log_update(txn, table, page, adding_type.name, tp_bytes_of(&change, sizeof change),
                           &lsn, err);
    } else if (access == TP_WRITE) {
        unsigned char cell[CELL_BYTES] = {0};
        add_to_cell(cell, change.amount);
        rc = tp_buf_write(txn, table, page, change.cell * CELL_BYTES,
                          tp_bytes_of(cell, sizeof cell), &lsn, err);
    }
    return rc == TP_OK ? tp_buf_unpin(txn, table, page, err) : rc;
}

/* The key is brought within the pages that there are; with none, one is allocated. */
static tp_status
perform_on_page(tp_txn *txn, step *taken, tp_error *err)
{
    tp_table_info info;
    tp_status rc = tp_describe(txn, table_names[PAGES], &info, err);
    if (rc != TP_OK)
        return rc;
    if (taken->verb == SCAN) {
        for (uint64_t page = 1; rc == TP_OK && page <= info.pages; page++)
            rc = use_page(txn, taken, page, err);
        return rc;
    }
    if (info.pages == 0 && taken->verb == PAGE_READ) {
        taken->row.key = 0;
        return TP_OK;
    }

    uint64_t page = (uint64_t)taken->row.key / PAGE_CELLS;
    if (taken->verb != PAGE_READ && page >= info.pages) {
        taken->verb = PAGE_ALLOC;
        rc = tp_buf_alloc(txn, table_names[PAGES], &page, err);
    } else {
        page = 1 + page % info.pages;
    }
    taken->row.key = (int64_t)page * PAGE_CELLS + taken->row.key % PAGE_CELLS;
    return rc == TP_OK ? use_page(txn, taken, page, err) : rc;
}

/* ---- Records ---- */

typedef struct position {
    uint8_t bytes[4 * TP_KEY_BYTES_MAX];
    size_t size;
} position;

/* Leaves the position of the last row in *last. */
static tp_status
scan(tp_txn *txn, step *taken, position *last, tp_error *err)
{
    key_buffer buffers[2];
    tp_value from;
    tp_value to;
    tp_scan_options options = {.index = index_names[taken->index],
                               .reverse = taken->reverse,
                               .for_update = taken->for_update};
    if (taken->from != ABSENT) {
        from = encode_key(taken->table, taken->index, taken->from, &buffers[0]);
        options.from = &from;
    }
    if (taken->to != ABSENT) {
        to = encode_key(taken->table, taken->index, taken->to, &buffers[1]);
        options.to = &to;
    }
    if (taken->from != ABSENT && taken->from == taken->to) {
        options.equal = &from;
        options.from = options.to = NULL;
    }

    last->size = 0;
    for (tp_rows rows = {.more = true}; rows.more && taken->seen.count < taken->limit;) {
        options.after = tp_bytes_of(last->bytes, last->size);
        options.limit = tp_min(taken->batch, taken->limit - taken->seen.count);
        tp_status rc = tp_scan(txn, table_names[taken->table], &options, &rows, err);
        if (rc != TP_OK)
            return rc;
        require(rows.count > 0 || !rows.more, "a scan makes no progress");
        for (size_t i = 0; i < rows.count; i++)
            sight(&taken->seen, decode_row(taken->table, rows.items[i].key, rows.items[i].value));
        if (rows.count > 0) {
            tp_bytes reached = rows.items[rows.count - 1].position;
            require(reached.size <= sizeof last->bytes, "a position is too long");
            tp_bytes_copy(last->bytes, reached);
            last->size = reached.size;
        }
    }
    return TP_OK;
}

static tp_status
change_at(tp_txn *txn, step *taken, value_buffer *buffer, tp_error *err)
{
    position last;
    tp_status rc = scan(txn, taken, &last, err);
    if (rc != TP_OK || last.size == 0)
        return rc;
    const char *table = table_names[taken->table];
    tp_bytes at = tp_bytes_of(last.bytes, last.size);
    return taken->verb == PUT_AT ? tp_put_at(txn, table, at, encode_value(taken, buffer), err)
                                 : tp_delete_at(txn, table, at, NULL, err);
}

static tp_status
perform_on_key(tp_txn *txn, step *taken, value_buffer *buffer, tp_error *err)
{
    const char *table = table_names[taken->table];
    key_buffer key_bytes;
    tp_value key = encode_key(taken->table, BY_KEY, taken->row.key, &key_bytes);
    tp_value value;
    uint64_t count = 0;
    tp_status rc;
    switch (taken->verb) {
    case GET:
        rc = tp_get(txn, table, key, taken->for_update ? TP_FOR_UPDATE : 0, &value, err);
        if (rc == TP_OK)
            sight(&taken->seen, decode_row(taken->table, key, value));
        return rc == TP_NOTFOUND ? TP_OK : rc;
    case PUT:
        return tp_put(txn, table, key, encode_value(taken, buffer), err);
    case INSERT:
        return tp_insert(txn, table, key, encode_value(taken, buffer), err);
    case UPDATE:
        return tp_update(txn, table, key, encode_value(taken, buffer), err);
    case INCR:
        rc = tp_incr(txn, table, key, taken->table == PEOPLE ? "number" : NULL,
                     tp_value_int(taken->row.number), &value, err);
        if (rc == TP_OK)
            sight(&taken->seen, decode_row(taken->table, key, value));
        return rc;
    default:
        rc = tp_delete(txn, table, key, &count, err);
        taken->seen.count = (uint32_t)count;
        return rc;
    }
}

static void
sight_table(void *context, const char *name)
{
    for (table_id table = 0; table < TABLES; table++) {
        if (strcmp(name, table_names[table]) == 0)
            ((sighting *)context)->digest += 1U << table;
    }
}

static tp_status
read_version(tp_txn *txn, step *taken, tp_error *err)
{
    char version[TP_TABLE_VERSION_BYTES];
    tp_status rc = tp_table_version(txn, table_names[taken->table], version, err);
    sighting letters = {0};
    for (const char *at = version; rc == TP_OK && *at != '\0'; at++)
        sight(&letters, row_of(*at));
    if (letters.count > 0)
        taken->row.digest = (int64_t)(letters.digest / 2);
    return rc;
}

static tp_status
dispatch(tp_txn *txn, step *taken, value_buffer *buffer, tp_error *err)
{
    const char *table = table_names[taken->table];
    tp_verify_totals totals = {0};
    position last;
    tp_status rc;
    switch (taken->verb) {
    case LIST:
        return tp_tables(txn, sight_table, &taken->seen, err);
    case VERSION:
        return read_version(txn, taken, err);
    case NOTE:
        return tp_log_append(txn, "note", tp_bytes_of(buffer->bytes, taken->size), &(tp_lsn){0},
                             err);
    case CREATE:
        return tp_create(txn, table, &table_schemas[taken->table], true, err);
    case DROP:
        return tp_drop(txn, table, err);
    case INDEX_CREATE:
        return tp_index_create(txn, table, index_names[taken->index], index_fields[taken->index],
                               taken->index == BY_CODE, err);
    case INDEX_DROP:
        return tp_index_drop(txn, table, index_names[taken->index], err);
    case COUNT:
    case VERIFY:
        rc = taken->verb == COUNT ? tp_count(txn, table, &totals.records, err)
                                  : tp_verify(txn, table, &totals, err);
        taken->seen.count = taken->table == PAGES ? 0 : (uint32_t)totals.records;
        taken->seen.digest = totals.index_entries;
        return rc;
    case SCAN:
        return taken->table == PAGES ? perform_on_page(txn, taken, err)
                                     : scan(txn, taken, &last, err);
    case PUT_AT:
    case DELETE_AT:
        return change_at(txn, taken, buffer, err);
    case APPEND:
        return tp_append(txn, table, encode_value(taken, buffer), &taken->row.key, err);
    default:
        return taken->table == PAGES ? perform_on_page(txn, taken, err)
                                     : perform_on_key(txn, taken, buffer, err);
    }
}

tp_status
perform(tp_txn *txn, step *taken, value_buffer *buffer, tp_error *err)
{
    taken->seen = (sighting){0};
    tp_status rc = dispatch(txn, taken, buffer, err);
    if (rc != TP_OK)
        taken->seen = (sighting){.status = rc};
    return rc;
}
