/*
 * reply.c - RESP replies: however the input is cut up, the reader finds the same ones, and what
 * the writer makes of them reads back the same.
 *
 * The first byte gives the size of the pieces, and the writer's protocol.
 */
#include "proto/resp.h"
#include "tests/fuzz/fuzz.h"

static tp_resp_result
transcribe(const char *data, size_t size, size_t piece, int protocol, tp_resp_writer *writer)
{
    tp_resp_reply_reader reader = {0};
    tp_resp_result result = TP_RESP_MORE;
    tp_resp_writer_init(writer);
    writer->sink.protocol = protocol;

    for (size_t start = 0, end = 0; result != TP_RESP_BROKEN;) {
        if (result == TP_RESP_MORE && end == size)
            return result;
        if (result == TP_RESP_MORE)
            end += piece < size - end ? piece : size - end;

        char *moved = fuzz_copy(data + start, end - start);
        size_t consumed = 0;
        result = tp_resp_read_reply(&reader, moved, end - start, &writer->sink, &consumed);
        free(moved);
        REQUIRE(consumed <= end - start && (consumed > 0) == (result == TP_RESP_DONE));
        REQUIRE(!writer->sink.failed);
        start += consumed;
    }
    fuzz_check_message(reader.message);
    return result;
}

static void
require_same(tp_resp_writer *a, const tp_resp_writer *b)
{
    REQUIRE(a->out.size == b->out.size);
    REQUIRE(a->out.size == 0 || memcmp(a->out.data, b->out.data, a->out.size) == 0);
    tp_resp_writer_free(a);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    size_t piece = 1 + (data[0] & 0x3f);
    int protocol = data[0] & 0x40 ? 3 : 2;
    tp_resp_writer whole, other;

    (void)transcribe((const char *)data + 1, size - 1, size, protocol, &whole);
    (void)transcribe((const char *)data + 1, size - 1, piece, protocol, &other);
    require_same(&other, &whole);
    REQUIRE(transcribe(whole.out.data, whole.out.size, whole.out.size, protocol, &other) ==
            TP_RESP_MORE);
    require_same(&other, &whole);
    tp_resp_writer_free(&whole);
    return 0;
}
