#include "server/net/traffic.h"

#include <stdlib.h>

#define INPUT_FIRST_BYTES ((size_t)4 << 10)
#define INPUT_BATCH_BYTES ((size_t)64 << 10) /* What a long pipeline is read in. */

/* Granted even when the budget is spent.  It holds a raw page, or any request before login. */
#define SMALL_BYTES ((size_t)32 << 10)

#define BACKLOG_BYTES ((size_t)1 << 20)

/*
 * Many clients write a whole pipeline before they read.  Were we to stop reading when their replies
 * back up, each side would wait for the other.  So we go on taking requests, and only stop running
 * them.
 */
#define READ_AHEAD_BYTES ((size_t)32 << 20)

/* A buffer this large is freed as soon as it is empty. */
#define KEPT_BYTES_MAX ((size_t)4 << 20)

void
tp_traffic_init(tp_traffic *traffic, tp_budget *budget)
{
    *traffic = (tp_traffic){.budget = budget};
    tp_resp_request_reader_init(&traffic->reader);
    tp_resp_writer_init(&traffic->writer);
}

void
tp_traffic_free(tp_traffic *traffic)
{
    tp_resp_buffer_free(&traffic->in);
    tp_resp_request_reader_free(&traffic->reader);
    tp_resp_writer_free(&traffic->writer);
    traffic->budget->used_bytes -= traffic->charged_bytes;
}

void
tp_traffic_charge(tp_traffic *traffic)
{
    size_t bytes = traffic->in.capacity + traffic->writer.out.capacity + traffic->other_bytes;
    if (traffic->reader.many != NULL)
        bytes += traffic->reader.argc * sizeof *traffic->reader.many;
    traffic->budget->used_bytes = traffic->budget->used_bytes - traffic->charged_bytes + bytes;
    traffic->charged_bytes = bytes;
}

/* Whether memory may be spent on speed and convenience, which together get an eighth of it. */
static bool
is_generous(const tp_traffic *traffic)
{
    return traffic->trusted && traffic->budget->used_bytes < traffic->budget->limit_bytes / 8;
}

static bool
is_worth_keeping(const tp_traffic *traffic, const tp_resp_buffer *buffer)
{
    return buffer->capacity <= (is_generous(traffic) ? KEPT_BYTES_MAX : SMALL_BYTES);
}

static size_t
limit_within(const tp_traffic *traffic, size_t held_bytes, size_t most_bytes)
{
    uint64_t limit = traffic->trusted ? held_bytes + tp_budget_room(traffic->budget) : 0;
    if (limit > most_bytes)
        return most_bytes;
    return limit > SMALL_BYTES ? (size_t)limit : SMALL_BYTES;
}

size_t
tp_traffic_reply_limit(const tp_traffic *traffic)
{
    /* The writer's spare room, and any part of the reply in it, are paid for already. */
    size_t earlier_bytes = (size_t)(traffic->complete - traffic->out_start);
    return limit_within(traffic, traffic->writer.out.capacity - earlier_bytes,
                        TP_SINK_REPLY_BYTES_MAX);
}

size_t
tp_traffic_queue_limit(const tp_traffic *traffic)
{
    return limit_within(traffic, traffic->other_bytes, TP_RESP_REQUEST_BYTES_MAX);
}

bool
tp_traffic_is_hoarding(const tp_traffic *traffic)
{
    return traffic->charged_bytes > 4 * SMALL_BYTES &&
           traffic->budget->used_bytes > traffic->budget->limit_bytes / 2;
}

void
tp_traffic_trim(tp_traffic *traffic)
{
    if (traffic->in_start == traffic->in.size)
        tp_traffic_discard_input(traffic);
    if (traffic->writer.out.size == 0)
        tp_resp_writer_free(&traffic->writer);
    tp_traffic_charge(traffic);
}

/* ---- Input ---- */

static size_t
pending_bytes(const tp_traffic *traffic)
{
    return traffic->in.size - traffic->in_start;
}

void
tp_traffic_discard_input(tp_traffic *traffic)
{
    tp_resp_buffer_free(&traffic->in);
    traffic->in_start = 0;
    tp_traffic_charge(traffic);
}

static bool
resize_input(tp_traffic *traffic, size_t capacity)
{
    char *data = realloc(traffic->in.data, capacity);
    if (data == NULL)
        return false;
    traffic->in.data = data;
    traffic->in.capacity = capacity;
    tp_traffic_charge(traffic);
    return true;
}

static void
compact_input(tp_traffic *traffic)
{
    traffic->in.size = pending_bytes(traffic);
    memmove(traffic->in.data, traffic->in.data + traffic->in_start, traffic->in.size);
    traffic->in_start = 0;
}

