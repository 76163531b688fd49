/*
 * buffer_alone.c - the buffer manager as a cache of checksummed pages, with no log or locks.
 *
 * "buffer_alone DIR" numbers the pages of a file eight times its pool, then adds the numbers up.
 */
#include <stdio.h>
#include <stdlib.h>

#include "buffer/buffer.h"

#define PAGES (8 * TP_POOL_BYTES_MIN / TP_BLOCK_BYTES)

static tp_error err;

static void
must(tp_status rc)
{
    if (rc != TP_OK) {
        (void)fprintf(stderr, "buffer_alone: %s\n", err.message);
        exit(1);
    }
}

/* The page is valid until the next wait.  TP_AGAIN says that this call had to wait for it. */
static tp_page *
get_page(tp_pool *pool, tp_datafile *file, uint32_t number, bool blank)
{
    tp_step step;
    tp_page *page = NULL;
    tp_status rc;
    tp_step_begin(&step, pool);
    do
        rc = (blank ? tp_step_blank : tp_step_page)(&step, file, number, &page, &err);
    while (rc == TP_AGAIN);
    tp_step_end(&step);
    must(rc);
    return page;
}

int
main(int argc, char **argv)
{
    if (argc != 2) {
        (void)fprintf(stderr, "usage: buffer_alone NEW_DIR\n");
        return 2;
    }
    tp_process *process;
    must(tp_process_open(NULL, &process, &err));
    tp_process_enter(process);

    tp_dir dir;
    tp_pool *pool;
    tp_datafile *file;
    static uint8_t first_page[TP_BLOCK_BYTES];
    must(tp_dir_open(&dir, process, argv[1], true, &err));
    must(tp_pool_open(&dir, &(tp_pool_options){.bytes = TP_POOL_BYTES_MIN}, &pool, &err));
    must(tp_pool_start(pool, &err));
    must(tp_datafile_attach(pool, 1, &file, &err));
    must(tp_datafile_create(file, first_page, 1, &err));
    must(tp_datafile_grow(file, 1 + PAGES, &err));

    for (uint32_t number = 1; number <= PAGES; number++) {
        tp_page *page = get_page(pool, file, number, true);
        memset(page->bytes, 0, TP_BLOCK_BYTES);
        tp_store64(page->bytes, number);
        tp_page_changed(pool, page, 0);
    }
    must(tp_pool_flush(pool, &err));
    tp_pool_empty(pool);

    uint64_t sum = 0;
    for (uint32_t number = 1; number <= PAGES; number++)
        sum += tp_load64(get_page(pool, file, number, false)->bytes);
    tp_stats stats = {0};
    tp_pool_stats(pool, &stats);
    printf("sum %" PRIu64 ", pages read %" PRIu64 "\n", sum, stats.page_reads);

    tp_pool_close(pool);
    tp_dir_close(&dir);
    tp_process_join(process);
    tp_process_leave(process);
    tp_process_close(process);
    return 0;
}
