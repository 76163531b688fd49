/*
 * space.c - data files: their making and reclaiming, and the pages that are free in them.
 *
 * Page 0 holds the file's stamp and, at META_AT, three 32-bit numbers: the count of pages, the
 * first free page, and the count of free pages.  A free page starts with the number of the next.
 *
 * 1. A file has room on disk for a page before the entry that takes it is logged.
 * 2. A file exists, durably, before any entry names it, and until recovery starts after the last.
 *    So a file that recovery misses has been lost.
 */
#include "os/os.h"
#include "txn/private.h"

enum {
    META_AT = 64,
    META_BYTES = 12,
    GROWTH_PAGES_MIN = 8,
    GROWTH_PAGES_MAX = 512,
    SPLIT_LOG_BYTES = 5 << 10, /* Half a page, and what goes with it. */
};

static tp_meta
meta_load(const uint8_t *page)
{
    const uint8_t *at = page + META_AT;
    return (tp_meta){tp_load32(at), tp_load32(at + 4), tp_load32(at + 8)};
}

static uint8_t *
meta_emit(uint8_t *at, tp_meta meta)
{
    tp_store32(at, meta.page_count);
    tp_store32(at + 4, meta.free_head);
    tp_store32(at + 8, meta.free_count);
    return at + META_BYTES;
}

/* ---- Types of edit ---- */

static bool
meta_redo(const tp_txns *txns, tp_page *page, tp_bytes args)
{
    (void)txns;
    if (args.size != META_BYTES || page->bytes[TP_PAGE_KIND_AT] != TP_PAGE_META)
        return false;
    tp_bytes_copy(page->bytes + META_AT, args);
    tp_page_touch(page, META_AT, META_BYTES);
    return true;
}

static bool
format_redo(const tp_txns *txns, tp_page *page, tp_bytes args)
{
    (void)txns;
    if (args.size != 1)
        return false;
    page->bytes[TP_PAGE_KIND_AT] = *(const uint8_t *)args.data;
    return true;
}

static bool
free_redo(const tp_txns *txns, tp_page *page, tp_bytes args)
{
    (void)txns;
    if (args.size != sizeof(uint32_t))
        return false;
    tp_bytes_copy(page->bytes, args);
    page->bytes[TP_PAGE_KIND_AT] = TP_PAGE_FREE;
    return true;
}

void
tp_spaces_define_types(tp_log_type *types)
{
    types[TP_ENTRY_META] = (tp_log_type){"allocation", .touches = true, .redo = meta_redo};
    types[TP_ENTRY_PAGE_FORMAT] =
        (tp_log_type){"page_format", .formats = true, .redo = format_redo};
    types[TP_ENTRY_PAGE_FREE] = (tp_log_type){"page_free", .formats = true, .redo = free_redo};
}

/* ---- The set of spaces ---- */

static tp_status
space_new(tp_txns *txns, uint32_t id, tp_space **space_out, tp_error *err)
{
    tp_space *space = tp_os_alloc_zeroed(sizeof *space);
    if (space == NULL)
        return tp_fail_memory(err);
    tp_status rc = tp_datafile_attach(txns->with.pool, id, &space->file, err);
    if (rc != TP_OK) {
        tp_os_free(space);
        return rc;
    }
    space->txns = txns;
    tp_list_init(&space->in_txns);
    tp_list_init(&space->in_dropped);
    tp_waiters_init(&space->end_waiters);
    tp_map_add(&txns->spaces_by_id, &space->by_id, id);
    *space_out = space;
    return TP_OK;
}

static void
space_free(tp_space *space)
{
    tp_map_remove(&space->txns->spaces_by_id, &space->by_id);
    tp_list_remove(&space->in_txns);
    tp_vector_free(&space->checked);
    tp_os_free(space->attachment);
    tp_os_free(space);
}

static tp_status
space_remove(tp_space *space, tp_error *err)
{
    tp_datafile *file = space->file;
    space_free(space);
    return tp_datafile_remove(file, err);
}

tp_status
tp_spaces_attach(tp_txns *txns, tp_error *err)
{
    tp_vector list = {0};
    tp_status rc = tp_dir_list(txns->with.dir, TP_DATA_PREFIX, &list, err);
    const uint64_t *ids = (const void *)list.data;
    for (size_t i = 0; rc == TP_OK && i < list.size / sizeof *ids && ids[i] < UINT32_MAX; i++) {
        tp_space *space;
        rc = space_new(txns, (uint32_t)ids[i], &space, err);
        if (rc == TP_OK)
            tp_list_insert(&txns->spaces, &space->in_txns);
        txns->with.next_file_id = (uint32_t)tp_max(txns->with.next_file_id, ids[i] + 1);
    }
    tp_vector_free(&list);
    return rc;
}

