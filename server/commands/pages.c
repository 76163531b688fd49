/* pages.c - the buffer manager's commands. */
#include "server/commands/call.h"

static bool
read_page(tp_call *call, uint64_t *page_out)
{
    return tp_arg_number(call, call->argv[2], "a page number", 0, INT64_MAX, page_out);
}

bool
tp_cmd_buf_alloc(tp_call *call)
{
    uint64_t page;
    if (tp_buf_alloc(call->txn, call->table, &page, call->err) != TP_OK)
        return false;
    tp_sink_number(call->sink, (int64_t)page);
    return true;
}

bool
tp_cmd_buf_get(tp_call *call)
{
    uint64_t page;
    const unsigned char *bytes;
    if (!read_page(call, &page) ||
        tp_buf_get(call->txn, call->table, page, &bytes, call->err) != TP_OK)
        return false;
    tp_sink_bytes(call->sink, bytes, TP_PAGE_BYTES);
    return true;
}

bool
tp_cmd_buf_write(tp_call *call)
{
    uint64_t page;
    uint64_t offset;
    tp_lsn lsn;
    if (!read_page(call, &page) ||
        !tp_arg_number(call, call->argv[3], "an offset", 0, TP_PAGE_BYTES, &offset) ||
        tp_buf_write(call->txn, call->table, page, offset, tp_arg_bytes(call->argv[4]), &lsn,
                     call->err) != TP_OK)
        return false;
    tp_sink_number(call->sink, (int64_t)lsn);
    return true;
}

bool
tp_cmd_buf_unpin(tp_call *call)
{
    uint64_t page;
    return read_page(call, &page) &&
           tp_reply_status(call, tp_buf_unpin(call->txn, call->table, page, call->err));
}
