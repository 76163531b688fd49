/*
 * manifest.h - the list of a backup's files.
 *
 * A backup is a directory.  It holds each of the database's files under its name plus ".bak", so
 * that it cannot be opened, and changed, by mistake; and, written last, MANIFEST:
 *
 *   # tpserver backup, format 1
 *   # made 2030-01-31T23:59:59Z
 *   # 8192 bytes                    two lines for each file
 *   SHA256  NAME.bak
 *   # end SHA256                    of all the lines above
 *
 * So `sha256sum -c MANIFEST` checks the files too.  Functions that fail have said why.
 */
#ifndef TP_TPCTL_MANIFEST_H
#define TP_TPCTL_MANIFEST_H

#include "client/tpctl/folder.h"

#define TPCTL_MANIFEST_NAME "MANIFEST"
#define TPCTL_BACKUP_SUFFIX ".bak"
#define TPCTL_TIME_BYTES sizeof "2030-01-31T23:59:59Z"

typedef struct tpctl_manifest_entry {
    char name[TPCTL_NAME_BYTES];   /* In the database, */
    char stored[TPCTL_NAME_BYTES]; /* and in the backup. */
    uint64_t size;
    char checksum[TPCTL_CHECKSUM_BYTES];
} tpctl_manifest_entry;

/* All zeros is an empty one. */
typedef struct tpctl_manifest {
    char made[TPCTL_TIME_BYTES];
    tpctl_manifest_entry *entries;
    size_t count;
    size_t capacity;
} tpctl_manifest;

/* Add an entry, which lasts until the next is added.  NULL unless name is a plain file name. */
tpctl_manifest_entry *tpctl_manifest_add(tpctl_manifest *manifest, const char *name, size_t size);

uint64_t tpctl_manifest_bytes(const tpctl_manifest *manifest);

/* Write it, durably, once the files that it lists are durable. */
bool tpctl_manifest_write(const tpctl_manifest *manifest, const tpctl_folder *backup);

/* Free *manifest afterwards, whatever the result. */
bool tpctl_manifest_read(tpctl_manifest *manifest, const tpctl_folder *backup);

void tpctl_manifest_free(tpctl_manifest *manifest);

#endif