void
tp_spaces_free(tp_txns *txns)
{
    for (tp_space *space = tp_space_next(txns, NULL), *next; space != NULL; space = next) {
        next = tp_space_next(txns, space);
        space_free(space);
    }
    tp_map_free(&txns->spaces_by_id);
}

tp_space *
tp_space_next(tp_txns *txns, const tp_space *space)
{
    tp_link *next = space == NULL ? txns->spaces.next : space->in_txns.next;
    return next == &txns->spaces ? NULL : TP_CONTAINER(next, tp_space, in_txns);
}

tp_status
tp_space_find(tp_txns *txns, uint32_t id, tp_space **space_out, tp_error *err)
{
    tp_map_link *link = tp_map_find(&txns->spaces_by_id, id);
    if (link == NULL) {
        char name[TP_FILE_NAME_BYTES];
        tp_file_name(name, TP_DATA_PREFIX, id);
        return tp_fail(err, TP_CORRUPT, "\"%s/%s\" is missing" TP_ADVICE_RESTORE,
                       txns->with.dir->path, name);
    }
    *space_out = TP_CONTAINER(link, tp_space, by_id);
    return TP_OK;
}

void **
tp_space_attachment(tp_space *space)
{
    return &space->attachment;
}

uint32_t
tp_space_id(const tp_space *space)
{
    return (uint32_t)space->by_id.key;
}

tp_datafile *
tp_space_file(const tp_space *space)
{
    return space->file;
}

tp_lsn
tp_space_last_commit(const tp_space *space)
{
    return space->last_commit;
}

uint64_t
tp_space_changes(const tp_space *space)
{
    return space->changes;
}

/* ---- Making and reclaiming ---- */

static tp_status
log_file(tp_txn *txn, tp_entry_type type, const tp_space *space, tp_error *err)
{
    uint8_t body[TP_VARINT_BYTES_MAX];
    return tp_txn_log(txn, type, tp_bytes_between(body, tp_emit_varint(body, tp_space_id(space))),
                      NULL, err);
}

static tp_status
write_first_pages(tp_space *space, tp_page_kind kind, uint32_t count, tp_error *err)
{
    uint8_t *blocks = tp_os_alloc_zeroed((size_t)(1 + count) * TP_BLOCK_BYTES);
    if (blocks == NULL)
        return tp_fail_memory(err);
    meta_emit(blocks + META_AT, (tp_meta){.page_count = 1 + count});
    for (size_t i = 0; i <= count; i++)
        blocks[i * TP_BLOCK_BYTES + TP_PAGE_KIND_AT] = i == 0 ? TP_PAGE_META : kind;
    tp_status rc = tp_datafile_create(space->file, blocks, 1 + count, err);
    tp_os_free(blocks);
    return rc;
}

tp_status
tp_space_create(tp_txns *txns, tp_txn *txn, tp_page_kind kind, uint32_t count, tp_space **space_out,
                tp_error *err)
{
    if (txns->with.next_file_id == UINT32_MAX)
        return tp_fail(err, TP_LIMIT, "a database can make %" PRIu32 " files in its life, and has",
                       UINT32_MAX - 1);
    tp_space *space;
    tp_status rc = space_new(txns, txns->with.next_file_id++, &space, err);
    if (rc != TP_OK)
        return rc;

    rc = write_first_pages(space, kind, count, err);
    if (rc == TP_OK && txn != NULL)
        rc = log_file(txn, TP_ENTRY_FILE_CREATE, space, err);
    if (rc != TP_OK) {
        (void)space_remove(space, NULL); /* Or the next open will. */
        return rc;
    }
    tp_list_insert(&txns->spaces, &space->in_txns);
    *space_out = space;
    return TP_OK;
}

tp_status
tp_space_drop(tp_txn *txn, tp_space *space, tp_error *err)
{
    tp_status rc = log_file(txn, TP_ENTRY_FILE_DROP, space, err);
    if (rc == TP_OK)
        tp_list_insert(&txn->family->dropped, &space->in_dropped);
    return rc;
}

void
tp_space_doom(tp_space *space)
{
    space->doomed_before = space->txns->checkpoints_begun + 1;
    tp_txns_want_checkpoint(space->txns);
}

void
tp_space_mark(tp_space *space)
{
    space->marked = true;
}

void
tp_spaces_sweep(tp_txns *txns)
{
    for (tp_space *each = tp_space_next(txns, NULL); each != NULL;
         each = tp_space_next(txns, each)) {
        if (!each->marked && tp_list_empty(&each->in_dropped))
            tp_space_doom(each);
    }
}

/* ---- Room for undo ---- */

