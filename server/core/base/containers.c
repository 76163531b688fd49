#include "base/containers.h"

bool
tp_vector_grow(tp_vector *vector, size_t more)
{
    enum {
        FIRST_CAPACITY = 256
    };
    if (more > SIZE_MAX / 2 - vector->size)
        return false;

    size_t capacity = tp_max(tp_max(vector->size + more + 1, vector->capacity * 2), FIRST_CAPACITY);
    uint8_t *data = tp_os_realloc(vector->data, capacity);
    if (data == NULL)
        return false;
    vector->data = data;
    vector->capacity = capacity;
    return true;
}

void
tp_vector_free(tp_vector *vector)
{
    tp_os_free(vector->data);
    *vector = (tp_vector){0};
}

void
tp_map_init(tp_map *map)
{
    *map = (tp_map){.buckets = map->first_buckets, .bits = 1};
}

void
tp_map_free(tp_map *map)
{
    if (map->buckets != map->first_buckets)
        tp_os_free(map->buckets);
    tp_map_init(map);
}

void
tp_map_grow(tp_map *map)
{
    size_t old_count = (size_t)1 << map->bits;
    tp_map_link **old = map->buckets;
    tp_map_link **buckets = tp_os_alloc_zeroed(2 * old_count * sizeof(tp_map_link *));
    if (buckets == NULL)
        return;

    map->buckets = buckets;
    map->bits++;
    for (size_t i = 0; i < old_count; i++) {
        for (tp_map_link *link = old[i], *next; link != NULL; link = next) {
            next = link->next;
            tp_map_chain(map, link);
        }
    }
    if (old != map->first_buckets)
        tp_os_free(old);
}

void
tp_spares_free(tp_spares *spares)
{
    while (spares->first != NULL)
        tp_os_free(tp_spares_take(spares, 0));
}
