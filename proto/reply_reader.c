/*
 * reply_reader.c - reading replies.
 *
 * A reply is walked twice: as it arrives, to find its end and check it, and then once more to
 * drive the sink, which therefore never sees part of one.  A scalar needs only the first walk.
 *
 * Of RESP3's types, a double, a big number and a verbatim string become bytes, a boolean an
 * integer, and a set an array.  tpserver sends no pushes, attributes or streamed values.
 */
#include "proto/resp.h"

#include <stdio.h>

#define LINE_BYTES_MAX ((size_t)64 << 10)
#define VERBATIM_PREFIX_BYTES 4 /* "txt:" */

/* A value's bytes on the wire are at most this many times what a sink counts for it. */
#define WIRE_BYTES_MAX (2 * TP_SINK_REPLY_BYTES_MAX)

typedef enum item_kind {
    ITEM_ERROR,
    ITEM_STATUS,
    ITEM_NULL,
    ITEM_INTEGER,
    ITEM_BYTES,
    ITEM_ARRAY,
    ITEM_MAP
} item_kind;

/* A scalar, or the header of an array or a map. */
typedef struct item {
    item_kind kind;
    int64_t number;
    tp_resp_arg text;
    size_t end; /* Its offset in the input. */
} item;

static tp_resp_result
broken(tp_resp_reply_reader *reader, const char *why)
{
    (void)snprintf(reader->message, sizeof reader->message, "malformed reply: %s", why);
    return TP_RESP_BROKEN;
}

/* Find the line at data[at], and set the item's text to what follows its type. */
static tp_resp_result
read_line(tp_resp_reply_reader *reader, const char *data, size_t size, size_t at, item *out)
{
    size_t from = reader->searched > at ? reader->searched : at;
    const char *newline = from < size ? memchr(data + from, '\n', size - from) : NULL;
    size_t end = newline != NULL ? (size_t)(newline - data) : size;
    if (end - at > LINE_BYTES_MAX)
        return broken(reader, "a line is longer than 65536 bytes");
    if (newline == NULL) {
        reader->searched = size;
        reader->needed_bytes = size + 1;
        return TP_RESP_MORE;
    }
    if (end - at < 2 || data[end - 1] != '\r')
        return broken(reader, "a line does not end in CRLF");

    out->text = (tp_resp_arg){data + at + 1, end - at - 2};
    out->end = end + 1;
    return TP_RESP_DONE;
}

static tp_resp_result
read_length(tp_resp_reply_reader *reader, item_kind kind, item *out)
{
    if (!tp_resp_parse_int(out->text.data, out->text.size, &out->number) || out->number < -1)
        return broken(reader, "a length is not a valid number");
    if (out->number > (int64_t)TP_SINK_REPLY_BYTES_MAX)
        return broken(reader, "a length is over the limit of 128 MiB");
    out->kind = out->number < 0 ? ITEM_NULL : kind;
    return TP_RESP_DONE;
}

static tp_resp_result
read_blob(tp_resp_reply_reader *reader, const char *data, size_t size, item_kind kind,
          size_t prefix_bytes, item *out)
{
    tp_resp_result result = read_length(reader, kind, out);
    if (result != TP_RESP_DONE || out->kind == ITEM_NULL)
        return result;

    size_t length = (size_t)out->number;
    size_t end = out->end + length;
    if (size < end + 2) {
        reader->needed_bytes = end + 2;
        return TP_RESP_MORE;
    }
    if (length < prefix_bytes || data[end] != '\r' || data[end + 1] != '\n')
        return broken(reader, "a string does not end where its length says");

    out->text = (tp_resp_arg){data + out->end + prefix_bytes, length - prefix_bytes};
    out->end = end + 2;
    return TP_RESP_DONE;
}

