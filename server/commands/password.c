/* password.c - hashing passwords with OpenSSL's scrypt. */
#include "server/commands/password.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

#define PASSWORD_BYTES_MAX 1024
#define MEMORY_BYTES_MAX ((uint64_t)256 << 20) /* Whatever a stored record asks for. */

/* 16 MiB for each hash, which the daemon's budget of memory can bear; p doubles the time. */
static const tp_password current_costs = {.cost_log2 = 14, .block_size = 8, .parallelism = 2};

typedef struct job {
    tp_password password;
    tp_resp_arg clear;
    bool done;
} job;

static void
run_scrypt(void *argument)
{
    job *work = argument;
    tp_password *password = &work->password;
    work->done = password->cost_log2 < 32 &&
                 EVP_PBE_scrypt(work->clear.data, work->clear.size, password->salt,
                                sizeof password->salt, (uint64_t)1 << password->cost_log2,
                                password->block_size, password->parallelism, MEMORY_BYTES_MAX,
                                password->hash, sizeof password->hash) == 1;
    ERR_clear_error(); /* Or TLS on this thread would take it for its own. */
}

static bool
hash(tp_call *call, job *work)
{
    if (work->clear.size > PASSWORD_BYTES_MAX) {
        return tp_call_fail(call, TP_WIRE_LIMIT,
                            "a password of %zu bytes is over the limit of %d bytes",
                            work->clear.size, PASSWORD_BYTES_MAX);
    }
    const tp_server_hooks *hooks = &call->session->service->options.server;
    if (hooks->offload != NULL)
        hooks->offload(hooks->context, run_scrypt, work);
    else
        run_scrypt(work);
    return work->done ||
           tp_call_fail(call, TP_WIRE_LIMIT, "could not hash the password: out of memory");
}

bool
tp_password_make(tp_call *call, tp_resp_arg clear, tp_password *password_out)
{
    if (clear.size == 0)
        return tp_call_fail(call, TP_WIRE_INVALID, "a password cannot be empty");

    job work = {.password = current_costs, .clear = clear};
    if (RAND_bytes(work.password.salt, sizeof work.password.salt) != 1) {
        ERR_clear_error();
        return tp_call_fail(call, TP_WIRE_IO, "could not get random bytes to salt the password");
    }
    if (!hash(call, &work))
        return false;
    *password_out = work.password;
    return true;
}

bool
tp_password_check(tp_call *call, const tp_password *password, tp_resp_arg clear, bool *matches_out)
{
    job work = {.password = tp_password_is_set(password) ? *password : current_costs,
                .clear = clear};
    if (!hash(call, &work))
        return false;
    *matches_out = CRYPTO_memcmp(work.password.hash, password->hash, sizeof password->hash) == 0 &&
                   tp_password_is_set(password);
    return true;
}
