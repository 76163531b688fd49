/*
 * verify.c - checking both trees of a space, and that they and the free list cover it exactly.
 */
#include "btree/tree.h"
#include "os/os.h"

typedef struct checker {
    tp_txn *txn;
    tp_space *space;
    uint32_t page_count;
    uint8_t *seen; /* A bit for each page. */
    uint64_t nodes, cells, pieces_referred_to;
} checker;

/* What the check of one node keeps while it waits for those below. */
typedef struct level_state {
    uint8_t node[TP_PAGE_BYTES];
    uint8_t keys[2][TP_BTREE_KEY_BYTES_MAX];
} level_state;

static tp_status
fail_node(const checker *check, uint32_t number, const char *fault, tp_error *err)
{
    return tp_fail_page(err, tp_space_file(check->space), number, fault);
}

static tp_status
copy_node(checker *check, uint32_t number, uint8_t *node, tp_error *err)
{
    if (number >= check->page_count || check->seen[number / 8] & 1U << number % 8)
        return fail_node(check, number, "is linked twice, or lies past the end", err);
    check->seen[number / 8] |= (uint8_t)(1U << number % 8);
    check->nodes++;

    tp_work work;
    tp_page *page;
    tp_status rc;
    tp_work_begin(&work, check->txn, check->space);
    while ((rc = tp_work_page(&work, number, TP_PAGE_NODE, &page, err)) == TP_AGAIN)
        continue;
    if (rc == TP_OK)
        memcpy(node, page->bytes, TP_PAGE_BYTES);
    tp_work_end(&work);
    return rc == TP_OK ? tp_txn_pace(check->txn, err) : rc;
}

/* What is wrong with a node that should hold keys of this span, or NULL. */
static const char *
fault_of(level_state *state, const tp_span *span)
{
    const uint8_t *node = state->node;
    tp_bytes prefix = tp_node_prefix(node);
    if (prefix.size > 0 && (span->endless || tp_shared_prefix(prefix, span->low) < prefix.size ||
                            tp_shared_prefix(prefix, span->high) < prefix.size))
        return "has a prefix that its bounds do not share";
    if (!tp_node_heads_right(node))
        return "has a slot that does not match its key";

    tp_bytes previous = span->low;
    for (size_t slot = 0; slot < tp_node_count(node); slot++) {
        tp_bytes key = tp_node_key(node, slot, state->keys[slot % 2]);
        int order = tp_bytes_compare(previous, key);
        if (order > 0 || (order == 0 && slot > 0) ||
            (!span->endless && tp_bytes_compare(key, span->high) >= 0))
            return "has keys out of order";
        previous = key;
    }
    return NULL;
}

static tp_status
check_leaf(checker *check, const uint8_t *node, tp_error *err)
{
    tp_status rc = TP_OK;
    for (size_t slot = 0; rc == TP_OK && slot < tp_node_count(node); slot++) {
        tp_cell cell = tp_node_cell(node, slot);
        if (cell.large)
            rc = tp_btree_count_pieces(check->txn, check->space, cell.value,
                                       &check->pieces_referred_to, err);
        check->cells++;
    }
    return rc;
}

/* Each call is a level lower, so there are at most TREE_HEIGHT_MAX. */
static tp_status
check_node(checker *check, uint32_t number, int level, const tp_span *span, tp_error *err)
{
    level_state *state = tp_os_alloc(sizeof *state);
    if (state == NULL)
        return tp_fail_memory(err);
    const uint8_t *node = state->node;
    tp_status rc = copy_node(check, number, state->node, err);
    if (rc == TP_OK) {
        int found = (int)tp_node_level(node);
        bool level_right = level < 0 ? found < TREE_HEIGHT_MAX : found == level;
        const char *fault = level_right ? fault_of(state, span) : "is at the wrong level";
        rc = fault != NULL ? fail_node(check, number, fault, err) : TP_OK;
        level = found;
    }
    if (rc == TP_OK && level == 0)
        rc = check_leaf(check, node, err);

    tp_span below = *span;
    for (size_t child = 0; rc == TP_OK && level > 0 && child <= tp_node_count(node); child++) {
        bool last = child == tp_node_count(node);
        below.endless = last && span->endless;
        below.high = last ? span->high : tp_node_key(node, child, state->keys[child % 2]);
        rc = check_node(check, tp_node_child(node, child), level - 1, &below, err);
        below.low = below.high;
    }
    tp_os_free(state);
    return rc;
}

tp_status
tp_btree_verify(tp_txn *txn, tp_space *space, tp_verify_totals *totals, tp_error *err)
{
    tp_meta meta;
    tp_status rc = tp_space_verify(txn, space, &meta, err);
    if (rc != TP_OK)
        return rc;
    checker check = {.txn = txn, .space = space, .page_count = meta.page_count};
    check.seen = tp_os_alloc_zeroed(meta.page_count / 8 + 1);
    if (check.seen == NULL)
        return tp_fail_memory(err);

    const tp_span all = {.endless = true};
    rc = check_node(&check, TP_ROOT_RECORDS, -1, &all, err);
    uint64_t records = check.cells;
    if (rc == TP_OK)
        rc = check_node(&check, TP_ROOT_PIECES, -1, &all, err);
    tp_os_free(check.seen);

    if (rc == TP_OK && check.cells - records != check.pieces_referred_to)
        return fail_node(&check, TP_ROOT_PIECES, "leads to pieces that belong to no value", err);
    if (rc == TP_OK && 1 + check.nodes + meta.free_count != meta.page_count)
        return fail_node(&check, 0, "counts pages that are neither in use nor free", err);
    totals->pages += meta.page_count;
    totals->free_pages += meta.free_count;
    totals->records += records;
    return rc;
}