static tp_resp_result
read_item(tp_resp_reply_reader *reader, const char *data, size_t size, size_t at, item *out)
{
    *out = (item){.kind = ITEM_INTEGER};
    tp_resp_result result = read_line(reader, data, size, at, out);
    if (result != TP_RESP_DONE)
        return result;

    switch (data[at]) {
    case '$':
        return read_blob(reader, data, size, ITEM_BYTES, 0, out);
    case '=':
        return read_blob(reader, data, size, ITEM_BYTES, VERBATIM_PREFIX_BYTES, out);
    case '!':
        return read_blob(reader, data, size, ITEM_ERROR, 0, out);
    case '*':
    case '~':
        return read_length(reader, ITEM_ARRAY, out);
    case '%':
        return read_length(reader, ITEM_MAP, out);
    case ':':
        if (!tp_resp_parse_int(out->text.data, out->text.size, &out->number))
            return broken(reader, "an integer is not a valid number");
        break;
    case '#':
        out->number = tp_resp_is(out->text, "T");
        if (out->number == 0 && !tp_resp_is(out->text, "F"))
            return broken(reader, "a boolean is neither t nor f");
        break;
    case '+':
        out->kind = ITEM_STATUS;
        break;
    case '-':
        out->kind = ITEM_ERROR;
        break;
    case '_':
        out->kind = ITEM_NULL;
        break;
    case ',':
    case '(':
        out->kind = ITEM_BYTES;
        break;
    default:
        return broken(reader, "it does not start with a RESP type; is the peer a tpserver?");
    }
    return TP_RESP_DONE;
}

static void
emit_error(tp_sink *sink, tp_resp_arg line)
{
    const char *space = memchr(line.data, ' ', line.size);
    size_t name_size = space != NULL ? (size_t)(space - line.data) : line.size;
    tp_wire_code code = tp_wire_code_find(line.data, name_size);
    size_t start = code == TP_WIRE_OK ? 0 : name_size + (space != NULL);
    tp_sink_error(sink, code == TP_WIRE_OK ? TP_WIRE_ERR : code, line.data + start,
                  line.size - start);
}

static void
emit(tp_sink *sink, const item *value)
{
    switch (value->kind) {
    case ITEM_ERROR:
        emit_error(sink, value->text);
        break;
    case ITEM_STATUS:
        if (tp_sink_admit(sink, value->text.size))
            sink->ops->status(sink, value->text.data, value->text.size);
        break;
    case ITEM_NULL:
        tp_sink_null(sink);
        break;
    case ITEM_INTEGER:
        tp_sink_integer(sink, value->number);
        break;
    case ITEM_BYTES:
        tp_sink_bytes(sink, value->text.data, value->text.size);
        break;
    case ITEM_ARRAY:
        tp_sink_array(sink, (size_t)value->number);
        break;
    case ITEM_MAP:
        tp_sink_map(sink, (size_t)value->number);
        break;
    }
}

/* Account for an item in the arrays and maps that are open. */
static tp_resp_result
nest(tp_resp_reply_reader *reader, const item *value)
{
    if (value->end > WIRE_BYTES_MAX)
        return broken(reader, "it is over the limit of 256 MiB");
    if (reader->depth > 0 && value->kind == ITEM_ERROR)
        return broken(reader, "an array holds an error");
    if (reader->depth > 0)
        reader->remaining[reader->depth - 1]--;

    if (value->kind == ITEM_ARRAY || value->kind == ITEM_MAP) {
        if (reader->depth == TP_SINK_DEPTH_MAX)
            return broken(reader, "arrays are nested more than 16 deep");
        reader->remaining[reader->depth++] =
            (size_t)value->number * (value->kind == ITEM_MAP ? 2 : 1);
    }
    while (reader->depth > 0 && reader->remaining[reader->depth - 1] == 0)
        reader->depth--;
    return TP_RESP_DONE;
}

tp_resp_result
tp_resp_read_reply(tp_resp_reply_reader *reader, const char *data, size_t size, tp_sink *sink,
                   size_t *consumed_out)
{
    *consumed_out = 0;
    item value;
    size_t last;
    do {
        last = reader->offset;
        tp_resp_result result = read_item(reader, data, size, last, &value);
        if (result == TP_RESP_DONE)
            result = nest(reader, &value);
        if (result != TP_RESP_DONE)
            return result;
        reader->offset = value.end;
    } while (reader->depth > 0);

    *consumed_out = reader->offset;
    reader->offset = reader->searched = 0;
    if (sink == NULL)
        return TP_RESP_DONE;

    tp_sink_begin(sink);
    item earlier;
    for (size_t at = 0; at < last && read_item(reader, data, size, at, &earlier) == TP_RESP_DONE;
         at = earlier.end)
        emit(sink, &earlier);
    emit(sink, &value);
    return TP_RESP_DONE;
}
