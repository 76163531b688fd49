/*
 * errors.h - the codes that open an error reply.
 *
 * Up to TP_WIRE_IO they have the numbers of libtp's tp_status, so a cast converts them.
 */
#ifndef TP_PROTO_ERRORS_H
#define TP_PROTO_ERRORS_H

#include <stddef.h>

typedef enum tp_wire_code {
    TP_WIRE_OK,
    TP_WIRE_DEADLOCK,
    TP_WIRE_TIMEOUT,
    TP_WIRE_ABORTED,
    TP_WIRE_NOTXN,
    TP_WIRE_DONE,
    TP_WIRE_NOTABLE,
    TP_WIRE_NOTFOUND,
    TP_WIRE_EXISTS,
    TP_WIRE_INVALID,
    TP_WIRE_LIMIT,
    TP_WIRE_NOTLOCKED,
    TP_WIRE_SCRIPT,
    TP_WIRE_DENIED,
    TP_WIRE_NOSPACE,
    TP_WIRE_CORRUPT,
    TP_WIRE_IO,
    TP_WIRE_ERR,
    TP_WIRE_NOAUTH,
    TP_WIRE_WRONGPASS,
    TP_WIRE_NOPROTO,
    TP_WIRE_EXECABORT
} tp_wire_code;

#define TP_WIRE_CODE_COUNT (TP_WIRE_EXECABORT + 1)

/* "DEADLOCK" for TP_WIRE_DEADLOCK, and so on. */
const char *tp_wire_code_name(tp_wire_code code);

/* The error code with this name, or TP_WIRE_OK if there is none. */
tp_wire_code tp_wire_code_find(const char *name, size_t size);

#endif