/* A sixteenth more, and four, for the splits that go on up the tree. */
static uint64_t
pages_owed(uint64_t threats)
{
    return threats == 0 ? 0 : threats + threats / 16 + 4;
}

uint64_t
tp_space_threat_hold(uint64_t threats)
{
    return pages_owed(threats) * SPLIT_LOG_BYTES;
}

void
tp_space_set_threats(tp_space *space, uint64_t threats)
{
    if (threats == space->threats)
        return;
    tp_log_release(space->txns->with.log, tp_space_threat_hold(space->threats));
    tp_log_hold(space->txns->with.log, tp_space_threat_hold(threats));
    space->threats = threats;
}

void
tp_space_settle_removals(claim *item, uint64_t count)
{
    tp_space *space = item->space;
    item->removals -= count;
    space->removals -= count;
    tp_space_set_threats(space, tp_min(space->threats, space->removals));
}

/* TP_AGAIN if the file had to grow. */
static tp_status
ensure_spare(tp_work *work, tp_meta meta, uint64_t pages, tp_error *err)
{
    tp_space *space = work->space;
    uint64_t needed = meta.page_count + pages - tp_min(pages, meta.free_count);
    space->page_count = (uint32_t)tp_max(space->page_count, meta.page_count);
    if (needed <= tp_max(meta.page_count, tp_datafile_capacity(space->file)))
        return TP_OK;

    uint64_t step = tp_min(tp_max(meta.page_count / 4, GROWTH_PAGES_MIN), GROWTH_PAGES_MAX);
    if (needed + step >= UINT32_MAX)
        return tp_fail(err, TP_LIMIT, "a table or an index has at most %" PRIu32 " pages",
                       UINT32_MAX - GROWTH_PAGES_MAX);
    tp_work_end(work);
    tp_status rc = tp_datafile_grow(space->file, (uint32_t)(needed + step), err);
    if (rc == TP_NOSPACE) {
        if (space->txns->logged_since_checkpoint)
            tp_txns_want_checkpoint(space->txns);
        rc = tp_datafile_grow(space->file, (uint32_t)needed, err);
    }
    return rc == TP_OK ? TP_AGAIN : rc;
}

tp_status
tp_work_cover_threats(tp_work *work, uint64_t *threats, tp_error *err)
{
    tp_meta meta;
    tp_status rc = tp_work_meta(work, &meta, err);
    if (rc != TP_OK)
        return rc;
    *threats = tp_max(work->space->threats, tp_min(*threats, 2 * (uint64_t)meta.page_count));
    work->space->overgrown = true;
    return ensure_spare(work, meta, pages_owed(*threats), err);
}

static uint32_t
pages_wanted(void *context)
{
    tp_space *space = context;
    space->overgrown = space->threats > 0;
    return space->overgrown ? UINT32_MAX : space->page_count + GROWTH_PAGES_MIN;
}

tp_status
tp_txns_reclaim(tp_txns *txns, tp_error *err)
{
    tp_status rc = TP_OK;
    for (tp_space *space = tp_space_next(txns, NULL), *next; rc == TP_OK && space != NULL;
         space = next) {
        next = tp_space_next(txns, space);
        if (space->doomed_before != 0 && space->doomed_before <= txns->checkpoints_begun &&
            space->claim_count == 0)
            rc = space_remove(space, err);
        else if (space->overgrown)
            rc = tp_datafile_shrink(space->file, pages_wanted, space, err);
    }
    return rc;
}

/* ---- Taking and returning pages ---- */

static tp_status
get_meta(tp_work *work, tp_page **page_out, tp_meta *meta_out, tp_error *err)
{
    tp_status rc = tp_work_page(work, 0, TP_PAGE_META, page_out, err);
    if (rc != TP_OK)
        return rc;
    tp_meta meta = meta_load((*page_out)->bytes);
    if (meta.free_head >= meta.page_count || meta.free_count >= meta.page_count ||
        (meta.free_head == 0) != (meta.free_count == 0)) {
        tp_work_end(work);
        return tp_fail_page(err, work->space->file, 0, "miscounts the free pages");
    }
    *meta_out = meta;
    return TP_OK;
}

tp_status
tp_work_meta(tp_work *work, tp_meta *meta_out, tp_error *err)
{
    tp_page *page;
    return get_meta(work, &page, meta_out, err);
}

tp_status
tp_work_has_page(tp_work *work, uint64_t number, bool *has_out, tp_error *err)
{
    tp_space *space = work->space;
    tp_meta meta;
    tp_status rc = TP_OK;
    if (number >= space->pages_seen && (rc = tp_work_meta(work, &meta, err)) == TP_OK)
        space->pages_seen = meta.page_count;
    *has_out = number < space->pages_seen;
    return rc;
}

