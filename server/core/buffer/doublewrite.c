/*
 * doublewrite.c - copies of the pages being written, from which torn ones are repaired.
 *
 * After a header of SLOT_HEAD_BYTES, which starts with a stamp, come slots: a head and a page.
 *
 *    0  8  file number and page number
 *    8  8  the log's end when the copy was taken; the log was durable to there before it was saved
 *   16  4  CRC32C of the database id, the bytes before, and the page's own checksum
 *
 * 1. A slot is reused only after the data files have been synced.
 * 2. A copy taken after the LSN at which recovery starts is one that the log brings up to date.
 *    Older copies are ignored.
 */
#include <stdlib.h>

#include "buffer/private.h"
#include "os/os.h"

#define DOUBLEWRITE_MAGIC "tp-dblw\n"

enum {
    SLOT_TAKEN = 8,
    SLOT_CRC = 16,
    SLOTS_MIN = 32,
    SLOTS_MAX = 4096
};

static uint64_t
slot_offset(uint32_t slot)
{
    return SLOT_HEAD_BYTES + (uint64_t)slot * SLOT_BYTES;
}

static uint32_t
label_crc(const tp_pool *pool, const uint8_t *slot)
{
    uint8_t id[8];
    tp_store64(id, pool->dir->id);
    uint32_t crc = tp_crc32c(tp_crc32c(0, id, sizeof id), slot, SLOT_CRC);
    return tp_crc32c(crc, slot + SLOT_HEAD_BYTES + TP_PAGE_CRC_AT, sizeof crc);
}

void
tp_doublewrite_label(const tp_pool *pool, uint8_t *slot, uint64_t page_key, tp_lsn taken_lsn)
{
    memset(slot, 0, SLOT_HEAD_BYTES);
    tp_store64(slot, page_key);
    tp_store64(slot + SLOT_TAKEN, taken_lsn);
    tp_store32(slot + SLOT_CRC, label_crc(pool, slot));
}

static bool
block_whole(const tp_pool *pool, uint64_t page_key, const uint8_t *block)
{
    return tp_load32(block + TP_PAGE_CRC_AT) == tp_block_crc(pool, page_key, block);
}

/* ---- Saving ---- */

/* More slots mean fewer syncs of the data files, but the first SLOTS_MIN are enough. */
static void
try_growing(tp_pool *pool, uint32_t needed)
{
    uint32_t count = (uint32_t)tp_min(tp_max(2 * (uint64_t)pool->slot_count, needed),
                                      tp_min(SLOTS_MAX, pool->capacity));
    if (count > pool->slot_count &&
        tp_file_allocate(&pool->doublewrite, slot_offset(count), NULL) == TP_OK)
        pool->slot_count = count;
}

tp_status
tp_doublewrite_make_room(tp_pool *pool, uint32_t wanted, uint32_t *room_out, tp_error *err)
{
    if (pool->next_slot + wanted > pool->slot_count)
        try_growing(pool, pool->next_slot + wanted);
    if (pool->next_slot + wanted > pool->slot_count && pool->next_slot > 0) {
        tp_status rc = tp_pool_sync_files(pool, err);
        if (rc != TP_OK)
            return rc;
        pool->next_slot = 0;
    }
    *room_out = (uint32_t)tp_min(wanted, pool->slot_count);
    return TP_OK;
}

tp_status
tp_doublewrite_save(tp_pool *pool, const uint8_t *slots, uint32_t count, tp_error *err)
{
    assert(pool->next_slot + count <= pool->slot_count);
    uint64_t offset = slot_offset(pool->next_slot);
    pool->next_slot += count;
    tp_status rc =
        tp_file_write(&pool->doublewrite, slots, (size_t)count * SLOT_BYTES, offset, err);
    return rc == TP_OK ? tp_file_sync(&pool->doublewrite, err) : rc;
}

/* ---- Repairing ---- */

