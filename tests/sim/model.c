/*
 * model.c - what the database should do, done one transaction at a time on sorted arrays.
 */
#include <stdlib.h>

#include "tests/sim/work.h"

#define ROWS_MAX 4096
#define LEVELS                                                                                     \
    (NESTING_MAX + 3) /* Also a child for one step, the transaction and a whole replay. */

typedef struct table {
    bool exists;
    bool indexed[INDEXES];
    size_t count;
    row rows[ROWS_MAX]; /* By key, and duplicates by age. */
} table;

static table tables[TABLES];

/* Each level keeps a copy of the tables that have changed since it began. */
static table saved[LEVELS][TABLES];
static bool is_saved[LEVELS][TABLES];
static unsigned depth;

static void
copy_table(table *to, const table *from)
{
    memcpy(to, from, offsetof(table, rows) + from->count * sizeof(row));
}

void
model_reset(void)
{
    for (table_id id = 0; id < TABLES; id++)
        memset(&tables[id], 0, offsetof(table, rows));
    depth = 0;
}

bool
model_has_table(table_id id)
{
    return tables[id].exists;
}

unsigned
model_depth(void)
{
    return depth;
}

void
model_nest(void)
{
    assert(depth < LEVELS);
    memset(is_saved[depth++], 0, sizeof is_saved[0]);
}

static void
save(table_id id, const table *before)
{
    if (depth > 0 && !is_saved[depth - 1][id]) {
        copy_table(&saved[depth - 1][id], before);
        is_saved[depth - 1][id] = true;
    }
}

void
model_keep(void)
{
    depth--;
    for (table_id id = 0; id < TABLES; id++) {
        if (is_saved[depth][id])
            save(id, &saved[depth][id]);
    }
}

void
model_discard(void)
{
    depth--;
    for (table_id id = 0; id < TABLES; id++) {
        if (is_saved[depth][id])
            copy_table(&tables[id], &saved[depth][id]);
    }
}

/* ---- Rows ---- */

/* The first row whose key is at least this. */
static size_t
seek(const table *in, int64_t key)
{
    size_t at = 0;
    while (at < in->count && in->rows[at].key < key)
        at++;
    return at;
}

/* Put one row, or with NULL none, in place of those from first up to end. */
static void
splice(table *in, size_t first, size_t end, const row *replacement)
{
    size_t added = replacement != NULL;
    require(in->count + added <= ROWS_MAX, "the model has no room for more rows");
    memmove(in->rows + first + added, in->rows + end, (in->count - end) * sizeof(row));
    in->count = in->count + added - (end - first);
    if (replacement != NULL)
        in->rows[first] = *replacement;
}

static int64_t
field_of(const row *record, index_id index)
{
    if (index == BY_KEY)
        return record->key;
    return index == BY_NUMBER ? record->number : record->code;
}

static bool
code_is_taken(const table *in, const row *record)
{
    for (size_t i = 0; record->code != ABSENT && i < in->count; i++) {
        if (in->rows[i].code == record->code && in->rows[i].key != record->key)
            return true;
    }
    return false;
}

static int
compare_rows(const void *a, const void *b, void *index)
{
    int64_t left = field_of(a, *(index_id *)index);
    int64_t right = field_of(b, *(index_id *)index);
    if (left == right) {
        left = ((const row *)a)->key;
        right = ((const row *)b)->key;
    }
    return (left > right) - (left < right);
}

static tp_status
scan(const table *in, const step *taken, sighting *seen)
{
    index_id index = taken->index;
    if (index != BY_KEY && !in->indexed[index])
        return TP_NOTFOUND;

    static row found[ROWS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < in->count; i++) {
        int64_t field = field_of(&in->rows[i], index);
        if (field != ABSENT && field >= taken->from && (taken->to == ABSENT || field <= taken->to))
            found[count++] = in->rows[i];
    }
    if (index != BY_KEY)
        qsort_r(found, count, sizeof(row), compare_rows, &index);
    for (size_t i = 0; i < count && i < taken->limit; i++)
        sight(seen, found[taken->reverse ? count - 1 - i : i]);
    return TP_OK;
}

static tp_status
on_page(table *in, const step *taken, sighting *seen)
{
    int64_t page_start = taken->row.key - taken->row.key % PAGE_CELLS;
    for (size_t i = seek(in, page_start); i < seek(in, page_start + PAGE_CELLS); i++)
        sight(seen, in->rows[i]);
    if (taken->verb == PAGE_READ)
        return TP_OK;
    if (taken->verb == PAGE_ALLOC && seen->count > 0)
        return TP_EXISTS;

    row cell = taken->row;
    size_t first = seek(in, cell.key);
    size_t end = seek(in, cell.key + 1);
    if (taken->verb == PAGE_ADD && first < end)
        cell.number += in->rows[first].number;
    splice(in, first, end, &cell);
    return TP_OK;
}

