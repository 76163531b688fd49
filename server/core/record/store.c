/*
 * store.c - one face for B-tree and recno tables.  A record number is an ordered integer as a key.
 */
#include "record/table.h"

tp_status
tp_key_scalar(tp_value value, tp_type type, const tp_role *role, tp_scalar *scalar_out,
              tp_error *err)
{
    tp_status rc = tp_scalar_encode(value, type, role, scalar_out, err);
    if (rc == TP_OK && scalar_out->bytes.size > TP_KEY_BYTES_MAX)
        return tp_fail(err, TP_LIMIT, "a key for table \"%s\" has %zu bytes; the limit is %d",
                       role->table, scalar_out->bytes.size, TP_KEY_BYTES_MAX);
    return rc;
}

tp_bytes
tp_store_lock_key(const tp_table *table, tp_bytes key)
{
    if (table->schema.duplicates)
        key.size = tp_component_size(key, table->schema.key);
    return key;
}

const char *
tp_key_show(tp_bytes key, tp_type type, char *text, size_t text_size)
{
    assert(text_size >= TP_NUMBER_TEXT_BYTES);
    tp_reader reader = tp_reader_of(key);
    int64_t number = type == TP_INT ? tp_read_ordered(&reader) : 0;
    if (type != TP_INT || reader.bad)
        return tp_escape(key, text, text_size);
    tp_number_format(tp_value_int(number), text);
    return text;
}

tp_status
tp_position_key(const tp_table *table, tp_bytes position, bool in_index, tp_bytes *key_out,
                tp_error *err)
{
    tp_reader reader = tp_reader_of(position);
    bool valid = tp_read8(&reader) == (in_index ? TP_POSITION_IN_INDEX : TP_POSITION_IN_TABLE);
    tp_bytes key = tp_read_rest(&reader);
    if (in_index)
        valid &= key.size < TP_BTREE_KEY_BYTES_MAX;
    else if (table->schema.duplicates)
        valid &= key.size < TP_BTREE_KEY_BYTES_MAX && tp_store_lock_key(table, key).size > 0;
    else if (table->schema.key == TP_INT)
        valid &= key.size > 0 && tp_component_size(key, TP_INT) == key.size;
    else
        valid &= key.size <= TP_KEY_BYTES_MAX;
    if (!valid)
        return tp_fail(err, TP_INVALID, "the position is not one from such a scan of table \"%s\"",
                       table->name);
    *key_out = key;
    return TP_OK;
}

tp_status
tp_store_fail(const tp_op *call, const tp_space *space, const char *fault, tp_error *err)
{
    char name[TP_FILE_NAME_BYTES];
    tp_file_name(name, TP_DATA_PREFIX, tp_space_id(space));
    return tp_fail(err, TP_CORRUPT, "\"%s/%s\", of table \"%s\", is damaged: %s" TP_ADVICE_RESTORE,
                   tp_txns_context(tp_txn_manager(call->txn))->dir->path, name, call->table->name,
                   fault);
}

tp_status
tp_store_decode(const tp_op *call, tp_bytes record, tp_field *fields, tp_value *value_out,
                tp_error *err)
{
    if (tp_record_decode(&call->table->schema, record, fields, value_out))
        return TP_OK;
    return tp_store_fail(call, call->table->space, "a record is malformed", err);
}

/* ---- Records ---- */

static bool
is_recno(const tp_op *call)
{
    return call->table->schema.method == TP_RECNO;
}

/* 0, which no record has, for a key below 1.  *longer_out says if more follows the number. */
static uint64_t
number_of(tp_bytes key, bool *longer_out)
{
    tp_reader reader = tp_reader_of(key);
    int64_t number = tp_read_ordered(&reader);
    *longer_out = reader.left > 0;
    return reader.bad || number < 0 ? 0 : (uint64_t)number;
}

tp_status
tp_store_get(tp_op *call, tp_bytes key, tp_vector *value, bool *found_out, tp_error *err)
{
    if (!is_recno(call))
        return tp_btree_get(call->txn, call->table->space, key, value, found_out, err);
    return tp_recno_get(call->txn, tp_table_recno(call->table), number_of(key, &(bool){false}),
                        value, found_out, err);
}

