/*
 * content.c - a file is kept as the kernel shows it, with the old sectors of each unsynced change.
 *
 * So a sync only forgets, and a power cut goes back through the changes and restores the sectors
 * of those that it loses.  Each sector ends in any state that it has had since the last sync,
 * whatever its neighbours do, and so does the size: writes are reordered as well as torn.
 */
#include "tests/sim/machine/content.h"

#include <stdlib.h>

typedef struct change {
    struct change *earlier;
    size_t old_size;
    size_t first, count; /* Sectors. */
    uint8_t old_sectors[];
} change;

disk_losses disk_lost;

static size_t
sectors_in(size_t bytes)
{
    return (bytes + SECTOR_BYTES - 1) / SECTOR_BYTES;
}

luck
luck_draw(void)
{
    static const luck kinds[] = {{0, 0}, {100, 0}, {50, 0}, {35, 35}, {0, 100}, {80, 15}, {80, 15}};
    return kinds[below(TP_COUNT_OF(kinds))];
}

static void
reserve(content *file, size_t size)
{
    if (size <= file->capacity)
        return;
    size_t capacity = sectors_in(tp_max(size, file->capacity + file->capacity / 2)) * SECTOR_BYTES;
    file->bytes = resize_or_fail(file->bytes, capacity);
    memset(file->bytes + file->capacity, 0, capacity - file->capacity);
    if (file->behind != NULL) {
        file->behind = resize_or_fail(file->behind, sectors_in(capacity) * sizeof(uint8_t *));
        for (size_t sector = sectors_in(file->capacity); sector < sectors_in(capacity); sector++)
            file->behind[sector] = NULL;
    }
    file->capacity = capacity;
}

/* Move what a failed sync hid in a sector, if anything, to a place. */
static void
reveal(content *file, size_t sector, uint8_t *place)
{
    if (file->behind[sector] == NULL)
        return;
    memcpy(place, file->behind[sector], SECTOR_BYTES);
    free(file->behind[sector]);
    file->behind[sector] = NULL;
}

static void
remember(content *file, size_t offset, size_t size)
{
    size_t first = offset / SECTOR_BYTES;
    size_t count = size == 0 ? 0 : sectors_in(offset + size) - first;
    change *latest = resize_or_fail(NULL, sizeof *latest + count * SECTOR_BYTES);
    *latest = (change){file->latest, file->size, first, count};
    file->latest = latest;
    if (count > 0)
        memcpy(latest->old_sectors, file->bytes + first * SECTOR_BYTES, count * SECTOR_BYTES);
    for (size_t i = 0; file->behind != NULL && i < count; i++)
        reveal(file, first + i, latest->old_sectors + i * SECTOR_BYTES);
}

void
content_write(content *file, size_t offset, tp_bytes bytes)
{
    if (bytes.size == 0)
        return;
    reserve(file, offset + bytes.size);
    remember(file, offset, bytes.size);
    memcpy(file->bytes + offset, bytes.data, bytes.size);
    file->size = tp_max(file->size, offset + bytes.size);
}

void
content_resize(content *file, size_t size)
{
    if (size == file->size)
        return;
    reserve(file, size);
    remember(file, size, size < file->size ? file->size - size : 0);
    if (size < file->size)
        memset(file->bytes + size, 0, file->size - size);
    file->size = size;
}

void
content_sync(content *file)
{
    while (file->latest != NULL) {
        change *synced = file->latest;
        file->latest = synced->earlier;
        free(synced);
    }
}

/* Take the unsynced changes that luck loses out of image.  Returns the size that is left. */
static size_t
lose_changes(const content *file, uint8_t *image, luck odds)
{
    bool *settled = resize_or_fail(NULL, sectors_in(file->capacity));
    memset(settled, 0, sectors_in(file->capacity));
    size_t size = file->size;
    bool size_settled = false;

    for (const change *each = file->latest; each != NULL; each = each->earlier) {
        uint32_t roll = below(100);
        bool kept = roll < odds.kept;
        bool torn = !kept && roll < odds.kept + odds.torn;
        size_t tear = torn && one_in(2) ? below(each->count + 1) : SIZE_MAX; /* Else scattered. */
        size_t lost = 0;
        for (size_t i = 0; i < each->count; i++) {
            size_t sector = each->first + i;
            if (kept || (torn && (tear == SIZE_MAX ? one_in(2) : i < tear)))
                settled[sector] = true;
            if (settled[sector])
                continue;
            memcpy(image + sector * SECTOR_BYTES, each->old_sectors + i * SECTOR_BYTES,
                   SECTOR_BYTES);
            lost++;
        }
        disk_lost.dropped_writes += lost > 0 && lost == each->count;
        disk_lost.torn_writes += lost > 0 && lost < each->count;
        size_settled = size_settled || kept || (torn && one_in(2));
        if (!size_settled)
            size = each->old_size;
    }
    free(settled);
    return size;
}

void
content_fail_sync(content *file)
{
    if (file->latest == NULL || file->capacity == 0)
        return;
    size_t sectors = sectors_in(file->capacity);
    if (file->behind == NULL) {
        file->behind = resize_or_fail(NULL, sectors * sizeof(uint8_t *));
        for (size_t sector = 0; sector < sectors; sector++)
            file->behind[sector] = NULL;
    }

    uint8_t *image = memcpy(resize_or_fail(NULL, file->capacity), file->bytes, file->capacity);
    lose_changes(file, image, luck_draw());
    for (size_t sector = 0; sector < sectors_in(file->size); sector++) {
        const uint8_t *on_disk = image + sector * SECTOR_BYTES;
        if (memcmp(on_disk, file->bytes + sector * SECTOR_BYTES, SECTOR_BYTES) != 0)
            file->behind[sector] =
                memcpy(resize_or_fail(NULL, SECTOR_BYTES), on_disk, SECTOR_BYTES);
    }
    free(image);
    content_sync(file);
}

void
content_uncache(content *file)
{
    if (file->behind == NULL)
        return;
    for (size_t sector = 0; sector < sectors_in(file->capacity); sector++)
        reveal(file, sector, file->bytes + sector * SECTOR_BYTES);
    memset(file->bytes + file->size, 0, file->capacity - file->size);
    free(file->behind);
    file->behind = NULL;
}

void
content_cut_power(content *file, luck odds)
{
    content_uncache(file);
    if (file->latest == NULL)
        return;
    size_t largest = file->size;
    for (const change *each = file->latest; each != NULL; each = each->earlier)
        largest = tp_max(largest, each->old_size);
    file->size = lose_changes(file, file->bytes, odds);
    if (largest > file->size)
        memset(file->bytes + file->size, 0, largest - file->size);
    content_sync(file);
}

void
content_free(content *file)
{
    content_uncache(file);
    content_sync(file);
    free(file->bytes);
}