/* The record that an UPDATE or INCR makes of an old one. */
static row
revised(row record, const step *taken, sighting *seen)
{
    if (taken->verb == INCR) {
        record.number = (record.number == ABSENT ? 0 : record.number) + taken->row.number;
        sight(seen, (row){record.key, record.number, ABSENT, ABSENT});
        return record;
    }
    if (taken->row.number != ABSENT)
        record.number = taken->row.number;
    if (taken->row.code != ABSENT)
        record.code = taken->row.code;
    if (taken->row.digest != ABSENT)
        record.digest = taken->row.digest;
    return record;
}

static tp_status
on_key(table *in, const step *taken, sighting *seen)
{
    row record = taken->row;
    size_t first = seek(in, record.key);
    size_t end = seek(in, record.key + 1);
    bool present = first < end;
    switch (taken->verb) {
    case GET:
        if (present)
            sight(seen, in->rows[first]);
        return TP_OK;
    case DELETE:
        seen->count = (uint32_t)(end - first);
        splice(in, first, end, NULL);
        return TP_OK;
    case PUT_AT:
    case DELETE_AT:
        scan(in, taken, seen);
        end = first + seen->count;
        if (present)
            splice(in, end - 1, end, taken->verb == PUT_AT ? &record : NULL);
        return TP_OK;
    case INSERT:
    case APPEND:
        if (present)
            return TP_EXISTS;
        break;
    case PUT:
        /* Record numbers are handed out like a sequence's, outside the serial order. */
        if (taken->table == QUEUE && !present && taken->seen.status == TP_NOTFOUND)
            return TP_NOTFOUND;
        if (taken->table == DUPS)
            first = end;
        break;
    default:
        if (!present && taken->table == PEOPLE)
            return TP_NOTFOUND;
        record = revised(present ? in->rows[first] : row_of(record.key), taken, seen);
    }
    if (in->indexed[BY_CODE] && code_is_taken(in, &record))
        return TP_EXISTS;
    splice(in, first, end, &record);
    return TP_OK;
}

/* ---- Tables ---- */

static tp_status
create_index(table *in, index_id index)
{
    if (in->indexed[index])
        return TP_EXISTS;
    for (size_t i = 0; index == BY_CODE && i < in->count; i++) {
        if (code_is_taken(in, &in->rows[i]))
            return TP_EXISTS;
    }
    in->indexed[index] = true;
    return TP_OK;
}

static uint64_t
index_entries(const table *in)
{
    uint64_t entries = 0;
    for (index_id index = BY_NUMBER; index < INDEXES; index++) {
        for (size_t i = 0; in->indexed[index] && i < in->count; i++)
            entries += field_of(&in->rows[i], index) != ABSENT;
    }
    return entries;
}

/* A version that is given out twice must stand for the same rows. */
static void
check_version(const table *in, int64_t version)
{
    static struct {
        int64_t version;
        uint64_t digest;
    } given[256];
    if (version == ABSENT)
        return;
    sighting all = {0};
    for (size_t i = 0; i < in->count; i++)
        sight(&all, in->rows[i]);
    size_t at = (size_t)version % TP_COUNT_OF(given);
    require(given[at].version != version || given[at].digest == all.digest,
            "a table changed, and its version did not");
    given[at].version = version;
    given[at].digest = all.digest;
}

static tp_status
on_table(table *in, const step *taken, sighting *seen)
{
    for (table_id id = 0; taken->verb == LIST && id < TABLES; id++)
        seen->digest += (uint64_t)tables[id].exists << id;
    if (taken->verb == LIST || taken->verb == NOTE)
        return TP_OK;

    /* No version means a writer, who may be making or dropping the table: nothing was read. */
    if (taken->verb == VERSION && taken->seen.status == TP_OK && taken->row.digest == ABSENT)
        return TP_OK;
    if (taken->verb == CREATE)
        in->exists = true;
    if (!in->exists)
        return TP_NOTABLE;

    switch (taken->verb) {
    case CREATE:
        return TP_OK;
    case VERSION:
        check_version(in, taken->row.digest);
        return TP_OK;
    case DROP:
        memset(in, 0, offsetof(table, rows));
        return TP_OK;
    case INDEX_CREATE:
        return create_index(in, taken->index);
    case INDEX_DROP:
        if (!in->indexed[taken->index])
            return TP_NOTFOUND;
        in->indexed[taken->index] = false;
        return TP_OK;
    case COUNT:
    case VERIFY:
        seen->count = taken->table == PAGES ? 0 : (uint32_t)in->count;
        seen->digest = taken->verb == VERIFY ? index_entries(in) : 0;
        return TP_OK;
    case SCAN:
        return scan(in, taken, seen);
    default:
        return taken->table == PAGES ? on_page(in, taken, seen) : on_key(in, taken, seen);
    }
}

sighting
model_step(const step *taken)
{
    sighting seen = {0};
    if (taken->verb == NEST) {
        model_nest();
    } else if (taken->verb == KEEP) {
        model_keep();
    } else if (taken->verb == DISCARD) {
        model_discard();
    } else {
        if (taken->verb >= PUT)
            save(taken->table, &tables[taken->table]);
        tp_status status = on_table(&tables[taken->table], taken, &seen);
        if (status != TP_OK)
            seen = (sighting){.status = status};
    }
    return seen;
}
