/*
 * backup.c - streaming a copy of the database to a client.
 *
 * A null from TP.BACKUP.READ promises that every piece was sent.  So any failure ends the backup,
 * and reads that were pipelined behind it get errors too.
 */
#include "server/commands/call.h"

#include <inttypes.h>

void
tp_backup_stop(tp_session *session, tp_backup_state state)
{
    tp_backup *backup = session->backup;
    session->backup = NULL;
    session->backup_state = state;
    if (backup != NULL)
        tp_backup_end(backup);
}

bool
tp_cmd_backup_begin(tp_call *call)
{
    tp_session *session = call->session;
    if (session->backup != NULL)
        return tp_call_fail(call, TP_WIRE_INVALID, "this connection has a backup running already");

    session->backup_state = TP_BACKUP_NONE;
    if (!tp_reply_ok(call) || tp_backup_begin(call->db, &session->backup, call->err) != TP_OK)
        return false;
    session->backup_state = TP_BACKUP_RUNNING;
    return true;
}

static bool
reply_piece(tp_call *call)
{
    tp_backup_piece piece;
    if (tp_backup_read(call->session->backup, &piece, call->err) != TP_OK)
        return false;

    tp_sink *sink = call->sink;
    if (piece.file == NULL) {
        tp_backup_stop(call->session, TP_BACKUP_COMPLETE);
        tp_sink_null(sink);
        return true;
    }
    tp_sink_map(sink, 4);
    tp_reply_text_entry(sink, "file", piece.file);
    tp_reply_number_entry(sink, "offset", piece.offset);
    tp_sink_string(sink, "data");
    tp_sink_bytes(sink, piece.bytes.data, piece.bytes.size);
    tp_reply_count_entry(sink, "total_bytes", piece.total_bytes);
    return tp_reply_fits(call);
}

bool
tp_cmd_backup_read(tp_call *call)
{
    tp_session *session = call->session;
    switch (session->backup_state) {
    case TP_BACKUP_RUNNING:
        if (reply_piece(call))
            return true;
        tp_backup_stop(session, TP_BACKUP_NONE);
        return false;
    case TP_BACKUP_COMPLETE:
        tp_sink_null(call->sink);
        return true;
    case TP_BACKUP_EXPIRED:
        return tp_call_fail(call, TP_WIRE_TIMEOUT,
                            "the backup was abandoned after %" PRIu32
                            " ms without a request; begin it again",
                            session->service->options.idle_ms);
    default:
        return tp_call_fail(
            call, TP_WIRE_INVALID,
            "this connection has no backup running; start one with TP.BACKUP.BEGIN");
    }
}

bool
tp_cmd_backup_end(tp_call *call)
{
    tp_backup_stop(call->session, TP_BACKUP_NONE);
    return tp_reply_ok(call);
}
