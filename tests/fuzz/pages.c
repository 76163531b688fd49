/*
 * pages.c - pages of every kind, edited and given right checksums, so that their parsers are
 * reached.
 */
#include "buffer/buffer.h"
#include "tests/fuzz/specimen/specimen.h"

#define PAGES_MAX 256

typedef struct page {
    uint64_t key; /* The file's number, then the page's. */
    uint8_t *bytes;
} page;

static specimen database;
static page pages[PAGES_MAX];
static size_t page_count;

static uint32_t
checksum(const page *p)
{
    uint8_t place[16];
    tp_store64(place, database.id);
    tp_store64(place + 8, p->key);
    return tp_crc32c(tp_crc32c(0, place, sizeof place), p->bytes, TP_PAGE_CRC_AT);
}

static void
find_pages(const specimen_file *file)
{
    if (strncmp(file->name, TP_DATA_PREFIX ".", sizeof TP_DATA_PREFIX) != 0)
        return;
    uint64_t file_number = strtoull(file->name + sizeof TP_DATA_PREFIX, NULL, 10);
    for (size_t number = 0; number < file->size / TP_BLOCK_BYTES; number++) {
        page p = {file_number << 32 | number, file->bytes + number * TP_BLOCK_BYTES};
        uint32_t stored = tp_load32(p.bytes + TP_PAGE_CRC_AT);
        if (stored == 0) /* Room for growth. */
            continue;
        REQUIRE(stored == checksum(&p) && page_count < PAGES_MAX);
        pages[page_count++] = p;
    }
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (page_count == 0) {
        specimen_make(&database, false);
        for (size_t i = 0; i < database.file_count; i++)
            find_pages(&database.files[i]);
        REQUIRE(page_count > 0);
    }
    for (size_t i = 0; i < size / sizeof(specimen_edit); i++) {
        const specimen_edit *edit = (const specimen_edit *)data + i;
        const page *p = &pages[tp_load16(edit->target) % page_count];
        specimen_apply(edit, p->bytes, TP_PAGE_CRC_AT);
        tp_store32(p->bytes + TP_PAGE_CRC_AT, checksum(p));
    }
    specimen_try(&database);
    return 0;
}
