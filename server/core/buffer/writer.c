/*
 * writer.c - writing dirty pages, a batch at a time.
 *
 * The pages are copied, so that work on them goes on.  Then the log is synced, the copies are saved
 * in the double-write file, and last they are written in place.  Their frames stay pinned until
 * then, or a reader could find the old page on disk.  One batch runs at a time, under write_turn.
 */
#include "buffer/private.h"
#include "os/os.h"

typedef struct batch_page {
    frame *frame;
    tp_datafile *file;
    uint64_t key;
    uint8_t *slot;
} batch_page;

typedef struct batch {
    tp_pool *pool;
    tp_lsn taken_lsn;
    uint32_t room, count;
    uint32_t
        saved_count; /* Those to be saved fill the slots from the front, the rest from the back. */
    batch_page pages[BATCH_PAGES_MAX];

    uint32_t next; /* The next to be written in place, */
    int fd;        /* and its file. */
    int failure;
} batch;

/* Takes the write turn, whatever the result. */
static tp_status
batch_begin(batch *work, tp_pool *pool, tp_error *err)
{
    work->pool = pool;
    work->count = work->saved_count = work->next = 0;
    tp_turn_take(pool->dir->process, &pool->write_turn);
    work->room = (uint32_t)tp_min(tp_pool_batch_pages(pool), tp_max(pool->dirty_count, 1));
    return pool->log == NULL ? TP_OK : tp_doublewrite_make_room(pool, work->room, &work->room, err);
}

static bool
batch_full(const batch *work)
{
    return work->count >= work->room;
}

static void
batch_add(batch *work, frame *item)
{
    tp_pool *pool = work->pool;
    bool saved = pool->log != NULL && item->born_lsn <= pool->flush_began_lsn;
    size_t position =
        saved ? work->saved_count++ : pool->batch_max - 1 - (work->count - work->saved_count);
    uint8_t *slot = pool->batch + position * SLOT_BYTES;
    memcpy(slot + SLOT_HEAD_BYTES, item->page.bytes, TP_BLOCK_BYTES);
    work->pages[work->count++] = (batch_page){item, item->file, item->in_pool.key, slot};

    item->dirty = false;
    pool->dirty_count--;
    tp_page_pin(&item->page);
}

static void
seal_blocking(void *argument)
{
    const batch *work = argument;
    for (const batch_page *page = work->pages; page < work->pages + work->count; page++) {
        uint8_t *block = page->slot + SLOT_HEAD_BYTES;
        tp_store32(block + TP_PAGE_CRC_AT, tp_block_crc(work->pool, page->key, block));
        tp_doublewrite_label(work->pool, page->slot, page->key, work->taken_lsn);
    }
}

/* Write the run of pages, from work->next on, that belong to one file. */
static void
place_blocking(void *argument)
{
    batch *work = argument;
    const tp_datafile *file = work->pages[work->next].file;
    work->failure = 0;
    while (work->failure == 0 && work->next < work->count && work->pages[work->next].file == file) {
        const batch_page *page = &work->pages[work->next++];
        work->failure = tp_os_write(work->fd, page->slot + SLOT_HEAD_BYTES, TP_BLOCK_BYTES,
                                    (page->key & UINT32_MAX) * TP_BLOCK_BYTES);
    }
}

static tp_status
place_run(batch *work, tp_error *err)
{
    tp_pool *pool = work->pool;
    tp_datafile *file = work->pages[work->next].file;
    tp_status rc = pool->open_count > OPEN_FILES_MAX ? tp_pool_sync_files(pool, err) : TP_OK;
    if (rc == TP_OK)
        rc = tp_datafile_use(file, err);
    if (rc != TP_OK)
        return rc;

    file->unsynced = true;
    work->fd = file->file.fd;
    tp_process_block(pool->dir->process, TP_BLOCKING_WRITE, place_blocking, work);

    /* The page may now be torn, and its saved copy will not last: only recovery can mend it. */
    if (work->failure != 0)
        rc = tp_dir_fail_for_good(pool->dir, "write", file->file.name, work->failure, err);
    tp_datafile_done(file);
    return rc;
}

