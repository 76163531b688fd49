/*
 * scan.c - reading records in order.
 *
 * Where a batch ends is not known until it has been read.  So it is first gathered without a lock,
 * and the span that it covered is then locked.  If the space has not changed meanwhile the batch is
 * right; otherwise it is gathered again, from the span that now holds still.
 */
#include "record/table.h"

enum {
    DEFAULT_LIMIT = 1000,
    BATCH_DATA_BYTES = 1 << 20,
    BATCH_MEMORY_BYTES = 8 << 20, /* For the rows themselves, however small their data. */
    BOUND_BYTES_MAX = TP_BTREE_KEY_BYTES_MAX + 1,
};

/* A span that owns its bounds. */
typedef struct bounds {
    tp_span span;
    uint8_t low[BOUND_BYTES_MAX], high[BOUND_BYTES_MAX];
} bounds;

/* Parts of the workspace's bytes, which move as they grow. */
typedef struct extent {
    size_t at, size;
} extent;

typedef struct item {
    extent position;
    extent key; /* The record's, as stored. */
    extent value;
    bool large;
} item;

typedef struct scan {
    tp_op *call;
    tp_space *space;
    bool in_index;
    bool grouped; /* Its keys start with a component, of this type. */
    tp_type type;
    bool groups_locked; /* Writers lock that component alone. */
    bool reverse, for_update;
    size_t limit;
    bounds left; /* Still to be read. */
    bool more;
    bool out_of_memory;
} scan;

static tp_bytes
bytes_at(const tp_op *call, extent part)
{
    return tp_bytes_of(call->workspace->bytes.data + part.at, part.size);
}

static item *
items_of(const tp_op *call)
{
    return (void *)call->workspace->items.data;
}

static size_t
item_count(const tp_op *call)
{
    return call->workspace->items.size / sizeof(item);
}

static tp_bytes
scanned_key(const tp_op *call, const item *row)
{
    return tp_bytes_after(bytes_at(call, row->position), 1);
}

/* ---- Bounds ---- */

static void
bounds_init(bounds *all)
{
    all->span = (tp_span){{all->low, 0}, {all->high, 0}, true};
}

/* With just_above, the bound is the lowest string above key. */
static void
raise_low(bounds *range, tp_bytes key, bool just_above)
{
    if (tp_bytes_compare(key, range->span.low) < 0)
        return;
    *tp_bytes_copy(range->low, key) = 0;
    range->span.low.size = key.size + just_above;
}

static void
lower_high(bounds *range, tp_bytes key, bool just_above)
{
    if (!range->span.endless && tp_bytes_compare(key, range->span.high) >= 0)
        return;
    *tp_bytes_copy(range->high, key) = 0;
    range->span.high.size = key.size + just_above;
    range->span.endless = false;
}

typedef enum bound_kind {
    BOUND_FROM,
    BOUND_TO,
    BOUND_EQUAL,
    BOUND_PREFIX
} bound_kind;

static tp_status
apply_bound(scan *state, const tp_value *value, bound_kind kind, const tp_role *role, tp_error *err)
{
    if (value == NULL)
        return TP_OK;
    if (kind == BOUND_PREFIX && tp_type_numeric(state->type))
        return tp_fail(err, TP_INVALID,
                       "a prefix needs bytes or text, and this %s of table \"%s\" is %s",
                       role->what, role->table, tp_type_name(state->type));
    tp_scalar scalar;
    tp_status rc = tp_key_scalar(*value, state->type, role, &scalar, err);
    if (rc != TP_OK)
        return rc;

    uint8_t room[TP_COMPONENT_BYTES_MAX];
    tp_bytes key =
        tp_bytes_between(room, state->grouped ? tp_emit_component(room, scalar.bytes, state->type)
                                              : tp_emit_key(room, scalar.bytes, state->type));
    if (kind == BOUND_PREFIX && state->grouped)
        key.size -= 2; /* The component's end. */

    if (kind != BOUND_TO)
        raise_low(&state->left, key, false);
    if (kind == BOUND_FROM)
        return TP_OK;
    if (kind != BOUND_PREFIX && !state->grouped)
        lower_high(&state->left, key, true);
    else if (tp_key_successor(room, &key.size))
        lower_high(&state->left, key, false);
    return TP_OK;
}

