/*
 * content.h - the bytes of one simulated file, and what a power cut does to them.
 */
#ifndef SIM_CONTENT_H
#define SIM_CONTENT_H

#include "tests/sim/machine/machine.h"

#define SECTOR_BYTES 512

/* How the unsynced fares, in percent.  What is neither kept nor torn is dropped. */
typedef struct luck {
    uint32_t kept, torn;
} luck;

luck luck_draw(void);

/* All zeros is an empty file. */
typedef struct content {
    uint8_t *bytes; /* As the kernel shows them; zeros from size up to capacity. */
    size_t size, capacity;
    struct change *latest; /* The unsynced changes, latest first. */
    uint8_t **behind;      /* By sector: what the disk holds, where a failed sync hid that. */
} content;

void content_write(content *file, size_t offset, tp_bytes bytes);
void content_resize(content *file, size_t size);
void content_sync(content *file);

/*
 * As Linux does: some changes never reach the disk, yet all stay in the cache and count as clean.
 */
void content_fail_sync(content *file);

/* Show what the disk holds wherever the cache is clean. */
void content_uncache(content *file);

void content_cut_power(content *file, luck odds);
void content_free(content *file);

#endif