static void
sort_by_place(batch *work)
{
    for (uint32_t i = 1; i < work->count; i++) {
        batch_page moved = work->pages[i];
        uint32_t at = i;
        for (; at > 0 && work->pages[at - 1].key > moved.key; at--)
            work->pages[at] = work->pages[at - 1];
        work->pages[at] = moved;
    }
}

static tp_status
write_copies(batch *work, tp_error *err)
{
    tp_pool *pool = work->pool;
    work->taken_lsn = pool->log == NULL ? 0 : tp_log_end(pool->log);
    sort_by_place(work);

    tp_status rc = tp_process_stopped(pool->dir->process, err);
    if (rc == TP_OK && pool->log != NULL)
        rc = tp_log_sync(pool->log, work->taken_lsn, err);
    if (rc == TP_OK && pool->warn != NULL)
        rc = pool->warn(pool->warn_context, err);
    if (rc == TP_OK)
        tp_process_block(pool->dir->process, TP_BLOCKING_WRITE, seal_blocking, work);
    if (rc == TP_OK && work->saved_count > 0)
        rc = tp_doublewrite_save(pool, pool->batch, work->saved_count, err);
    while (rc == TP_OK && work->next < work->count)
        rc = place_run(work, err);
    return rc;
}

static tp_status
batch_write(batch *work, tp_error *err)
{
    tp_pool *pool = work->pool;
    tp_status rc = work->count == 0 ? TP_OK : write_copies(work, err);
    for (uint32_t i = 0; i < work->count; i++) {
        frame *item = work->pages[i].frame;
        if (rc != TP_OK)
            tp_page_changed(pool, &item->page, tp_page_lsn(&item->page));
        else if (item->queue == &pool->to_write)
            tp_frame_enqueue(item, &pool->written);
        tp_page_unpin(pool, &item->page);
    }
    if (rc == TP_OK)
        pool->writes += work->count;
    return rc;
}

tp_status
tp_pool_clean(tp_pool *pool, tp_error *err)
{
    batch work;
    tp_status rc = batch_begin(&work, pool, err);

    /* If we had to wait for the turn, its last holder may have done what we came for. */
    if (rc == TP_OK && (pool->written.count == 0 || pool->to_write.count >= work.room)) {
        const tp_link *end = &pool->to_write.frames;
        for (tp_link *link = end->next; link != end && !batch_full(&work); link = link->next)
            batch_add(&work, TP_CONTAINER(link, frame, in_queue));
        rc = batch_write(&work, err);
    }
    tp_turn_give(pool->dir->process, &pool->write_turn);
    return rc;
}

tp_status
tp_pool_flush(tp_pool *pool, tp_error *err)
{
    tp_process *process = pool->dir->process;
    if (pool->log != NULL)
        pool->flush_began_lsn = tp_log_end(pool->log);

    /* Slabs are added at the front and never freed, so this walk survives the waits. */
    slab *current = pool->slabs;
    size_t next = 0;
    tp_status rc = TP_OK;
    while (rc == TP_OK && current != NULL) {
        batch work;
        rc = batch_begin(&work, pool, err);
        while (rc == TP_OK && current != NULL && !batch_full(&work)) {
            if (current->frames[next].dirty)
                batch_add(&work, &current->frames[next]);
            if (++next == current->count) {
                current = current->next;
                next = 0;
            }
        }
        if (rc == TP_OK)
            rc = batch_write(&work, err);
        if (rc == TP_OK && current == NULL && (rc = tp_pool_sync_files(pool, err)) == TP_OK)
            pool->next_slot = 0;
        tp_turn_give(process, &pool->write_turn);
    }
    return rc;
}