/* Leave key, and all before it in the scan's direction, behind. */
static void
pass(scan *state, tp_bytes key)
{
    if (state->reverse)
        lower_high(&state->left, key, false);
    else
        raise_low(&state->left, key, true);
}

static void
scan_init(scan *state, tp_op *call)
{
    const tp_table *table = call->table;
    memset(state, 0, offsetof(scan, left));
    state->call = call;
    state->space = table->space;
    state->grouped = state->groups_locked = table->schema.duplicates;
    state->type = table->schema.key;
    state->limit = DEFAULT_LIMIT;
    state->more = state->out_of_memory = false;
    bounds_init(&state->left);
}

static tp_status
plan(scan *state, const tp_scan_options *options, tp_error *err)
{
    const tp_table *table = state->call->table;
    tp_role role = {table->name, "key", NULL};
    tp_status rc = TP_OK;
    if (options->index != NULL) {
        size_t place;
        rc = tp_index_find(table, options->index, &place, err);
        if (rc != TP_OK)
            return rc;
        state->space = table->indexes[place].space;
        state->in_index = state->grouped = true;
        state->groups_locked = table->index_info[place].unique;
        state->type = table->schema.fields[table->indexes[place].field].type;
        role = (tp_role){table->name, "field", table->index_info[place].field};
    }
    size_t row_bytes = sizeof(item) + sizeof(tp_row) + table->schema.field_count * sizeof(tp_field);
    state->limit = tp_min(options->limit == 0 ? DEFAULT_LIMIT : options->limit,
                          BATCH_MEMORY_BYTES / row_bytes);
    state->reverse = options->reverse;
    state->for_update = options->for_update;

    const tp_value *given[] = {[BOUND_FROM] = options->from,
                               [BOUND_TO] = options->to,
                               [BOUND_EQUAL] = options->equal,
                               [BOUND_PREFIX] = options->prefix};
    for (bound_kind kind = BOUND_FROM; rc == TP_OK && kind <= BOUND_PREFIX; kind++)
        rc = apply_bound(state, given[kind], kind, &role, err);

    tp_bytes after;
    if (rc == TP_OK && options->after.size > 0 &&
        (rc = tp_position_key(table, options->after, state->in_index, &after, err)) == TP_OK)
        pass(state, after);
    return rc;
}

/* ---- Gathering ---- */

static bool
batch_full(const scan *state)
{
    return item_count(state->call) >= state->limit ||
           state->call->workspace->bytes.size >= BATCH_DATA_BYTES;
}

static bool
gather_cell(void *context, const tp_cell *cell)
{
    scan *state = context;
    tp_vector *bytes = &state->call->workspace->bytes;
    state->more = batch_full(state);
    if (state->more)
        return false;

    size_t size = 1 + cell->key.size + cell->value.size;
    item added = {.position = {bytes->size, 1 + cell->key.size},
                  .key = {bytes->size + 1, cell->key.size},
                  .value = {bytes->size + 1 + cell->key.size, cell->value.size},
                  .large = cell->large};
    uint8_t *at = tp_vector_room(bytes, size);
    state->out_of_memory = at == NULL || !tp_vector_append(&state->call->workspace->items,
                                                           (tp_bytes){&added, sizeof added});
    if (state->out_of_memory)
        return false;
    *at++ = state->in_index ? TP_POSITION_IN_INDEX : TP_POSITION_IN_TABLE;
    tp_bytes_copy(tp_bytes_copy(at, cell->key), cell->value);
    bytes->size += size;
    return true;
}

/* Add a span's cells to the batch until it is full; state->more says whether any are left over. */
static tp_status
gather(scan *state, const tp_span *span, tp_error *err)
{
    tp_op *call = state->call;
    state->more = false;
    tp_status rc =
        state->in_index
            ? tp_btree_visit(call->txn, state->space, span, state->reverse, gather_cell, state, err)
            : tp_store_visit(call, span, state->reverse, gather_cell, state, err);
    return rc == TP_OK && state->out_of_memory ? tp_fail_memory(err) : rc;
}

static tp_status
lock_covered(scan *state, tp_span span, tp_error *err)
{
    /* A writer may lock a whole group by its component, which sorts below the group's keys. */
    size_t component = state->groups_locked ? tp_component_size(span.low, state->type) : 0;
    if (component > 0 && !tp_span_empty(&span))
        span.low.size = component;
    return tp_op_lock_span(state->call, state->space, &span,
                           state->for_update ? TP_LOCK_U : TP_LOCK_S, err);
}

