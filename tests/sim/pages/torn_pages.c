/*
 * torn_pages.c - the buffer manager alone, on the simulated machine, evicting without pause.
 *
 * The whole core checkpoints too often in the simulator for the double-write ring to run round.
 * Here it does so many times between cuts.  There is no redo, so after a cut each page must read as
 * exactly one of the versions that it has had since the last checkpoint.
 *
 * Usage: torn_pages --seed N | --cuts N
 */
#include "buffer/buffer.h"
#include "tests/sim/machine/machine.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    PAGES = 90, /* Three times the pool. */
    WRITERS = 2,
    LIVES = 12,
    CHANGES_MAX = 20000,
};

typedef struct change {
    tp_lsn lsn;
    uint32_t page, offset, size;
    uint8_t fill;
} change;

/* What outlives a crash. */
static struct {
    bool established;
    tp_log_anchor anchor;
    uint8_t pages[PAGES][TP_PAGE_BYTES]; /* As the last audit found them, */
    change changes[CHANGES_MAX];         /* and what has been done since. */
    size_t change_count;
} model;

static struct {
    tp_process *process;
    tp_dir dir;
    tp_log *log;
    tp_pool *pool;
    tp_datafile *file;
    uint32_t change_bytes;
} life;

static uint64_t cuts, repaired_pages;
static tp_error err;

static void
must(tp_status rc)
{
    require(rc == TP_OK, "%s", err.message);
}

static tp_status
get_page(uint32_t index, tp_page **page_out)
{
    tp_step step;
    tp_status rc;
    tp_step_begin(&step, life.pool);
    while ((rc = tp_step_page(&step, life.file, 1 + index, page_out, &err)) == TP_AGAIN)
        continue;
    tp_step_end(&step);
    return rc;
}

/* ---- Recovery ---- */

static void
open_all(void)
{
    must(tp_process_open(&fiber_host, &life.process, &err));
    must(tp_dir_open(&life.dir, life.process, "pages", true, &err));
    if (!model.established)
        must(tp_log_create(&life.dir, 64 << 10, &model.anchor, &err));
    model.anchor.closed = false;
    must(tp_log_open(&life.dir, &model.anchor, &life.log, &err));

    tp_pool_options options = {.bytes = TP_POOL_BYTES_MIN << below(2), .log = life.log};
    must(tp_pool_open(&life.dir, &options, &life.pool, &err));
    must(tp_datafile_attach(life.pool, 1, &life.file, &err));
    if (!model.established) {
        static uint8_t blocks[1 + PAGES][TP_BLOCK_BYTES];
        must(tp_datafile_create(life.file, blocks[0], 1 + PAGES, &err));
    }
    model.established = true;
    must(tp_pool_find_repairs(life.pool, model.anchor.start, &err));
}

static void
audit(void)
{
    for (uint32_t index = 0; index < PAGES; index++) {
        tp_page *page;
        must(get_page(index, &page));
        for (const change *each = model.changes; each < model.changes + model.change_count;
             each++) {
            if (each->page == index && each->lsn <= tp_page_lsn(page))
                memset(model.pages[index] + each->offset, each->fill, each->size);
            else if (each->page == index)
                require(each->lsn > model.anchor.start, "page %u is older than the checkpoint",
                        page->number);
        }
        require(memcmp(page->bytes, model.pages[index], TP_PAGE_BYTES) == 0,
                "page %u is none of its versions", page->number);
    }
    model.change_count = 0;
}

/* ---- Work ---- */

/* A fault may fail one call, or stop the process, which then ends as if it had crashed. */
static bool
succeeded(tp_status rc)
{
    if (tp_process_stopped(life.process, NULL) != TP_OK)
        fibers_halt();
    require(rc == TP_OK || rc == TP_IO || rc == TP_NOSPACE, "%s", err.message);
    return rc == TP_OK;
}

static void
change_a_page(void)
{
    tp_page *page;
    change made = {.page = below(PAGES), .size = between(1, life.change_bytes), .fill = below(256)};
    made.offset = between(0, TP_PAGE_BYTES - made.size);
    if (!succeeded(tp_log_make_room(life.log, 1, 0, TP_LOG_FORWARD, &err)) ||
        !succeeded(get_page(made.page, &page)) || !tp_log_has_room(life.log, 1, 0, TP_LOG_FORWARD))
        return;
    if (model.change_count == CHANGES_MAX)
        fibers_halt();

    (void)tp_log_add(life.log, tp_bytes_of(&made.fill, 1));
    made.lsn = tp_log_end(life.log);
    model.changes[model.change_count++] = made;
    memset(page->bytes + made.offset, made.fill, made.size);
    tp_page_touch(page, made.offset, made.size);
    (one_in(20) ? tp_page_changed : tp_page_changed_in_part)(life.pool, page, made.lsn);
}

static void
write_for_ever(void *argument)
{
    (void)argument;
    for (;;) {
        change_a_page();
        fiber_yield();
    }
}

static void
checkpoint(void)
{
    tp_lsn start = tp_log_end(life.log);
    if (succeeded(tp_pool_flush(life.pool, &err)) && succeeded(tp_log_sync(life.log, start, &err)))
        model.anchor.needed = model.anchor.start = model.anchor.durable = start;
}

static void
live(void *argument)
{
    (void)argument;
    open_all();
    if (one_in(4))
        fuse_set(between(1, 60));
    must(tp_log_start(life.log, &err));
    must(tp_pool_start(life.pool, &err));
    fuse_set(0);
    audit();

    tp_stats stats;
    tp_pool_stats(life.pool, &stats);
    repaired_pages += stats.repaired_pages;

    life.change_bytes = TP_PAGE_BYTES >> below(7);
    faults.odds[one_in(2) ? FAULT_WRITE : FAULT_SYNC] = one_in(4) ? 10U << below(6) : 0;
    disk_limit(one_in(4) ? below(300 << 10) : DISK_UNLIMITED);
    fuse_set(between(1, 3000));
    for (int i = 0; i < WRITERS; i++)
        fiber_spawn(write_for_ever, NULL);
    for (;;) {
        fiber_pause(below(1000U << below(10)));
        checkpoint();
    }
}

static void
run_seed(uint64_t seed)
{
    dice_seed(seed);
    clock_reset();
    disk_erase(NULL);
    memset(&model, 0, sizeof model);
    for (int i = 0; i < LIVES; i++) {
        faults = (fault_plan){0};
        disk_limit(DISK_UNLIMITED);
        require(!fibers_run(live, NULL), "a life ended by itself");
        fuse_set(0);
        memory_free_all();
        disk_close_all();
        if (!one_in(6)) {
            disk_cut_power();
            cuts++;
        }
    }
}

int
main(int argc, char **argv)
{
    bool one_seed = argc == 3 && strcmp(argv[1], "--seed") == 0;
    if (!one_seed && (argc != 3 || strcmp(argv[1], "--cuts") != 0)) {
        (void)fprintf(stderr, "usage: %s --seed N | --cuts N\n", argv[0]);
        return 2;
    }
    uint64_t number = strtoull(argv[2], NULL, 10), seed = one_seed ? number : 1;
    do {
        verdict_replay(argv[0], seed);
        run_seed(seed++);
    } while (!one_seed && cuts < number);
    printf("power_cuts %" PRIu64 "\nrepaired_pages %" PRIu64 "\n", cuts, repaired_pages);
    return 0;
}
