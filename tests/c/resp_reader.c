/*
 * resp_reader.c - feed standard input to a reader in pieces, and write what it read as RESP.
 *
 *     resp_reader requests PIECE_BYTES [LIMIT_BYTES]
 *     resp_reader replies  PIECE_BYTES [PROTOCOL]
 *
 * Standard error gets the most input that was ever left unconsumed.
 */
#include "proto/resp.h"

#include <stdio.h>
#include <stdlib.h>

#define MOVED_BYTES_MAX 4096

static tp_resp_request_reader requests;
static tp_resp_reply_reader replies;
static tp_resp_writer writer;

static void
require(bool condition, const char *what)
{
    if (!condition) {
        (void)fprintf(stderr, "%s\n", what);
        exit(1);
    }
}

static size_t
number(const char *text)
{
    int64_t value = 0;
    require(tp_resp_parse_int(text, strlen(text), &value) && value > 0, "not a positive number");
    return (size_t)value;
}

static void
report(tp_wire_code code, const char *message)
{
    tp_sink_begin(&writer.sink);
    tp_sink_error(&writer.sink, code, message, strlen(message));
}

static tp_resp_result
read_request(char *data, size_t size, size_t *consumed, size_t *needed)
{
    tp_resp_result result = tp_resp_read_request(&requests, data, size, consumed);
    if (result == TP_RESP_DONE)
        require(tp_resp_write_request(&writer.out, requests.argc, requests.argv), "no memory");
    else if (result != TP_RESP_MORE)
        report(requests.code, requests.message);
    *needed = requests.needed_bytes;
    return result;
}

static tp_resp_result
read_reply(char *data, size_t size, size_t *consumed, size_t *needed)
{
    tp_resp_result result = tp_resp_read_reply(&replies, data, size, &writer.sink, consumed);
    if (result == TP_RESP_BROKEN)
        report(TP_WIRE_ERR, replies.message);
    *needed = replies.needed_bytes;
    return result;
}

int
main(int argc, char **argv)
{
    require(argc >= 3, "usage: resp_reader requests|replies PIECE_BYTES [NUMBER]");
    bool of_requests = strcmp(argv[1], "requests") == 0;
    size_t piece_bytes = number(argv[2]);
    tp_resp_request_reader_init(&requests);
    tp_resp_writer_init(&writer);
    if (argc > 3 && of_requests)
        requests.limit_bytes = number(argv[3]);
    else if (argc > 3)
        writer.sink.protocol = (int)number(argv[3]);

    tp_resp_buffer input = {0};
    char block[4096];
    for (size_t got; (got = fread(block, 1, sizeof block, stdin)) > 0;)
        require(tp_resp_buffer_append(&input, block, got), "no memory");

    size_t start = 0;
    size_t end = 0;
    size_t most_held = 0;
    tp_resp_result result = TP_RESP_MORE;
    while (result != TP_RESP_BROKEN && result != TP_RESP_HTTP) {
        if (result == TP_RESP_MORE && end == input.size)
            break;
        if (result == TP_RESP_MORE)
            end = input.size - end < piece_bytes ? input.size : end + piece_bytes;

        /* Short input moves for each call, into a block whose end a sanitizer guards. */
        size_t size = end - start;
        char *moved = size > 0 && size <= MOVED_BYTES_MAX ? malloc(size) : NULL;
        char *data = moved != NULL ? memcpy(moved, input.data + start, size) : input.data + start;
        size_t consumed;
        size_t needed;
        result = (of_requests ? read_request : read_reply)(data, size, &consumed, &needed);
        free(moved);

        require(consumed <= size, "more was consumed than was given");
        require(result != TP_RESP_MORE || needed > size - consumed, "no more input was needed");
        start += consumed;
        if (result == TP_RESP_MORE && end - start > most_held)
            most_held = end - start;
    }

    (void)fprintf(stderr, "%zu\n", most_held);
    require(writer.out.size == 0 || fwrite(writer.out.data, writer.out.size, 1, stdout) == 1,
            "could not write");
    tp_resp_request_reader_free(&requests);
    tp_resp_writer_free(&writer);
    tp_resp_buffer_free(&input);
    return fflush(stdout) != 0;
}
