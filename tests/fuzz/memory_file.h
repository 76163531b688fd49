/*
 * memory_file.h - hands the fuzzer's bytes to a reader of files.
 */
#ifndef TP_FUZZ_MEMORY_FILE_H
#define TP_FUZZ_MEMORY_FILE_H

#include "client/transfer/input.h"
#include "tests/fuzz/fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

/* NULL if the bytes are refused at sight. */
static inline transfer_input *
fuzz_input_open(const void *data, size_t size)
{
    static int fd = -1;
    if (fd < 0)
        fd = memfd_create("fuzz", 0);
    REQUIRE(ftruncate(fd, 0) == 0 && pwrite(fd, data, size, 0) == (ssize_t)size);

    transfer_input *input;
    transfer_fault fault;
    if (transfer_input_open(fd, NULL, NULL, NULL, &input, &fault))
        return input;
    fuzz_check_message(fault.message);
    return NULL;
}

static inline bool
fuzz_spans_equal(transfer_span a, transfer_span b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

#endif
