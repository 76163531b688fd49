/*
 * specimen.h - a small database with every kind of table, for fuzzers to damage.
 *
 * It lives on the simulator's machine, so a run needs no disk, waits for no clock, and repeats.
 */
#ifndef TP_FUZZ_SPECIMEN_H
#define TP_FUZZ_SPECIMEN_H

#include "process/files.h"
#include "tests/fuzz/fuzz.h"
#include "tests/sim/machine/machine.h"

#define MUST(call) REQUIRE((call) == TP_OK)

#define SPECIMEN_SEGMENT_BYTES (128 << 10)
#define SPECIMEN_FILES_MAX 32

typedef struct specimen_file {
    char name[TP_FILE_NAME_BYTES];
    size_t size;
    uint8_t *original;
    uint8_t *bytes; /* The fuzzer's to change. */
} specimen_file;

typedef struct specimen {
    uint64_t id;
    tp_lsn start, end; /* The part of the log that a crashed one must replay. */
    size_t file_count;
    specimen_file files[SPECIMEN_FILES_MAX];
} specimen;

/* Run task on a fiber, with the dice and the clock as at every other call, and an empty disk. */
void specimen_run(void (*task)(void *), void *argument);

/* On a fiber: open the one database. */
tp_status specimen_open(tp_db **db_out, tp_error *err);

/* A crashed one also holds an unfinished and a prepared transaction. */
void specimen_make(specimen *made, bool crashed);

/*
 * Open the files as they now are, read and write every table, and put the files back as they were.
 * Errors are fine.  Crashes, failed assertions, hangs and leaks are not.
 */
void specimen_try(specimen *damaged);

/*
 * An input is a series of these.  What is edited, and how its checksum is mended, is the fuzzer's.
 */
typedef struct specimen_edit {
    uint8_t target[2]; /* Which page or record. */
    uint8_t offset[2];
    uint8_t operation;
    uint8_t operand;
} specimen_edit;

void specimen_apply(const specimen_edit *edit, uint8_t *bytes, size_t size);

#endif
