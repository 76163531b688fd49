/* tpcb.h - TPC-B's rules and the drivers' options.  The rules are those of lib/tpcb_rules.tcl. */
#ifndef BENCH_TPCB_H
#define BENCH_TPCB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TPCB_TELLERS_PER_BRANCH 10
#define TPCB_ACCOUNTS_PER_BRANCH 100000
#define TPCB_RECORD_BYTES 100
#define TPCB_HISTORY_BYTES 50

/* In the order that a transaction changes them, which leaves no room for a deadlock. */
typedef enum tpcb_table {
    TPCB_ACCOUNTS,
    TPCB_TELLERS,
    TPCB_BRANCHES,
    TPCB_HISTORY
} tpcb_table;
#define TPCB_TABLES 4

extern const char *const tpcb_table_names[TPCB_TABLES];

typedef struct tpcb_options {
    const char *target; /* A directory, or a port on loopback. */
    const char *mode;
    const char *variant;
    uint32_t scale;
    uint32_t accounts;
    uint32_t clients;
    double seconds;
    size_t cache_bytes;
    bool durable;
} tpcb_options;

/* usage describes the two operands: a target and a mode. */
tpcb_options tpcb_options_parse(int argc, char **argv, const char *usage);

uint32_t tpcb_table_size(const tpcb_options *options, tpcb_table table);
uint32_t tpcb_branch_of(const tpcb_options *options, tpcb_table table, uint32_t id);

typedef struct tpcb_choice {
    uint32_t ids[TPCB_HISTORY]; /* By table. */
    int32_t delta;
    int64_t time;
} tpcb_choice;

/* random is the caller's state, and may start as anything. */
tpcb_choice tpcb_choose(const tpcb_options *options, uint64_t *random);

#endif
