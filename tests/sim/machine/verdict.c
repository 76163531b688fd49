/*
 * verdict.c - failing, in a way that can be replayed, and tracing.
 */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/os.h"
#include "tests/sim/machine/machine.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

bool tracing;
static char replay[600];

static void
print_replay(void)
{
    if (write(STDERR_FILENO, replay, strlen(replay)) < 0)
        _exit(EXIT_FAILURE);
}

static void
die_of(int signal_number)
{
    print_replay();
    (void)raise(signal_number);
}

static void
catch_deaths(void)
{
    struct sigaction action = {.sa_handler = die_of, .sa_flags = SA_ONSTACK | SA_RESETHAND};
    bool caught = sigaction(SIGABRT, &action, NULL) == 0;
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_set_death_callback(print_replay);
#else
    static char spare_stack[1 << 16]; /* For a fiber that has overrun its own. */
    stack_t stack = {.ss_sp = spare_stack, .ss_size = sizeof spare_stack};
    caught = caught && sigaltstack(&stack, NULL) == 0 && sigaction(SIGSEGV, &action, NULL) == 0 &&
             sigaction(SIGBUS, &action, NULL) == 0 && sigaction(SIGFPE, &action, NULL) == 0;
#endif
    require(caught, "could not catch signals");
}

void
verdict_replay(const char *program, uint64_t seed)
{
    if (replay[0] == '\0')
        catch_deaths();
    (void)snprintf(replay, sizeof replay, "replay: %s --seed %" PRIu64 "\n", program, seed);
}

void
fail(const char *format, ...)
{
    (void)fflush(stdout);
    (void)fputs("FAILED: ", stderr);
    va_list arguments;
    va_start(arguments, format);
    (void)vfprintf(stderr, format, arguments);
    va_end(arguments);
    (void)fputc('\n', stderr);
    print_replay();
    _exit(EXIT_FAILURE);
}

void *
resize_or_fail(void *memory, size_t size)
{
    void *resized = realloc(memory, size > 0 ? size : 1);
    require(resized != NULL, "the simulator itself is out of memory");
    return resized;
}

void
trace_line(const char *format, ...)
{
    printf("%12" PRIu64 " %2d  ", tp_os_now_us(), fiber_number());
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    (void)fflush(stdout);
}