static int
compare_pages(const void *a, const void *b)
{
    const repair *x = a, *y = b;
    return (x->page_key > y->page_key) - (x->page_key < y->page_key);
}

/* By page, and for each the newest copy first. */
static int
compare_repairs(const void *a, const void *b)
{
    const repair *x = a, *y = b;
    int order = compare_pages(a, b);
    return order != 0 ? order : (x->taken_lsn < y->taken_lsn) - (x->taken_lsn > y->taken_lsn);
}

static void
keep_newest(tp_vector *repairs)
{
    repair *all = (void *)repairs->data;
    size_t count = repairs->size / sizeof *all, kept = 0;
    if (count > 0)
        qsort(all, count, sizeof *all, compare_repairs);
    for (size_t i = 0; i < count; i++) {
        if (kept == 0 || all[kept - 1].page_key != all[i].page_key)
            all[kept++] = all[i];
    }
    repairs->size = kept * sizeof *all;
}

static tp_status
open_existing(tp_pool *pool, tp_error *err)
{
    bool exists = false;
    uint64_t size = 0;
    tp_status rc = tp_dir_has(pool->dir, TP_DOUBLEWRITE_NAME, &exists, err);
    if (rc == TP_OK && exists)
        rc = tp_file_open(&pool->doublewrite, pool->dir, TP_DOUBLEWRITE_NAME, err);
    if (rc == TP_OK && exists)
        rc = tp_file_size(&pool->doublewrite, &size, err);
    pool->slot_count =
        (uint32_t)tp_min((size - tp_min(size, SLOT_HEAD_BYTES)) / SLOT_BYTES, SLOTS_MAX);
    return rc;
}

static tp_status
consider_slot(tp_pool *pool, uint32_t number, const uint8_t *slot, tp_lsn redo_lsn, tp_error *err)
{
    repair found = {tp_load64(slot), tp_load64(slot + SLOT_TAKEN), number};
    if (tp_load32(slot + SLOT_CRC) != label_crc(pool, slot) || found.taken_lsn <= redo_lsn)
        return TP_OK;

    if (found.taken_lsn > tp_log_end(pool->log)) {
        char name[TP_FILE_NAME_BYTES];
        tp_log_segment_name(pool->log, tp_log_end(pool->log), name);
        return tp_fail(err, TP_CORRUPT,
                       "\"%s/%s\" is damaged: the log ends at LSN %" PRIu64
                       " but had reached the disk up to %" PRIu64 TP_ADVICE_RESTORE,
                       pool->dir->path, name, tp_log_end(pool->log), found.taken_lsn);
    }
    if (block_whole(pool, found.page_key, slot + SLOT_HEAD_BYTES) &&
        !tp_vector_append(&pool->repairs, tp_bytes_of(&found, sizeof found)))
        return tp_fail_memory(err);
    return TP_OK;
}

tp_status
tp_pool_find_repairs(tp_pool *pool, tp_lsn redo_lsn, tp_error *err)
{
    tp_status rc = tp_dir_settle(pool->dir, TP_DATA_PREFIX, err);
    if (rc == TP_OK)
        rc = open_existing(pool, err);
    if (rc == TP_OK && pool->slot_count > 0)
        rc = tp_file_settle(&pool->doublewrite, err);

    for (uint32_t first = 0; rc == TP_OK && first < pool->slot_count; first += pool->batch_max) {
        uint32_t count = (uint32_t)tp_min(pool->batch_max, pool->slot_count - first);
        rc = tp_file_read(&pool->doublewrite, pool->batch, (size_t)count * SLOT_BYTES,
                          slot_offset(first), err);
        for (uint32_t i = 0; rc == TP_OK && i < count; i++)
            rc =
                consider_slot(pool, first + i, pool->batch + (size_t)i * SLOT_BYTES, redo_lsn, err);
    }
    keep_newest(&pool->repairs);
    return rc;
}

