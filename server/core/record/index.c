/*
 * index.c - keeping, building and checking secondary indexes.
 *
 * An index is a B-tree of empty values.  Its key for a record is the field, as a component, and
 * then the record's own key.  A record without the field has no entry.
 */
#include <stdlib.h>

#include "record/table.h"

typedef struct entry {
    tp_bytes key; /* Empty if the record has none. */
    tp_bytes field;
    size_t component_size;
    uint8_t room[TP_BTREE_KEY_BYTES_MAX];
} entry;

tp_status
tp_index_find(const tp_table *table, const char *name, size_t *place_out, tp_error *err)
{
    for (size_t place = 0; place < table->index_count; place++) {
        if (strcmp(table->index_info[place].name, name) == 0) {
            *place_out = place;
            return TP_OK;
        }
    }
    return tp_fail(err, TP_NOTFOUND, "table \"%s\" has no index \"%s\"", table->name, name);
}

static tp_type
type_of(const tp_table *table, size_t place)
{
    return table->schema.fields[table->indexes[place].field].type;
}

static tp_status
make_entry(const tp_op *call, size_t place, tp_bytes key, const tp_bytes *record, entry *made,
           tp_error *err)
{
    const tp_table *table = call->table;
    made->key = tp_bytes_of(made->room, 0);
    if (record == NULL ||
        !tp_field_find(&table->schema, *record, table->indexes[place].field, &made->field))
        return TP_OK;
    if (made->field.size > TP_KEY_BYTES_MAX)
        return tp_fail(
            err, TP_LIMIT,
            "field \"%s\" of table \"%s\" has %zu bytes; the limit for an indexed field is %d",
            table->index_info[place].field, table->name, made->field.size, TP_KEY_BYTES_MAX);
    if (key.size > TP_KEY_BYTES_MAX)
        return tp_store_fail(call, table->space, "a key is too long", err);

    uint8_t *end = tp_emit_component(made->room, made->field, type_of(table, place));
    made->component_size = (size_t)(end - made->room);
    made->key = tp_bytes_between(made->room, tp_bytes_copy(end, key));
    return TP_OK;
}

static tp_status
lock_entry(tp_op *call, size_t place, const entry *item, tp_error *err)
{
    if (item->key.size == 0)
        return TP_OK;
    bool unique = call->table->index_info[place].unique;
    return tp_op_lock_key(call, call->table->indexes[place].space,
                          tp_bytes_of(item->room, unique ? item->component_size : item->key.size),
                          TP_LOCK_X, err);
}

/* TP_EXISTS if the index is unique and another record has the entry's field. */
static tp_status
check_unique(tp_op *call, size_t place, const entry *item, tp_error *err)
{
    const tp_table *table = call->table;
    if (item->key.size == 0 || !table->index_info[place].unique)
        return TP_OK;

    uint8_t room[TP_BTREE_KEY_BYTES_MAX];
    tp_bytes first;
    tp_status rc = tp_store_find_in_group(call, table->indexes[place].space,
                                          tp_bytes_of(item->key.data, item->component_size), false,
                                          room, &first, err);
    if (rc != TP_OK || first.size == 0 || tp_bytes_equal(first, item->key))
        return rc;

    char shown[100];
    if (tp_type_numeric(type_of(table, place)))
        tp_number_format(tp_scalar_decode(item->field, type_of(table, place)), shown);
    else
        tp_escape(item->field, shown, sizeof shown);
    return tp_fail(
        err, TP_EXISTS,
        "index \"%s\" of table \"%s\" is unique, and another record has \"%s\" in field \"%s\"",
        table->index_info[place].name, table->name, shown, table->index_info[place].field);
}

static tp_status
add_entry(tp_op *call, size_t place, const entry *item, tp_error *err)
{
    if (item->key.size == 0)
        return TP_OK;
    return tp_btree_put(call->txn, call->table->indexes[place].space, item->key, (tp_bytes){0},
                        err);
}

static tp_status
fail_entry(const tp_op *call, size_t place, tp_error *err)
{
    return tp_store_fail(call, call->table->indexes[place].space,
                         "the index does not match the records, and can be dropped and made again",
                         err);
}

static tp_status
prepare_move(tp_op *call, size_t place, const entry *from, const entry *to, tp_error *err)
{
    tp_status rc = lock_entry(call, place, from, err);
    if (rc == TP_OK)
        rc = lock_entry(call, place, to, err);
    return rc == TP_OK ? check_unique(call, place, to, err) : rc;
}

static tp_status
make_move(tp_op *call, size_t place, const entry *from, const entry *to, tp_error *err)
{
    bool found = true;
    tp_status rc =
        from->key.size == 0
            ? TP_OK
            : tp_btree_delete(call->txn, call->table->indexes[place].space, from->key, &found, err);
    if (rc == TP_OK && !found)
        return fail_entry(call, place, err);
    return rc == TP_OK ? add_entry(call, place, to, err) : rc;
}

bool
tp_table_indexes_field(const tp_table *table, size_t field)
{
    for (size_t place = 0; place < table->index_count; place++) {
        if (table->indexes[place].field == field)
            return true;
    }
    return false;
}

