/*
 * private.h - what the buffer manager's files share.
 *
 * Replacement keeps two queues.  A page starts on probation, and moves to the main queue only if it
 * is used again after its first burst, so a scan displaces little but itself.  The main queue gives
 * second chances.  A dirty victim waits in a third queue until a batch of them is written.
 */
#ifndef TP_BUFFER_PRIVATE_H
#define TP_BUFFER_PRIVATE_H

#include "buffer/buffer.h"

typedef enum frame_state {
    FRAME_UNUSED,
    FRAME_BLANK,   /* Stands for a page, but holds nothing of it. */
    FRAME_READING, /* Others wait for it. */
    FRAME_READY,
    FRAME_ORPHAN, /* Its file has gone while it was pinned. */
} frame_state;

typedef struct frame_queue {
    tp_link frames; /* Oldest first. */
    size_t count;
} frame_queue;

typedef struct frame {
    tp_map_link in_pool;
    tp_page page;
    uint8_t state;
    bool dirty;
    bool used_again;
    uint32_t pins;
    uint32_t loaded_at; /* The pool's count of loads then. */
    tp_lsn born_lsn;
    tp_datafile *file;
    frame_queue *queue;
    tp_link in_queue;
} frame;

typedef struct slab {
    struct slab *next;
    uint8_t *blocks;
    size_t count;
    frame frames[];
} slab;

struct tp_datafile {
    tp_pool *pool;
    uint32_t id;
    uint32_t capacity;
    tp_file file;
    unsigned users; /* Of the descriptor, across a wait. */
    bool unsynced;
    bool removing;
    tp_turn size_turn;
    tp_link in_pool;
    tp_link in_open; /* Least recently used first. */
};

/* A page in the double-write file that can stand in for a torn one. */
typedef struct repair {
    uint64_t page_key;
    tp_lsn taken_lsn;
    uint32_t slot;
} repair;

struct tp_pool {
    tp_dir *dir;
    tp_log *log;
    bool (*sound)(const uint8_t *page);
    tp_status (*warn)(void *context, tp_error *err);
    void *warn_context;

    size_t bytes;
    size_t capacity;    /* Frames allowed, */
    size_t frame_count; /* and made, less the retired ones. */
    slab *slabs;
    tp_map pages;
    frame_queue unused, probation, main, to_write, written, retired;
    uint32_t loads;
    size_t admitted;
    tp_waiters admission_waiters;
    tp_waiters frame_waiters; /* For a read to end, or a pin to go. */

    tp_link files, open_files;
    size_t open_count;

    tp_turn write_turn;
    tp_chore cleaner;
    tp_lsn flush_began_lsn;
    uint8_t *batch; /* Double-write slots being filled. */
    size_t batch_max;
    tp_file doublewrite;
    uint32_t slot_count, next_slot;
    tp_vector repairs; /* Sorted by page. */

    size_t dirty_count;
    uint64_t hits, reads, writes, repaired;
};

enum {
    BATCH_PAGES_MAX = 256,
    OPEN_FILES_MAX = 128
};

static inline uint64_t
tp_page_key(uint32_t file_id, uint32_t number)
{
    return (uint64_t)file_id << 32 | number;
}

static inline frame *
tp_frame_find(const tp_datafile *file, uint32_t number)
{
    tp_map_link *link = tp_map_find(&file->pool->pages, tp_page_key(file->id, number));
    return link == NULL ? NULL : TP_CONTAINER(link, frame, in_pool);
}

static inline size_t
tp_pool_batch_pages(const tp_pool *pool)
{
    return tp_min(pool->batch_max, pool->capacity / 8);
}

/* pool.c */
void tp_frame_enqueue(frame *item, frame_queue *queue);
void tp_pool_forget_file(tp_pool *pool, const tp_datafile *file);

/* datafile.c */
uint32_t tp_block_crc(const tp_pool *pool, uint64_t page_key, const uint8_t *block);
tp_status tp_datafile_use(tp_datafile *file, tp_error *err); /* May wait. */
void tp_datafile_done(tp_datafile *file);
bool tp_datafile_read_cached(tp_datafile *file, uint32_t number, uint8_t *block);
tp_status tp_datafile_read(tp_datafile *file, uint32_t number, uint8_t *block, tp_error *err);
tp_status tp_datafile_open_id(tp_pool *pool, uint32_t id, tp_file *file, tp_error *err);
tp_status tp_pool_sync_files(tp_pool *pool, tp_error *err); /* With the write turn. */

/* writer.c: write one batch of the pages that wait for it. */
tp_status tp_pool_clean(tp_pool *pool, tp_error *err);

/* doublewrite.c */
enum {
    SLOT_HEAD_BYTES = 512,
    SLOT_BYTES = SLOT_HEAD_BYTES + TP_BLOCK_BYTES
};
tp_status tp_doublewrite_start(tp_pool *pool, tp_error *err);
void tp_doublewrite_label(const tp_pool *pool, uint8_t *slot, uint64_t page_key, tp_lsn taken_lsn);

/* With the write turn, before a batch is gathered: how many pages, up to wanted, it may have. */
tp_status tp_doublewrite_make_room(tp_pool *pool, uint32_t wanted, uint32_t *room_out,
                                   tp_error *err);
tp_status tp_doublewrite_save(tp_pool *pool, const uint8_t *slots, uint32_t count, tp_error *err);
tp_status tp_doublewrite_recall(tp_pool *pool, uint64_t page_key, uint8_t *block, bool *found_out,
                                tp_error *err);

#endif
