/*
 * fuzz.h - what every libFuzzer target uses.
 */
#ifndef TP_FUZZ_H
#define TP_FUZZ_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

static inline _Noreturn void
fuzz_fail(const char *file, int line, const char *what)
{
    (void)fprintf(stderr, "%s:%d: not true: %s\n", file, line, what);
    abort();
}

/* A copy with nothing after it, so that the sanitizer sees any read past the end. */
static inline char *
fuzz_copy(const void *data, size_t size)
{
    char *copy = malloc(size + (size == 0));
    REQUIRE(copy != NULL);
    if (size > 0)
        memcpy(copy, data, size);
    return copy;
}

/* A message for people is one line, and not an empty one. */
static inline void
fuzz_check_message(const char *message)
{
    REQUIRE(message[0] != '\0');
    for (; *message != '\0'; message++)
        REQUIRE((unsigned char)*message >= ' ');
}

#endif
