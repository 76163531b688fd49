/*
 * hashtable.c - a transactional hash table on libtp's locks, pages and log.
 *
 *     cc hashtable.c $(pkg-config --cflags --libs libtp) -o hashtable
 *     printf 'put ada 10\ncommit\nget ada\n' | ./hashtable DIR
 *
 * It reads the commands put KEY VALUE, get KEY, delete KEY, commit, abort and checkpoint, one a
 * line, and answers each with a line.  What is not committed at the end of the input is aborted.
 *
 * Pages 1 to BUCKETS of a raw table each start a chain.  A page is:
 *
 *     0  8        the number of the chain's next page, low byte first, or 0
 *     8  64 each  slots: a key and a value of 32 bytes each, padded with NULs; all NULs if free
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <tp.h>

#define TABLE "hash"

enum {
    BUCKETS = 16,
    LINK_BYTES = 8,
    TEXT_BYTES = 32,
    SLOT_BYTES = 2 * TEXT_BYTES,
    SLOTS = (TP_PAGE_BYTES - LINK_BYTES) / SLOT_BYTES
};

/* ---- Step 6: redo and undo for each record type ---- */

/* The data of "hash_add" and of "hash_remove", each of which is the other's undo. */
typedef struct slot_record {
    unsigned char slot;
    char key[TEXT_BYTES];
    char value[TEXT_BYTES];
} slot_record;

static size_t
slot_offset(size_t slot)
{
    return LINK_BYTES + slot * SLOT_BYTES;
}

static void
fill_slot(void *context, unsigned char *page, tp_bytes data)
{
    (void)context;
    const slot_record *record = data.data;
    memcpy(page + slot_offset(record->slot), record->key, TEXT_BYTES);
    memcpy(page + slot_offset(record->slot) + TEXT_BYTES, record->value, TEXT_BYTES);
}

static void
clear_slot(void *context, unsigned char *page, tp_bytes data)
{
    (void)context;
    const slot_record *record = data.data;
    memset(page + slot_offset(record->slot), 0, SLOT_BYTES);
}

/* "hash_link" extends a chain.  The link was 0, so the record needs no before image. */
static void
set_link(void *context, unsigned char *page, tp_bytes data)
{
    (void)context;
    memcpy(page, data.data, LINK_BYTES);
}

static void
clear_link(void *context, unsigned char *page, tp_bytes data)
{
    (void)context;
    (void)data;
    memset(page, 0, LINK_BYTES);
}

static const tp_record_type record_types[] = {
    {.name = "hash_add", .redo = fill_slot, .undo = clear_slot},
    {.name = "hash_remove", .redo = clear_slot, .undo = fill_slot},
    {.name = "hash_link", .redo = set_link, .undo = clear_link},
};

/* ---- Steps 2 to 5: lock, get, log, unpin ---- */

static tp_status
lock_and_get(tp_txn *txn, uint64_t number, tp_access access, const unsigned char **page_out,
             tp_error *err)
{
    char object[64];
    int size = snprintf(object, sizeof object, "page:" TABLE ":%" PRIu64, number);
    tp_status rc =
        tp_lock_acquire(txn, (tp_bytes){object, (size_t)size}, access, TP_TIMEOUT_DEFAULT, err);
    return rc == TP_OK ? tp_buf_get(txn, TABLE, number, page_out, err) : rc;
}

/* An error fails the transaction, which drops its pins: there is nothing to clean up. */
static tp_status
change(tp_txn *txn, uint64_t number, const char *type, tp_bytes data, tp_error *err)
{
    const unsigned char *page;
    tp_status rc = lock_and_get(txn, number, TP_WRITE, &page, err);
    if (rc == TP_OK)
        rc = tp_log_update(txn, TABLE, number, type, data, NULL, err);
    return rc == TP_OK ? tp_buf_unpin(txn, TABLE, number, err) : rc;
}

/* ---- The hash table ---- */

typedef struct place {
    uint64_t page;
    bool found;
    slot_record record;
} place;

/* FNV-1a */
static uint64_t
bucket_of(const char *key)
{
    uint32_t hash = 2166136261U;
    for (; *key != '\0'; key++)
        hash = (hash ^ (unsigned char)*key) * 16777619U;
    return 1 + hash % BUCKETS;
}

/* Find a key, or with "" a free slot, in a chain.  If there is none, at->page is the last page. */
static tp_status
search(tp_txn *txn, uint64_t bucket, const char *key, tp_access access, place *at, tp_error *err)
{
    *at = (place){0};
    for (uint64_t next = bucket; next != 0 && !at->found;) {
        const unsigned char *page;
        at->page = next;
        tp_status rc = lock_and_get(txn, at->page, access, &page, err);
        if (rc != TP_OK)
            return rc;
        for (size_t slot = 0; slot < SLOTS && !at->found; slot++) {
            const char *entry = (const char *)page + slot_offset(slot);
            if (strncmp(entry, key, TEXT_BYTES) == 0) {
                at->found = true;
                at->record.slot = (unsigned char)slot;
                memcpy(at->record.key, entry, TEXT_BYTES);
                memcpy(at->record.value, entry + TEXT_BYTES, TEXT_BYTES);
            }
        }
        next = 0;
        for (int i = 0; i < LINK_BYTES; i++)
            next |= (uint64_t)page[i] << 8 * i;
        rc = tp_buf_unpin(txn, TABLE, at->page, err);
        if (rc != TP_OK)
            return rc;
    }
    return TP_OK;
}

