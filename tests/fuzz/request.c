/*
 * request.c - RESP requests: however the input is cut up, the reader finds the same ones.
 *
 * The first byte gives the size of the pieces, and whether the limit on a request is tiny.
 */
#include "proto/resp.h"
#include "tests/fuzz/fuzz.h"

/* Write the requests out again, up to the first that is not read whole, and say what ended them. */
static tp_resp_result
transcribe(const char *data, size_t size, size_t piece, size_t limit, tp_resp_buffer *out)
{
    tp_resp_request_reader reader;
    tp_resp_request_reader_init(&reader);
    reader.limit_bytes = limit;
    char *input = fuzz_copy(data, size);
    tp_resp_result result = TP_RESP_MORE;
    bool refused = false;

    for (size_t start = 0, end = 0; result != TP_RESP_BROKEN && result != TP_RESP_HTTP;) {
        if (result == TP_RESP_MORE && end == size)
            break;
        if (result == TP_RESP_MORE)
            end += piece < size - end ? piece : size - end;

        char *moved = fuzz_copy(input + start, end - start);
        size_t consumed;
        result = tp_resp_read_request(&reader, moved, end - start, &consumed);
        REQUIRE(consumed <= end - start);
        if (result == TP_RESP_DONE) {
            REQUIRE(reader.argc > 0 && consumed > 0);
            REQUIRE(refused || tp_resp_write_request(out, reader.argc, reader.argv));
        } else if (result == TP_RESP_REFUSED || result == TP_RESP_BROKEN) {
            REQUIRE(reader.code != TP_WIRE_OK);
            fuzz_check_message(reader.message);
            refused = true;
        }
        memcpy(input + start, moved, end - start);
        free(moved);
        start += consumed;
    }
    free(input);
    tp_resp_request_reader_free(&reader);
    return result;
}

static void
require_same(tp_resp_buffer *a, const tp_resp_buffer *b)
{
    REQUIRE(a->size == b->size && (a->size == 0 || memcmp(a->data, b->data, a->size) == 0));
    tp_resp_buffer_free(a);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    size_t piece = 1 + (data[0] & 0x3f);
    size_t limit = data[0] & 0x80 ? 100 : TP_RESP_REQUEST_BYTES_MAX;
    tp_resp_buffer whole = {0}, other = {0};

    (void)transcribe((const char *)data + 1, size - 1, size, limit, &whole);
    (void)transcribe((const char *)data + 1, size - 1, piece, limit, &other);
    require_same(&other, &whole);
    REQUIRE(transcribe(whole.data, whole.size, whole.size, TP_RESP_REQUEST_BYTES_MAX, &other) ==
            TP_RESP_MORE);
    require_same(&other, &whole);
    tp_resp_buffer_free(&whole);
    return 0;
}