tp_status
tp_space_meta(tp_space *space, tp_meta *meta_out, tp_error *err)
{
    tp_work work;
    tp_status rc;
    tp_work_begin(&work, NULL, space);
    while ((rc = tp_work_meta(&work, meta_out, err)) == TP_AGAIN)
        continue;
    tp_work_end(&work);
    return rc;
}

tp_status
tp_work_allocate(tp_work *work, tp_page **page_out, tp_error *err)
{
    assert(work->entry.edit_count == 0);
    tp_space *space = work->space;
    tp_page *meta_page;
    tp_meta meta;
    tp_status rc = get_meta(work, &meta_page, &meta, err);
    if (rc == TP_OK)
        rc = ensure_spare(work, meta,
                          1 + (tp_txn_undoing(work->txn) ? 0 : pages_owed(space->threats)), err);
    if (rc != TP_OK)
        return rc;

    if (meta.free_head != 0) {
        rc = tp_work_page(work, meta.free_head, TP_PAGE_FREE, page_out, err);
        if (rc != TP_OK)
            return rc;
        meta.free_head = tp_load32((*page_out)->bytes);
        meta.free_count--;
    } else {
        rc = tp_step_blank(&work->step, space->file, meta.page_count, page_out, err);
        if (rc != TP_OK)
            return rc;
        work->born = *page_out;
        space->page_count = ++meta.page_count;
    }
    tp_work_stage(work, TP_ENTRY_META, meta_page, meta_emit(tp_work_args(work), meta));
    return TP_OK;
}

tp_status
tp_work_free(tp_work *work, tp_page *page, tp_error *err)
{
    tp_page *meta_page;
    tp_meta meta;
    tp_status rc = get_meta(work, &meta_page, &meta, err);
    if (rc != TP_OK)
        return rc;

    uint8_t *at = tp_work_args(work);
    tp_store32(at, meta.free_head);
    tp_work_stage(work, TP_ENTRY_PAGE_FREE, page, at + sizeof meta.free_head);
    meta.free_head = page->number;
    meta.free_count++;
    tp_work_stage(work, TP_ENTRY_META, meta_page, meta_emit(tp_work_args(work), meta));
    return TP_OK;
}

tp_status
tp_work_extend(tp_work *work, tp_page_kind kind, tp_error *err)
{
    tp_page *page;
    tp_status rc = tp_work_allocate(work, &page, err);
    if (rc != TP_OK)
        return rc;
    uint8_t *at = tp_work_args(work);
    *at++ = (uint8_t)kind;
    tp_work_stage(work, TP_ENTRY_PAGE_FORMAT, page, at);

    /* Never undone, but the transaction's own, so that its commit waits for it. */
    return tp_work_apply(work, TP_EFFECT_PLAIN, err);
}

void
tp_space_hold_end(tp_space *space)
{
    space->end_holders++;
}

void
tp_space_release_end(tp_space *space)
{
    if (--space->end_holders == 0)
        tp_process_wake_all(space->txns->process, &space->end_waiters);
}

tp_status
tp_work_await_end(tp_work *work)
{
    tp_space *space = work->space;
    if (space->end_holders == 0)
        return TP_OK;
    tp_work_end(work);
    tp_process_wait(space->txns->process, &space->end_waiters, TP_NEVER);
    return TP_AGAIN;
}

/* ---- Checking ---- */

static tp_status
verify_free_list(tp_txn *txn, tp_space *space, tp_meta meta, tp_error *err)
{
    tp_work work;
    tp_status rc = TP_OK;
    tp_work_begin(&work, NULL, space);
    while (rc == TP_OK && meta.free_head != 0 && meta.free_head < meta.page_count &&
           meta.free_count > 0) {
        tp_page *page;
        while ((rc = tp_work_page(&work, meta.free_head, TP_PAGE_FREE, &page, err)) == TP_AGAIN)
            continue;
        if (rc == TP_OK) {
            meta.free_head = tp_load32(page->bytes);
            meta.free_count--;
        }
        tp_work_end(&work);
        if (rc == TP_OK)
            rc = tp_txn_pace(txn, err);
    }
    if (rc == TP_OK && (meta.free_head != 0 || meta.free_count != 0))
        return tp_fail_page(err, space->file, 0, "miscounts the free pages");
    return rc;
}

tp_status
tp_space_verify(tp_txn *txn, tp_space *space, tp_meta *meta_out, tp_error *err)
{
    tp_status rc = tp_space_meta(space, meta_out, err);
    for (uint32_t number = 0; rc == TP_OK && number < meta_out->page_count; number++) {
        rc = tp_datafile_check_page(space->file, number, err);
        if (rc == TP_OK)
            rc = tp_txn_pace(txn, err);
    }
    return rc == TP_OK ? verify_free_list(txn, space, *meta_out, err) : rc;
}