/* Grow as bytes arrive, not as a header promises, and stop soon after the end of the request. */
static size_t
next_capacity(const tp_traffic *traffic)
{
    size_t capacity = traffic->in.capacity;
    if (capacity == 0)
        return INPUT_FIRST_BYTES;
    if (capacity < INPUT_BATCH_BYTES || traffic->needed_bytes > 2 * capacity)
        return 2 * capacity;
    size_t least = capacity + capacity / 8;
    size_t enough = traffic->needed_bytes + INPUT_FIRST_BYTES;
    return enough > least ? enough : least;
}

bool
tp_traffic_make_room(tp_traffic *traffic)
{
    tp_resp_buffer *in = &traffic->in;
    bool was_filled = in->size == in->capacity;

    /* A backlog moves only when that is paid for by what was used up; a partial request, once. */
    if (traffic->in_start > 0 &&
        (pending_bytes(traffic) <= traffic->in_start || traffic->needed_bytes > 0))
        compact_input(traffic);

    uint64_t ceiling = in->capacity + tp_budget_room(traffic->budget);
    if (ceiling < SMALL_BYTES)
        ceiling = SMALL_BYTES;
    if (traffic->needed_bytes > ceiling)
        return false;
    bool is_full = in->size == in->capacity;
    if (!is_full && !(was_filled && in->capacity < INPUT_BATCH_BYTES && is_generous(traffic)))
        return true;

    size_t capacity = next_capacity(traffic);
    if (capacity > ceiling)
        capacity = (size_t)ceiling;
    return (capacity > in->capacity && resize_input(traffic, capacity)) || !is_full;
}

size_t
tp_traffic_receive(tp_traffic *traffic, tp_stream *stream)
{
    tp_resp_buffer *in = &traffic->in;
    size_t count = tp_stream_read(stream, in->data + in->size, in->capacity - in->size);
    in->size += count;
    return count;
}

/* A large request has been served: a few bytes of the next must not keep its buffer alive. */
static void
shrink_input(tp_traffic *traffic)
{
    if (traffic->needed_bytes >= SMALL_BYTES || is_worth_keeping(traffic, &traffic->in))
        return;
    compact_input(traffic);
    (void)resize_input(traffic, SMALL_BYTES); /* If it fails, the old buffer serves. */
}

tp_resp_result
tp_traffic_next(tp_traffic *traffic)
{
    tp_resp_request_reader *reader = &traffic->reader;
    reader->limit_bytes = traffic->trusted ? TP_RESP_REQUEST_BYTES_MAX : TP_RESP_LOGIN_BYTES_MAX;
    size_t consumed = 0;
    tp_resp_result result = tp_resp_read_request(reader, traffic->in.data + traffic->in_start,
                                                 pending_bytes(traffic), &consumed);
    traffic->in_start += consumed;
    traffic->needed_bytes = result == TP_RESP_MORE ? reader->needed_bytes : 0;
    if (result == TP_RESP_MORE)
        shrink_input(traffic);
    return result;
}

bool
tp_traffic_may_read_ahead(const tp_traffic *traffic)
{
    return pending_bytes(traffic) < READ_AHEAD_BYTES && is_generous(traffic);
}

/* ---- Output ---- */

void
tp_traffic_complete(tp_traffic *traffic)
{
    traffic->complete = traffic->out_start + traffic->writer.out.size;
    tp_resp_request_reader_free(&traffic->reader);
    tp_traffic_charge(traffic);
}

/* Like the input, the rest is moved only when that is paid for. */
static void
drop_sent(tp_traffic *traffic)
{
    tp_resp_writer *writer = &traffic->writer;
    size_t used = (size_t)(traffic->sent - traffic->out_start);
    if (used < writer->out.size - used)
        return;
    tp_resp_writer_consume(writer, used);
    traffic->out_start = traffic->sent;
    if (writer->out.size == 0 && !is_worth_keeping(traffic, &writer->out)) {
        tp_resp_writer_free(writer);
        tp_traffic_charge(traffic);
    }
}

size_t
tp_traffic_send(tp_traffic *traffic, tp_stream *stream, uint64_t limit)
{
    uint64_t start = traffic->sent;
    uint64_t end = limit < traffic->complete ? limit : traffic->complete;
    while (traffic->sent < end && !stream->congested && stream->failure == NULL) {
        const char *data = traffic->writer.out.data + (traffic->sent - traffic->out_start);
        traffic->sent += tp_stream_write(stream, data, (size_t)(end - traffic->sent));
    }
    if (traffic->sent > start)
        drop_sent(traffic);
    return (size_t)(traffic->sent - start);
}

bool
tp_traffic_is_backed_up(const tp_traffic *traffic)
{
    uint64_t unsent = traffic->complete - traffic->sent;
    return unsent >= SMALL_BYTES / 2 && (unsent >= BACKLOG_BYTES || !is_generous(traffic));
}