tp_status
tp_indexes_update(tp_op *call, tp_bytes key, const tp_bytes *before, const tp_bytes *after,
                  tp_error *err)
{
    /* Check them all before changing any, so that even without a log a refusal leaves no trace. */
    tp_status rc = TP_OK;
    for (int pass = 0; pass < 2; pass++) {
        for (size_t place = 0; rc == TP_OK && place < call->table->index_count; place++) {
            entry from, to;
            rc = make_entry(call, place, key, before, &from, err);
            if (rc == TP_OK)
                rc = make_entry(call, place, key, after, &to, err);
            if (rc == TP_OK && !tp_bytes_equal(from.key, to.key))
                rc = (pass == 0 ? prepare_move : make_move)(call, place, &from, &to, err);
        }
    }
    return rc;
}

/* ---- Building ---- */

/* Entries go in as sorted runs, so that a run visits each page once, however small the cache. */
enum {
    RUN_BYTES = 12 << 20
};

typedef struct builder {
    size_t place;
    tp_vector run;   /* For each entry its key and its field, as strings. */
    tp_vector order; /* Pointers into run, once that has stopped growing. */
    size_t count;
} builder;

static tp_reader
read_queued(const uint8_t *queued)
{
    return tp_reader_of(tp_bytes_of(queued, RUN_BYTES));
}

static int
compare_queued(const void *a, const void *b)
{
    tp_reader x = read_queued(*(const uint8_t *const *)a);
    tp_reader y = read_queued(*(const uint8_t *const *)b);
    return tp_bytes_compare(tp_read_string(&x), tp_read_string(&y));
}

static void
sort_blocking(void *argument)
{
    builder *state = argument;
    const uint8_t **order = (void *)state->order.data;
    tp_reader reader = tp_reader_of(tp_vector_bytes(&state->run));
    for (size_t i = 0; i < state->count; i++) {
        order[i] = reader.at;
        (void)tp_read_string(&reader);
        (void)tp_read_string(&reader);
    }
    qsort(order, state->count, sizeof *order, compare_queued);
}

static tp_status
insert_run(tp_op *call, builder *state, tp_error *err)
{
    const uint8_t **order = (void *)tp_vector_room(&state->order, state->count * sizeof *order);
    if (order == NULL)
        return tp_fail_memory(err);
    tp_process_block(tp_txns_context(tp_txn_manager(call->txn))->dir->process, TP_BLOCKING_READ,
                     sort_blocking, state);

    tp_status rc = TP_OK;
    for (size_t i = 0; rc == TP_OK && i < state->count; i++) {
        tp_reader reader = read_queued(order[i]);
        entry item;
        item.key = tp_read_string(&reader);
        item.field = tp_read_string(&reader);
        item.component_size = tp_component_size(item.key, type_of(call->table, state->place));
        rc = check_unique(call, state->place, &item, err);
        if (rc == TP_OK)
            rc = add_entry(call, state->place, &item, err);
        if (rc == TP_OK)
            rc = tp_txn_pace(call->txn, err);
    }
    state->run.size = state->count = 0;
    return rc;
}

static tp_status
queue_record(tp_op *call, void *context, tp_bytes key, tp_bytes record, tp_error *err)
{
    builder *state = context;
    entry item;
    tp_status rc = make_entry(call, state->place, key, &record, &item, err);
    if (rc != TP_OK || item.key.size == 0)
        return rc;

    /* The field is kept only to name a duplicate. */
    tp_bytes field = call->table->index_info[state->place].unique ? item.field : (tp_bytes){0};
    uint8_t *at = tp_vector_room(&state->run, item.key.size + field.size + 2 * TP_VARINT_BYTES_MAX);
    if (at == NULL)
        return tp_fail_memory(err);
    state->run.size =
        (size_t)(tp_emit_string(tp_emit_string(at, item.key), field) - state->run.data);
    state->count++;
    bool full = state->run.size + state->count * sizeof at >= RUN_BYTES;
    return full ? insert_run(call, state, err) : TP_OK;
}

tp_status
tp_index_build(tp_op *call, size_t place, tp_error *err)
{
    builder state = {.place = place};
    tp_status rc = tp_op_each_record(call, queue_record, &state, err);
    if (rc == TP_OK && state.count > 0)
        rc = insert_run(call, &state, err);
    tp_vector_free(&state.run);
    tp_vector_free(&state.order);
    return rc;
}

/* ---- Checking ---- */

typedef struct sweep {
    size_t place;
    uint64_t entries;
} sweep;

static tp_status
check_record(tp_op *call, void *context, tp_bytes key, tp_bytes record, tp_error *err)
{
    sweep *state = context;
    entry item;
    tp_status rc = make_entry(call, state->place, key, &record, &item, err);
    if (rc != TP_OK || item.key.size == 0)
        return rc;

    bool found;
    state->entries++;
    rc = tp_btree_get(call->txn, call->table->indexes[state->place].space, item.key, NULL, &found,
                      err);
    if (rc == TP_OK)
        rc = found ? check_unique(call, state->place, &item, err) : TP_EXISTS;
    return rc == TP_EXISTS ? fail_entry(call, state->place, err) : rc;
}

tp_status
tp_index_verify(tp_op *call, size_t place, tp_verify_totals *totals, tp_error *err)
{
    tp_verify_totals own = {0};
    sweep state = {.place = place};
    tp_status rc = tp_btree_verify(call->txn, call->table->indexes[place].space, &own, err);
    if (rc == TP_OK)
        rc = tp_op_each_record(call, check_record, &state, err);
    if (rc == TP_OK && own.records != state.entries)
        return fail_entry(call, place, err);
    totals->pages += own.pages;
    totals->free_pages += own.free_pages;
    totals->index_entries += own.records;
    return rc;
}