tp_status
tp_store_check_key(tp_op *call, tp_bytes key, tp_error *err)
{
    if (!is_recno(call))
        return TP_OK;
    uint64_t number = number_of(key, &(bool){false}), last;
    tp_status rc = tp_recno_last(call->txn, tp_table_recno(call->table), &last, err);
    if (rc == TP_OK && (number == 0 || number > last)) {
        char shown[TP_NUMBER_TEXT_BYTES];
        return tp_fail(err, TP_NOTFOUND,
                       "table \"%s\" has no record %s: its numbers run from 1 to %" PRIu64
                       "; append to add one",
                       call->table->name, tp_key_show(key, TP_INT, shown, sizeof shown), last);
    }
    return rc;
}

tp_status
tp_store_put(tp_op *call, tp_bytes key, tp_bytes value, tp_error *err)
{
    call->use->wrote = true;
    if (!is_recno(call))
        return tp_btree_put(call->txn, call->table->space, key, value, err);
    return tp_recno_set(call->txn, tp_table_recno(call->table), number_of(key, &(bool){false}),
                        &value, err);
}

tp_status
tp_store_patch(tp_op *call, tp_bytes key, tp_patcher *patcher, void *context, bool *patched_out,
               tp_error *err)
{
    *patched_out = false;
    if (is_recno(call))
        return TP_OK;
    tp_status rc =
        tp_btree_patch(call->txn, call->table->space, key, patcher, context, patched_out, err);
    call->use->wrote |= *patched_out;
    return rc;
}

tp_status
tp_store_delete(tp_op *call, tp_bytes key, bool *found_out, tp_error *err)
{
    call->use->wrote = true;
    if (!is_recno(call))
        return tp_btree_delete(call->txn, call->table->space, key, found_out, err);
    tp_status rc = tp_store_get(call, key, NULL, found_out, err);
    if (rc != TP_OK || !*found_out)
        return rc;
    return tp_recno_set(call->txn, tp_table_recno(call->table), number_of(key, &(bool){false}),
                        NULL, err);
}

typedef struct numbered_visit {
    tp_cell_visitor *visit;
    void *context;
} numbered_visit;

static bool
visit_numbered(void *context, uint64_t number, tp_bytes value)
{
    const numbered_visit *outer = context;
    uint8_t key[TP_ORDERED_BYTES_MAX];
    tp_cell cell = {tp_bytes_between(key, tp_emit_ordered(key, (int64_t)number)), value, false};
    return outer->visit(outer->context, &cell);
}

tp_status
tp_store_visit(tp_op *call, const tp_span *span, bool reverse, tp_cell_visitor *visit,
               void *context, tp_error *err)
{
    if (!is_recno(call))
        return tp_btree_visit(call->txn, call->table->space, span, reverse, visit, context, err);

    /* A bound is empty, a number, or a number and a zero byte: the string just above it. */
    bool above;
    uint64_t first = number_of(span->low, &above), end = UINT64_MAX;
    first += above;
    if (!span->endless) {
        end = number_of(span->high, &above);
        end += above;
    }
    return tp_recno_visit(call->txn, tp_table_recno(call->table), first, tp_max(end, 1) - 1,
                          reverse, visit_numbered, &(numbered_visit){visit, context}, err);
}

typedef struct first_key {
    uint8_t *room;
    tp_bytes key;
} first_key;

static bool
keep_first(void *context, const tp_cell *cell)
{
    first_key *first = context;
    first->key = tp_bytes_between(first->room, tp_bytes_copy(first->room, cell->key));
    return false;
}

tp_status
tp_store_find_in_group(tp_op *call, tp_space *space, tp_bytes group, bool last, uint8_t *room,
                       tp_bytes *key_out, tp_error *err)
{
    uint8_t above[TP_BTREE_KEY_BYTES_MAX];
    tp_span span = {group, {above, group.size}, false};
    tp_bytes_copy(above, group);
    span.endless = !tp_key_successor(above, &span.high.size);

    first_key first = {.room = room};
    tp_status rc = tp_btree_visit(call->txn, space, &span, last, keep_first, &first, err);
    *key_out = first.key;
    return rc;
}
