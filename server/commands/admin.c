/* admin.c - counters, checkpoints, the cache, killing and verifying. */
#include "server/commands/call.h"

#include <inttypes.h>

typedef struct statistic {
    const char *name;
    size_t offset; /* Of a uint64_t in tp_stats. */
    bool is_count; /* Else an LSN or an id. */
} statistic;

/* clang-format off */
#define COUNT(field) {#field, offsetof(tp_stats, field), true}
#define NUMBER(field) {#field, offsetof(tp_stats, field), false}
/* clang-format on */

static const statistic statistics[] = {
    COUNT(commits),
    COUNT(write_commits),
    COUNT(aborts),
    COUNT(active),
    COUNT(prepared),
    COUNT(locks),
    COUNT(lock_waits),
    COUNT(lock_timeouts),
    COUNT(lock_escalations),
    COUNT(deadlocks),
    COUNT(log_bytes),
    COUNT(log_writes),
    COUNT(log_flushes),
    COUNT(log_disk_bytes),
    NUMBER(oldest_lsn),
    NUMBER(checkpoint_lsn),
    NUMBER(durable_lsn),
    NUMBER(end_lsn),
    NUMBER(log_pinned_by_txn),
    COUNT(cache_bytes),
    COUNT(cache_pages),
    COUNT(cache_dirty_pages),
    COUNT(cache_pinned_pages),
    COUNT(cache_hits),
    COUNT(page_reads),
    COUNT(page_writes),
    COUNT(checkpoints),
    COUNT(splits),
    COUNT(merges),
    COUNT(splits_during_undo),
    COUNT(undone_records),
    COUNT(recovered_records),
    COUNT(recovered_aborts),
    COUNT(repaired_pages),
};

typedef struct figures {
    tp_stats core;
    tp_counter server[TP_COUNTERS_MAX];
    size_t server_count;
} figures;

static void
read_figures(const tp_service *service, figures *out)
{
    const tp_server_hooks *hooks = &service->options.server;
    tp_stats_read(service->db, &out->core);
    out->server_count = hooks->counters != NULL ? hooks->counters(hooks->context, out->server) : 0;
}

static uint64_t
value_of(const statistic *wanted, const tp_stats *stats)
{
    uint64_t value;
    memcpy(&value, (const char *)stats + wanted->offset, sizeof value);
    return value;
}

bool
tp_cmd_stats(tp_call *call)
{
    figures now;
    read_figures(call->session->service, &now);

    tp_sink *sink = call->sink;
    tp_sink_map(sink, TP_COUNT_OF(statistics) + 1 + now.server_count);
    for (const statistic *each = statistics; each < statistics + TP_COUNT_OF(statistics); each++) {
        if (each->is_count)
            tp_reply_count_entry(sink, each->name, value_of(each, &now.core));
        else
            tp_reply_number_entry(sink, each->name, value_of(each, &now.core));
    }
    tp_reply_text_entry(sink, "log_pinned_by", now.core.log_pinned_by);
    for (size_t i = 0; i < now.server_count; i++)
        tp_reply_count_entry(sink, now.server[i].name, now.server[i].value);
    return true;
}

void
tp_stats_describe(const tp_service *service, tp_resp_buffer *text, bool *ok)
{
    figures now;
    read_figures(service, &now);
    for (const statistic *each = statistics; each < statistics + TP_COUNT_OF(statistics); each++)
        tp_text_printf(text, ok, "%s:%" PRIu64 "\r\n", each->name, value_of(each, &now.core));
    for (size_t i = 0; i < now.server_count; i++)
        tp_text_printf(text, ok, "%s:%" PRIu64 "\r\n", now.server[i].name, now.server[i].value);
}

bool
tp_cmd_checkpoint(tp_call *call)
{
    return tp_reply_status(call, tp_checkpoint(call->db, call->err));
}

bool
tp_cmd_kill(tp_call *call)
{
    uint64_t id;
    return tp_arg_number(call, call->argv[0], "a transaction's id", 0, INT64_MAX, &id) &&
           tp_reply_status(call, tp_kill(call->db, id, call->err));
}

bool
tp_cmd_cache_resize(tp_call *call)
{
    uint64_t bytes;
    if (!tp_resp_parse_size(call->argv[0].data, call->argv[0].size, &bytes)) {
        return tp_call_fail(call, TP_WIRE_INVALID,
                            "%s is not a size; give bytes, or write it as in 256M",
                            tp_quote(call->argv[0]).text);
    }
    size_t size = bytes < SIZE_MAX ? (size_t)bytes : SIZE_MAX;
    return tp_reply_status(call, tp_cache_resize(call->db, size, call->err));
}

bool
tp_cmd_cache_empty(tp_call *call)
{
    return tp_reply_status(call, tp_cache_empty(call->db, call->err));
}

bool
tp_cmd_verify(tp_call *call)
{
    bool has_table = call->argc > 1;
    tp_verify_totals totals;
    if ((has_table && !tp_arg_table(call, call->argv[1], call->table)) ||
        tp_verify(call->txn, has_table ? call->table : NULL, &totals, call->err) != TP_OK)
        return false;

    tp_sink_map(call->sink, 4);
    tp_reply_count_entry(call->sink, "pages", totals.pages);
    tp_reply_count_entry(call->sink, "free_pages", totals.free_pages);
    tp_reply_count_entry(call->sink, "records", totals.records);
    tp_reply_count_entry(call->sink, "index_entries", totals.index_entries);
    return true;
}