static tp_status
read_copy(tp_pool *pool, const repair *copy, uint8_t *block, tp_error *err)
{
    return tp_file_read(&pool->doublewrite, block, TP_BLOCK_BYTES,
                        slot_offset(copy->slot) + SLOT_HEAD_BYTES, err);
}

tp_status
tp_doublewrite_recall(tp_pool *pool, uint64_t page_key, uint8_t *block, bool *found_out,
                      tp_error *err)
{
    const repair *copy =
        pool->repairs.size == 0
            ? NULL
            : bsearch(&(repair){.page_key = page_key}, pool->repairs.data,
                      pool->repairs.size / sizeof *copy, sizeof *copy, compare_pages);
    *found_out = copy != NULL;
    return copy == NULL ? TP_OK : read_copy(pool, copy, block, err);
}

static tp_status
repair_if_torn(tp_pool *pool, const repair *copy, tp_error *err)
{
    uint8_t *block = pool->batch;
    uint32_t number = (uint32_t)copy->page_key;
    uint64_t offset = (uint64_t)number * TP_BLOCK_BYTES;

    /* The file may have been dropped.  If it is needed, whoever needs it will say so. */
    tp_file file = {0};
    tp_status rc = tp_datafile_open_id(pool, (uint32_t)(copy->page_key >> 32), &file, err);
    if (rc != TP_OK)
        return rc == TP_CORRUPT ? TP_OK : rc;

    rc = tp_file_read(&file, block, TP_BLOCK_BYTES, offset, err);
    if (rc == TP_CORRUPT || (rc == TP_OK && !block_whole(pool, copy->page_key, block))) {
        rc = read_copy(pool, copy, block, err);
        if (rc == TP_OK)
            rc = tp_file_write(&file, block, TP_BLOCK_BYTES, offset, err);
        if (rc == TP_OK)
            rc = tp_file_sync(&file, err);
        if (rc == TP_OK) {
            pool->repaired++;
            tp_report(tp_process_reporter(pool->dir->process), TP_LEVEL_WARNING,
                      "repaired torn page %" PRIu32 " of \"%s\"", number, file.name);
        }
    }
    tp_file_close(&file);
    return rc;
}

/* Once the repairs are made the file holds nothing of value, so a bad one is simply made good. */
static tp_status
make_usable(tp_pool *pool, tp_error *err)
{
    tp_file *file = &pool->doublewrite;
    uint8_t stamp[TP_STAMP_BYTES], found[TP_STAMP_BYTES];
    tp_stamp_write(stamp, &(tp_stamp){DOUBLEWRITE_MAGIC, 0, pool->dir->id});
    if (pool->slot_count >= SLOTS_MIN &&
        tp_file_read(file, found, sizeof found, 0, NULL) == TP_OK &&
        memcmp(stamp, found, sizeof stamp) == 0)
        return TP_OK;

    pool->slot_count = (uint32_t)tp_max(pool->slot_count, SLOTS_MIN);
    tp_status rc = TP_OK;
    if (file->dir == NULL)
        rc = tp_file_create(file, pool->dir, TP_DOUBLEWRITE_NAME, err);
    if (rc == TP_OK)
        rc = tp_file_allocate(file, slot_offset(pool->slot_count), err);
    if (rc == TP_OK)
        rc = tp_file_write(file, stamp, sizeof stamp, 0, err);
    if (rc == TP_OK)
        rc = tp_file_sync(file, err);
    return rc == TP_OK ? tp_dir_sync(pool->dir, err) : rc;
}

tp_status
tp_doublewrite_start(tp_pool *pool, tp_error *err)
{
    tp_status rc = pool->doublewrite.dir != NULL ? TP_OK : open_existing(pool, err);
    const repair *copies = (const void *)pool->repairs.data;
    for (size_t i = 0; rc == TP_OK && i < pool->repairs.size / sizeof *copies; i++)
        rc = repair_if_torn(pool, &copies[i], err);
    tp_vector_free(&pool->repairs);
    return rc == TP_OK ? make_usable(pool, err) : rc;
}
