/*
 * choose.c - drawing steps.
 */
#include "tests/sim/world.h"

#define QUEUE_END_MAX 250 /* Past this the queue is dropped, so that it stays small. */
#define RAW_PAGES 4

table_id
choose_table(void)
{
    uint32_t total = 0;
    for (table_id table = 0; table < TABLES; table++)
        total += world.temper.weights[table];
    table_id table = 0;
    for (uint32_t roll = below(total); roll >= world.temper.weights[table]; table++)
        roll -= world.temper.weights[table];
    return table;
}

static uint32_t
key_count(table_id table)
{
    switch (table) {
    case DUPS:
        return world.temper.keys / 8 + 2;
    case QUEUE:
        return (uint32_t)world.queue_end + 2;
    case PAGES:
        return RAW_PAGES * PAGE_CELLS;
    default:
        return world.temper.keys;
    }
}

/* A few keys are hot, so that clients meet. */
static int64_t
choose_key(table_id table)
{
    uint32_t count = key_count(table);
    uint32_t key = one_in(3) ? (count / 2 + below(4)) % count : below(count);
    return table == QUEUE ? key + 1 : key;
}

static uint32_t
choose_size(table_id table, int64_t key)
{
    if (table == QUEUE)
        return QUEUE_RECORD_BYTES;
    if (one_in(world.temper.large_odds))
        return between(1500, one_in(4) ? VALUE_BYTES_MAX : 10000);
    uint32_t usual = table == PLAIN ? world.temper.value_bytes : world.temper.value_bytes / 4;
    return one_in(2) ? (uint32_t)key * 37 % usual : below(usual); /* Often the size that it had. */
}

static void
choose_value(step *write)
{
    if (write->table == COUNTS || write->table == PAGES || write->verb == INCR) {
        write->row.number = write->table == PEOPLE ? between(1, 3) : between(1, 1000000);
        return;
    }
    write->size = choose_size(write->table, write->row.key);
    if (write->table != PEOPLE)
        return;
    uint32_t absent_odds = write->verb == UPDATE ? 2 : 8;
    if (!one_in(absent_odds))
        write->row.code = below(4 * (uint64_t)world.temper.keys);
    if (one_in(absent_odds))
        write->size = 0;
    if (!one_in(absent_odds) || (write->size == 0 && write->row.code == ABSENT))
        write->row.number = below(12);
}

static void
choose_bounds(step *scan)
{
    if (scan->table == PEOPLE)
        scan->index = below(INDEXES);
    int64_t from = choose_key(scan->table);
    if (scan->index != BY_KEY)
        from = scan->index == BY_CODE ? 4 * from : below(12);
    scan->from = one_in(8) ? ABSENT : from;
    scan->to = one_in(8) ? ABSENT : from + below(one_in(2) ? 3 : 20);
    scan->reverse = one_in(3);
    scan->limit = between(1, 30);
    scan->batch = one_in(3) ? between(1, 5) : scan->limit;
}

static verb
choose_verb(table_id table, bool writing)
{
    static const verb writes[TABLES][6] = {
        [PLAIN] = {PUT, PUT, PUT, INSERT, DELETE, DELETE},
        [WIDE] = {PUT, PUT, PUT, INSERT, DELETE, DELETE},
        [COUNTS] = {INCR, INCR, INCR, PUT, INSERT, DELETE},
        [DUPS] = {PUT, PUT, PUT, PUT_AT, DELETE_AT, DELETE},
        [PEOPLE] = {PUT, PUT, INSERT, UPDATE, INCR, DELETE},
        [QUEUE] = {APPEND, APPEND, APPEND, APPEND, PUT, DELETE},
        [PAGES] = {PAGE_WRITE, PAGE_WRITE, PAGE_WRITE, PAGE_ADD, PAGE_ADD, PAGE_ADD},
    };
    if (!writing || one_in(3)) {
        if (one_in(40))
            return table == PAGES || one_in(4) ? VERIFY : COUNT;
        if (one_in(20))
            return one_in(4) ? LIST : VERSION;
        if (table == PAGES)
            return PAGE_READ;
        return one_in(2) ? GET : SCAN;
    }
    if (one_in(100))
        return NOTE;
    if (world.missing[table])
        return CREATE;
    if (one_in(world.temper.schema_odds) || (table == QUEUE && world.queue_end > QUEUE_END_MAX))
        return DROP;
    if (table == PEOPLE && one_in(12))
        return one_in(5) ? INDEX_DROP : INDEX_CREATE;
    return writes[table][below(TP_COUNT_OF(writes[0]))];
}

step
choose_step(table_id table, bool writing)
{
    step chosen = step_of(choose_verb(table, writing), table);
    chosen.row.key = choose_key(table);
    chosen.for_update = writing && one_in(4);
    if (chosen.verb == SCAN)
        choose_bounds(&chosen);
    if (chosen.verb == INDEX_CREATE || chosen.verb == INDEX_DROP)
        chosen.index = between(BY_NUMBER, BY_CODE);
    if (chosen.verb == PUT_AT || chosen.verb == DELETE_AT) {
        chosen.from = chosen.to = chosen.row.key;
        chosen.limit = chosen.batch = between(1, 4);
    }
    if (chosen.verb >= PUT)
        choose_value(&chosen);
    return chosen;
}

step
choose_bulk_step(table_id table, bool deleting, int64_t key)
{
    if (table == PAGES || world.missing[table] || (table == QUEUE && !deleting))
        return choose_step(table, true);
    step chosen = step_of(deleting ? DELETE : PUT, table);
    chosen.row.key = key % key_count(table) + (table == QUEUE);
    choose_value(&chosen);
    return chosen;
}
