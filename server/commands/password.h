/*
 * password.h - salted scrypt hashes of passwords.  Private to this directory.
 *
 * Both functions take tens of milliseconds, and use the server's offload hook if it has one.
 */
#ifndef TP_COMMANDS_PASSWORD_H
#define TP_COMMANDS_PASSWORD_H

#include "server/commands/call.h"

/* Stored as it is in a user's record.  With all zeros there is no password. */
typedef struct tp_password {
    uint8_t cost_log2;   /* scrypt's N, */
    uint8_t block_size;  /* r */
    uint8_t parallelism; /* and p. */
    uint8_t salt[16];
    uint8_t hash[32];
} tp_password;

static inline bool
tp_password_is_set(const tp_password *password)
{
    return password->cost_log2 != 0;
}

bool tp_password_make(tp_call *call, tp_resp_arg clear, tp_password *password_out);

/* Takes as long if no password is set, so that the time does not tell which users exist. */
bool tp_password_check(tp_call *call, const tp_password *password, tp_resp_arg clear,
                       bool *matches_out);

#endif
