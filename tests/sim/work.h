/*
 * work.h - the tables that the simulated clients use, and the steps that they take on them.
 *
 * A step is carried out twice: on the database by perform.c, and later on plain arrays by model.c.
 * Both reduce what it returned to a sighting, and the two must be equal.
 */
#ifndef SIM_WORK_H
#define SIM_WORK_H

#include "tests/sim/machine/machine.h"

typedef enum table_id {
    PLAIN,  /* Short keys; values from none to several pages. */
    WIDE,   /* Keys so long that a few dozen make a tree of three levels. */
    COUNTS, /* Integers. */
    DUPS,   /* Duplicate keys. */
    PEOPLE, /* Fields, with an index on number and a unique one on code. */
    QUEUE,  /* Recno. */
    PAGES,  /* Raw.  A row is a cell of a page that is not zero. */
    TABLES
} table_id;

typedef enum index_id {
    BY_KEY,
    BY_NUMBER,
    BY_CODE,
    INDEXES
} index_id;

#define ABSENT INT64_MIN
#define PAGE_CELLS 8
#define QUEUE_RECORD_BYTES 300
#define VALUE_BYTES_MAX 40000
#define NESTING_MAX 4

typedef struct row {
    int64_t key;
    int64_t number, code; /* Or ABSENT. */
    int64_t digest;       /* Of the bytes, or ABSENT. */
} row;

typedef enum verb {
    GET,
    SCAN,
    COUNT,
    VERIFY,
    LIST,    /* The tables. */
    VERSION, /* For a client cache; it goes in row.digest, which stays ABSENT if there is none. */
    PAGE_READ,
    PUT, /* From here on they write. */
    INSERT,
    UPDATE,
    INCR,
    DELETE,
    APPEND,
    PUT_AT,
    DELETE_AT,
    CREATE,
    DROP,
    INDEX_CREATE,
    INDEX_DROP,
    NOTE, /* An inert log record. */
    PAGE_ALLOC,
    PAGE_WRITE,
    PAGE_ADD, /* By a log record type of our own. */
    NEST,     /* Begin a child, */
    KEEP,     /* commit it, */
    DISCARD,  /* or abort it. */
    VERBS
} verb;

typedef struct sighting {
    tp_status status;
    uint32_t count;
    uint64_t digest; /* Of the rows, in order. */
} sighting;

typedef struct step {
    verb verb;
    table_id table;
    row row;       /* Performing it fills in the digest, and any key that the database chooses. */
    uint32_t size; /* Of the bytes to write; 0 for a field is none. */
    bool for_update;

    /* Scans.  PUT_AT and DELETE_AT act on the last of up to limit rows that have the key. */
    index_id index;
    int64_t from, to; /* Or ABSENT. */
    bool reverse;
    uint32_t limit, batch;

    sighting seen;
} step;

static inline void
sight(sighting *seen, row found)
{
    const int64_t parts[] = {found.key, found.number, found.code, found.digest};
    for (size_t i = 0; i < TP_COUNT_OF(parts); i++) {
        seen->digest = (seen->digest ^ (uint64_t)parts[i]) * UINT64_C(0x9e3779b97f4a7c15);
        seen->digest ^= seen->digest >> 31;
    }
    seen->count++;
}

static inline row
row_of(int64_t key)
{
    return (row){key, ABSENT, ABSENT, ABSENT};
}

static inline step
step_of(verb what, table_id table)
{
    return (step){.verb = what, .table = table, .row = row_of(0), .from = ABSENT, .to = ABSENT};
}

/* ---- encode.c: rows as the database sees them ---- */

extern const char *const table_names[TABLES];
extern const tp_schema table_schemas[TABLES];

typedef struct key_buffer {
    uint8_t bytes[TP_KEY_BYTES_MAX];
} key_buffer;

typedef struct value_buffer {
    tp_field fields[3];
    key_buffer code;
    uint8_t bytes[VALUE_BYTES_MAX];
} value_buffer;

/* A key, or a value of an indexed field.  The order of the numbers is kept. */
tp_value encode_key(table_id table, index_id index, int64_t number, key_buffer *buffer);
tp_value encode_value(step *write, value_buffer *buffer);
row decode_row(table_id table, tp_value key, tp_value value);

/* The step and its sighting for people, until the next call. */
const char *step_text(const step *taken);

/* ---- perform.c ---- */

extern const tp_record_type adding_type;

/* Sets taken->seen, whose status it returns.  Not for NEST, KEEP and DISCARD. */
tp_status perform(tp_txn *txn, step *taken, value_buffer *buffer, tp_error *err);

/* ---- model.c ---- */

void model_reset(void);

/* Levels of undo, as for transactions and their children. */
void model_nest(void);
void model_keep(void);
void model_discard(void);
unsigned model_depth(void);

/* What the step must see; it is applied if that is TP_OK. */
sighting model_step(const step *taken);

bool model_has_table(table_id table);

#endif