/* Link a new page behind at->page, and move there. */
static tp_status
extend(tp_txn *txn, place *at, tp_error *err)
{
    uint64_t last = at->page;
    tp_status rc = tp_buf_alloc(txn, TABLE, &at->page, err);
    if (rc != TP_OK)
        return rc;
    unsigned char link[LINK_BYTES];
    for (int i = 0; i < LINK_BYTES; i++)
        link[i] = (unsigned char)(at->page >> 8 * i);
    return change(txn, last, "hash_link", (tp_bytes){link, sizeof link}, err);
}

static tp_status
hash_delete(tp_txn *txn, const char *key, tp_error *err)
{
    place at;
    tp_status rc = search(txn, bucket_of(key), key, TP_WRITE, &at, err);
    if (rc != TP_OK || !at.found)
        return rc;
    return change(txn, at.page, "hash_remove", (tp_bytes){&at.record, sizeof at.record}, err);
}

static tp_status
hash_put(tp_txn *txn, const char *key, const char *value, tp_error *err)
{
    place at;
    tp_status rc = hash_delete(txn, key, err);
    if (rc == TP_OK)
        rc = search(txn, bucket_of(key), "", TP_WRITE, &at, err);
    if (rc == TP_OK && !at.found)
        rc = extend(txn, &at, err);
    if (rc != TP_OK)
        return rc;
    memcpy(at.record.key, key, strlen(key) + 1);
    memcpy(at.record.value, value, strlen(value) + 1);
    return change(txn, at.page, "hash_add", (tp_bytes){&at.record, sizeof at.record}, err);
}

/* ---- Step 1: open through the buffer manager ---- */

/* The table and its buckets are made in one transaction, so a crash leaves all or none. */
static tp_status
hash_create(tp_db *db, tp_error *err)
{
    tp_txn *txn;
    tp_status rc = tp_begin(db, NULL, &txn, err);
    if (rc != TP_OK)
        return rc;
    tp_table_info info = {0};
    rc = tp_create(txn, TABLE, &(tp_schema){.method = TP_RAW}, true, err);
    if (rc == TP_OK)
        rc = tp_describe(txn, TABLE, &info, err);
    for (uint64_t last = info.pages; rc == TP_OK && last < BUCKETS;)
        rc = tp_buf_alloc(txn, TABLE, &last, err);
    if (rc == TP_OK)
        return tp_commit(txn, err);
    (void)tp_abort(txn, NULL);
    return rc;
}

/* ---- The commands ---- */

/* *txn is the open transaction, or NULL between two. */
static tp_status
obey(tp_db *db, tp_txn **txn, const char *line, tp_error *err)
{
    char verb[16] = "";
    char key[TEXT_BYTES + 1] = "";
    char value[TEXT_BYTES + 1] = "";
    char extra;
    int words = sscanf(line, "%15s %32s %32s %c", verb, key, value, &extra);
    if (strlen(key) == TEXT_BYTES || strlen(value) == TEXT_BYTES)
        words = 0;

    tp_status rc = *txn == NULL ? tp_begin(db, NULL, txn, err) : TP_OK;
    if (rc != TP_OK)
        return rc;
    place at = {0};
    const char *answer = "ok";
    if (words == 3 && strcmp(verb, "put") == 0) {
        rc = hash_put(*txn, key, value, err);
    } else if (words == 2 && strcmp(verb, "get") == 0) {
        rc = search(*txn, bucket_of(key), key, TP_READ, &at, err);
        answer = at.found ? at.record.value : "not found";
    } else if (words == 2 && strcmp(verb, "delete") == 0) {
        rc = hash_delete(*txn, key, err);
    } else if (words == 1 && strcmp(verb, "checkpoint") == 0) {
        rc = tp_checkpoint(db, err);
    } else if (words == 1 && (strcmp(verb, "commit") == 0 || strcmp(verb, "abort") == 0)) {
        rc = verb[0] == 'c' ? tp_commit(*txn, err) : tp_abort(*txn, err);
        *txn = NULL;
    } else {
        *err = (tp_error){TP_INVALID, "unknown command, or a word longer than 31 bytes"};
        return TP_INVALID;
    }
    if (rc == TP_OK && (puts(answer) == EOF || fflush(stdout) == EOF)) {
        *err = (tp_error){TP_IO, "could not write the answer"};
        return TP_IO;
    }
    return rc;
}

int
main(int argc, char **argv)
{
    if (argc != 2) {
        (void)fprintf(stderr, "usage: hashtable DIR\n");
        return 2;
    }
    tp_options options = tp_options_default();
    options.record_types = record_types;
    options.record_type_count = sizeof record_types / sizeof record_types[0];

    tp_db *db;
    tp_error err;
    tp_status rc = tp_open(argv[1], &options, &db, &err);
    if (rc == TP_OK) {
        tp_txn *txn = NULL;
        char line[256];
        rc = hash_create(db, &err);
        while (rc == TP_OK && fgets(line, sizeof line, stdin) != NULL)
            rc = obey(db, &txn, line, &err);
        tp_status closed = tp_close(db, rc == TP_OK ? &err : NULL);
        rc = rc == TP_OK ? closed : rc;
    }
    if (rc != TP_OK)
        (void)fprintf(stderr, "hashtable: %s %s\n", tp_status_name(rc), err.message);
    return rc == TP_OK ? 0 : 1;
}
