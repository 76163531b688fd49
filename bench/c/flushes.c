/* flushes.c - the disk's limit: small appends to a zero-filled file, each followed by a flush. */
#include "bench/c/measure.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define FILE_BYTES (4 << 20)
#define BLOCK_BYTES 4096
#define RECORD_BYTES 256

int
main(int argc, char **argv)
{
    static const char block[BLOCK_BYTES];
    static const char record[RECORD_BYTES] = "commit";
    static bench_latencies latencies;

    if (argc != 3)
        bench_die("expected NEW_FILE SECONDS");
    double seconds = bench_number("the time", argv[2], 0.01, 3600);
    int fd = bench_must(open(argv[1], O_CREAT | O_EXCL | O_WRONLY, 0600), "make the file");
    bench_must(unlink(argv[1]), "unlink the file");
    for (off_t offset = 0; offset < FILE_BYTES; offset += BLOCK_BYTES)
        bench_must(pwrite(fd, block, sizeof block, offset), "write");
    bench_must(fsync(fd), "sync");

    uint64_t start_ns = bench_now_ns();
    uint64_t now_ns = start_ns;
    while ((double)(now_ns - start_ns) < seconds * BENCH_NS_PER_S) {
        off_t offset = latencies.count * RECORD_BYTES % FILE_BYTES;
        bench_must(pwrite(fd, record, sizeof record, offset), "write");
        bench_must(fdatasync(fd), "sync");
        uint64_t before_ns = now_ns;
        now_ns = bench_now_ns();
        bench_latencies_add(&latencies, now_ns - before_ns);
    }
    printf("{");
    bench_latencies_print(&latencies, now_ns - start_ns);
    printf("}\n");
    return 0;
}
