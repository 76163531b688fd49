/*
 * log_alone.c - the log manager as a durable list of strings, with no pages or transactions.
 *
 * "log_alone DIR WORD..." makes a log of the words, opens it again, and reads it backwards.
 */
#include <stdio.h>
#include <stdlib.h>

#include "log/log.h"

static tp_error err;

static void
must(tp_status rc)
{
    if (rc != TP_OK) {
        (void)fprintf(stderr, "log_alone: %s\n", err.message);
        exit(1);
    }
}

static void
write_words(tp_dir *dir, const tp_log_anchor *anchor, char **words)
{
    tp_log *log;
    must(tp_log_open(dir, anchor, &log, &err));
    must(tp_log_start(log, &err));
    for (; *words != NULL; words++) {
        tp_bytes record = {*words, tp_min(strlen(*words) + 1, TP_LOG_RECORD_BYTES_MAX)};
        must(tp_log_make_room(log, record.size, 0, TP_LOG_FORWARD, &err));
        tp_log_add(log, record);
    }
    must(tp_log_sync(log, tp_log_end(log), &err));
    tp_log_close(log);
}

/* Opening searches for the end from the anchor, as it would after a crash. */
static void
print_backwards(tp_dir *dir, const tp_log_anchor *anchor)
{
    tp_log *log;
    tp_log_reader *reader;
    must(tp_log_open(dir, anchor, &log, &err));
    must(tp_log_reader_open(log, &reader, &err));
    tp_log_record record;
    must(tp_log_read_previous(reader, tp_log_end(log), &record, &err));
    while (record.lsn != 0) {
        printf("%" PRIu64 " %.*s\n", record.lsn, (int)record.bytes.size,
               (const char *)record.bytes.data);
        must(tp_log_read_previous(reader, record.lsn, &record, &err));
    }
    tp_log_reader_close(reader);
    tp_log_close(log);
}

int
main(int argc, char **argv)
{
    if (argc < 2) {
        (void)fprintf(stderr, "usage: log_alone NEW_DIR WORD...\n");
        return 2;
    }
    tp_process *process;
    must(tp_process_open(NULL, &process, &err));
    tp_process_enter(process);

    tp_dir dir;
    tp_log_anchor anchor;
    must(tp_dir_open(&dir, process, argv[1], true, &err));
    must(tp_log_create(&dir, TP_LOG_SEGMENT_BYTES_MIN, &anchor, &err));
    anchor.closed = false;
    write_words(&dir, &anchor, argv + 2);
    print_backwards(&dir, &anchor);

    tp_dir_close(&dir);
    tp_process_join(process);
    tp_process_leave(process);
    tp_process_close(process);
    return 0;
}