/* Gather and lock what fits of the span that is left.  May come out short if it had to wait. */
static tp_status
gather_locked(scan *state, tp_error *err)
{
    tp_op *call = state->call;
    tp_workspace *workspace = call->workspace;
    size_t items_size = workspace->items.size, bytes_size = workspace->bytes.size;
    uint64_t changes = tp_space_changes(state->space);
    tp_status rc = gather(state, &state->left.span, err);
    if (rc != TP_OK)
        return rc;

    bounds covered;
    bool partial = state->more;
    bounds_init(&covered);
    raise_low(&covered, state->left.span.low, false);
    if (!state->left.span.endless)
        lower_high(&covered, state->left.span.high, false);
    if (partial) {
        tp_bytes last = scanned_key(call, &items_of(call)[item_count(call) - 1]);
        if (state->reverse)
            raise_low(&covered, last, false);
        else
            lower_high(&covered, last, true);
    }
    rc = lock_covered(state, covered.span, err);
    if (rc != TP_OK || tp_space_changes(state->space) == changes)
        return rc;

    workspace->items.size = items_size;
    workspace->bytes.size = bytes_size;
    rc = gather(state, &covered.span, err);
    if (partial && !state->more) {
        state->more = true;
        if (state->reverse)
            lower_high(&state->left, covered.span.low, false);
        else
            raise_low(&state->left, covered.span.high, false);
    }
    return rc;
}

/* ---- Completing the rows ---- */

static tp_status
fail_keys(const scan *state, tp_error *err)
{
    return tp_store_fail(state->call, state->space, "a key is malformed or leads nowhere", err);
}

/* Lock the row's record if the span does not, and read its value if the cell did not hold that. */
static tp_status
complete(scan *state, item *row, tp_error *err)
{
    tp_op *call = state->call;
    const tp_table *table = call->table;
    tp_vector *bytes = &call->workspace->bytes;
    if (state->in_index) {
        size_t component = tp_component_size(bytes_at(call, row->key), state->type);
        if (component == 0)
            return fail_keys(state, err);
        row->key = (extent){row->key.at + component, row->key.size - component};
    }

    tp_status rc = TP_OK;
    if (state->in_index || state->for_update)
        rc = tp_op_lock_key(call, table->space, tp_store_lock_key(table, bytes_at(call, row->key)),
                            state->for_update ? TP_LOCK_X : TP_LOCK_S, err);
    if (rc != TP_OK || (!state->in_index && !row->large))
        return rc;

    size_t start = bytes->size;
    bool found = true;
    if (state->in_index) {
        uint8_t key[TP_BTREE_KEY_BYTES_MAX];
        tp_bytes_copy(key, bytes_at(call, row->key));
        rc = tp_store_get(call, tp_bytes_of(key, row->key.size), bytes, &found, err);
    } else {
        rc = tp_btree_load(call->txn, table->space, bytes_at(call, row->value), bytes, err);
    }
    row->value = (extent){start, bytes->size - start};
    return rc == TP_OK && !found ? fail_keys(state, err) : rc;
}

static tp_status
complete_all(scan *state, tp_error *err)
{
    tp_op *call = state->call;
    size_t gathered = call->workspace->bytes.size;
    tp_status rc = TP_OK;
    for (size_t i = 0; rc == TP_OK && i < item_count(call); i++) {
        if (call->workspace->bytes.size - gathered >= BATCH_DATA_BYTES) {
            call->workspace->items.size = i * sizeof(item);
            state->more = true;
            break;
        }
        rc = complete(state, &items_of(call)[i], err);
        if (rc == TP_OK && (state->in_index || state->for_update))
            rc = tp_txn_pace(call->txn, err);
    }
    return rc;
}

static void
clear_batch(tp_workspace *workspace)
{
    workspace->items.size = workspace->bytes.size = 0;
}

/* A duplicate's key has to be unescaped, into *room, which moves on. */
static bool
decode_key(const tp_schema *schema, tp_bytes stored, uint8_t **room, tp_value *key_out)
{
    if (schema->key == TP_INT) {
        tp_reader reader = tp_reader_of(stored);
        *key_out = tp_value_int(tp_read_ordered(&reader));
        return !reader.bad;
    }
    if (schema->duplicates) {
        uint8_t *start = *room;
        stored.size = tp_component_size(stored, schema->key);
        if (stored.size == 0)
            return false;
        *room = tp_component_unescape(start, stored);
        stored = tp_bytes_between(start, *room);
    }
    *key_out = tp_scalar_decode(stored, schema->key);
    return true;
}

