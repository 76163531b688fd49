/*
 * main.c - the simulator: the real core on a simulated machine.  docs/durability.md describes it.
 */
#include <errno.h>
#include <getopt.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tests/sim/world.h"

#define PROGRESS_S 60

typedef struct plan {
    uint64_t first_seed, seeds, cuts, seconds;
} plan;

static _Noreturn void
usage(const char *program)
{
    (void)fprintf(stderr,
                  "usage: %s --seed N [--trace]\n"
                  "       %s [--from SEED] [--cuts N] [--seconds N]\n"
                  "The first runs one seed.  The second runs one after another, until either "
                  "limit is reached.\n",
                  program, program);
    exit(2);
}

static uint64_t
number_in(const char *text, const char *program)
{
    char *end;
    errno = 0;
    uint64_t number = strtoull(text, &end, 10);
    if (text[0] < '0' || text[0] > '9' || *end != '\0' || errno != 0)
        usage(program);
    return number;
}

static plan
read_plan(int argc, char **argv)
{
    static const struct option options[] = {
        {"seed", required_argument, NULL, 's'}, {"from", required_argument, NULL, 'f'},
        {"cuts", required_argument, NULL, 'c'}, {"seconds", required_argument, NULL, 'S'},
        {"trace", no_argument, NULL, 't'},      {0}};
    plan wanted = {1, UINT64_MAX, UINT64_MAX, UINT64_MAX};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 's')
            wanted.seeds = 1;
        if (option == 's' || option == 'f')
            wanted.first_seed = number_in(optarg, argv[0]);
        else if (option == 'c')
            wanted.cuts = number_in(optarg, argv[0]);
        else if (option == 'S')
            wanted.seconds = number_in(optarg, argv[0]);
        else if (option == 't')
            tracing = true;
        else
            usage(argv[0]);
    }
    if (optind < argc || (wanted.seeds & wanted.cuts & wanted.seconds) == UINT64_MAX)
        usage(argv[0]);
    return wanted;
}

static void
print_count(const char *name, uint64_t count)
{
    printf("%-20s %" PRIu64 "\n", name, count);
}

static void
print_tallies(void)
{
#define PRINT(name) print_count(#name, tally.name);
    TALLIES(PRINT)
    CORE_TALLIES(PRINT)
#undef PRINT
    print_count("dropped_writes", disk_lost.dropped_writes);
    print_count("torn_writes", disk_lost.torn_writes);
    print_count("forgotten_names", disk_lost.forgotten_names);
    print_count("failed_reads", faults.struck[FAULT_READ]);
    print_count("failed_writes", faults.struck[FAULT_WRITE]);
    print_count("failed_syncs", faults.struck[FAULT_SYNC]);
    print_count("failed_allocations", faults.struck[FAULT_MEMORY]);
    print_count("disk_full", faults.struck[FAULT_SPACE]);
    print_count("last_dice", dice_state());
}

int
main(int argc, char **argv)
{
    plan wanted = read_plan(argc, argv);

    /* Each life frees and takes the same memory, which should not go back to the system between. */
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);

    time_t start = time(NULL);
    uint64_t elapsed_s = 0;
    while (tally.seeds < wanted.seeds && tally.power_cuts < wanted.cuts &&
           elapsed_s < wanted.seconds) {
        uint64_t seed = wanted.first_seed + tally.seeds;
        verdict_replay(argv[0], seed);
        run_seed(seed);

        uint64_t before_s = elapsed_s;
        elapsed_s = (uint64_t)(time(NULL) - start);
        if (elapsed_s / PROGRESS_S > before_s / PROGRESS_S)
            (void)fprintf(stderr, "%" PRIu64 " s: %" PRIu64 " power cuts, to seed %" PRIu64 "\n",
                          elapsed_s, tally.power_cuts, seed);
    }
    print_tallies();
    return 0;
}