static tp_status
make_rows(scan *state, tp_rows *rows_out, tp_error *err)
{
    tp_op *call = state->call;
    tp_workspace *workspace = call->workspace;
    const tp_schema *schema = &call->table->schema;
    size_t count = item_count(call), key_bytes = 0;
    for (size_t i = 0; schema->duplicates && i < count; i++)
        key_bytes += items_of(call)[i].key.size;

    tp_row *rows = (void *)tp_vector_room(&workspace->rows, count * sizeof *rows);
    tp_field *fields =
        (void *)tp_vector_room(&workspace->fields, count * schema->field_count * sizeof *fields);
    uint8_t *keys = tp_vector_room(&workspace->bytes, key_bytes);
    if (rows == NULL || fields == NULL || keys == NULL)
        return tp_fail_memory(err);

    for (size_t i = 0; i < count; i++, fields += schema->field_count) {
        const item *row = &items_of(call)[i];
        rows[i].position = bytes_at(call, row->position);
        if (!decode_key(schema, bytes_at(call, row->key), &keys, &rows[i].key))
            return fail_keys(state, err);
        tp_status rc =
            tp_store_decode(call, bytes_at(call, row->value), fields, &rows[i].value, err);
        if (rc != TP_OK)
            return rc;
    }
    *rows_out = (tp_rows){rows, count, state->more};
    return TP_OK;
}

/* ---- The calls ---- */

static tp_status
run_scan(tp_op *call, const tp_scan_options *options, tp_rows *rows_out, tp_error *err)
{
    scan state;
    scan_init(&state, call);
    tp_status rc = plan(&state, options, err);
    if (rc != TP_OK)
        return rc;

    clear_batch(call->workspace);
    do {
        rc = gather_locked(&state, err);
    } while (rc == TP_OK && state.more && !batch_full(&state));
    if (rc == TP_OK)
        rc = complete_all(&state, err);
    return rc == TP_OK ? make_rows(&state, rows_out, err) : rc;
}

tp_status
tp_scan(tp_txn *txn, const char *table, const tp_scan_options *options, tp_rows *rows_out,
        tp_error *err)
{
    static const tp_scan_options everything = {0};
    options = options != NULL ? options : &everything;
    tp_op call;
    tp_status rc =
        tp_op_begin_records(&call, txn, table, options->for_update ? TP_LOCK_IX : TP_LOCK_IS, err);
    return tp_op_end(&call, rc == TP_OK ? run_scan(&call, options, rows_out, err) : rc, err);
}

tp_status
tp_op_each_record(tp_op *call, tp_record_handler *handle, void *context, tp_error *err)
{
    scan state;
    tp_status rc;
    scan_init(&state, call);
    do {
        clear_batch(call->workspace);
        rc = gather(&state, &state.left.span, err);
        if (rc == TP_OK)
            rc = complete_all(&state, err);
        for (size_t i = 0; rc == TP_OK && i < item_count(call); i++) {
            const item *row = &items_of(call)[i];
            rc = handle(call, context, bytes_at(call, row->key), bytes_at(call, row->value), err);
            if (rc == TP_OK)
                rc = tp_txn_pace(call->txn, err);
        }
        if (rc == TP_OK && state.more)
            pass(&state, scanned_key(call, &items_of(call)[item_count(call) - 1]));
    } while (rc == TP_OK && state.more);
    return rc;
}

static bool
count_cell(void *context, const tp_cell *cell)
{
    (void)cell;
    ++*(uint64_t *)context;
    return true;
}

tp_status
tp_count(tp_txn *txn, const char *table, uint64_t *count_out, tp_error *err)
{
    tp_op call;
    uint64_t count = 0;
    tp_status rc = tp_op_begin_records(&call, txn, table, TP_LOCK_S, err);
    if (rc == TP_OK)
        rc = tp_store_visit(&call, &(tp_span){.endless = true}, false, count_cell, &count, err);
    if (rc == TP_OK && count_out != NULL)
        *count_out = count;
    return tp_op_end(&call, rc, err);
}
