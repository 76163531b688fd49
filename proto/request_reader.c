/*
 * request_reader.c - reading requests.
 *
 *     request = "*" count CRLF ("$" length CRLF bytes CRLF)...  |  inline line
 *
 * The reader keeps only offsets between calls.  A short request that arrives whole is read in one
 * pass; any other is checked as it comes, and its words are gathered in a second pass at its end.
 *
 * A request over a limit is refused as soon as a count or a length gives it away.  Its framing is
 * still sound, so the rest is skipped as it arrives, unbuffered, and the connection goes on.
 */
#include "proto/command_table.h"
#include "proto/resp.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define LENGTH_DIGITS_MAX 19 /* Any sum of a few such lengths and a size fits in 64 bits. */

typedef tp_resp_request_reader reader_t;

static tp_resp_result reject(reader_t *reader, tp_resp_result result, tp_wire_code code,
                             const char *format, ...) __attribute__((format(printf, 4, 5)));

static tp_resp_result
reject(reader_t *reader, tp_resp_result result, tp_wire_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reader->message, sizeof reader->message, format, arguments);
    va_end(arguments);
    reader->code = code;
    return result;
}

static tp_resp_result
malformed(reader_t *reader, const char *why)
{
    return reject(reader, TP_RESP_BROKEN, TP_WIRE_ERR, "protocol error: %s", why);
}

static tp_resp_result
need(reader_t *reader, size_t size)
{
    reader->needed_bytes = size;
    return TP_RESP_MORE;
}

/* Where to gather this many words, or NULL if memory ran out. */
static tp_resp_arg *
words_for(reader_t *reader, size_t count)
{
    if (count <= TP_RESP_FEW_ARGS)
        return reader->few;
    reader->many = malloc(count * sizeof *reader->many);
    return reader->many;
}

static tp_resp_result
no_memory(reader_t *reader, size_t count)
{
    return reject(reader, TP_RESP_REFUSED, TP_WIRE_LIMIT,
                  "out of memory for a request of %zu arguments", count);
}

/* ---- Inline requests ---- */

static bool
is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r';
}

/* Decode the escape whose backslash is just before line[*at]. */
static char
unescape(const char *line, size_t size, size_t *at)
{
    static const char letters[] = "nrtba";
    static const char meanings[] = "\n\r\t\b\a";

    char c = line[(*at)++];
    if (c == 'x' && size - *at >= 2 && tp_resp_hex_digit(line[*at]) >= 0 &&
        tp_resp_hex_digit(line[*at + 1]) >= 0) {
        *at += 2;
        return (char)(tp_resp_hex_digit(line[*at - 2]) * 16 + tp_resp_hex_digit(line[*at - 1]));
    }
    const char *letter = memchr(letters, c, sizeof letters - 1);
    return (char)(letter != NULL ? meanings[letter - letters] : c);
}

/* Take the word at line[*at], quoted as in redis-cli.  False if its quotes do not match. */
static bool
take_word(char *line, size_t size, size_t *at, tp_resp_arg *word_out)
{
    char *word = line + *at;
    size_t length = 0;
    char quote = '\0';

    while (*at < size && (quote != '\0' || !is_blank(line[*at]))) {
        char c = line[(*at)++];
        if (quote == '\0' && (c == '"' || c == '\'')) {
            quote = c;
        } else if (quote != '\0' && c == quote) {
            *word_out = (tp_resp_arg){word, length};
            return *at == size || is_blank(line[*at]);
        } else if (c == '\\' && *at < size &&
                   (quote == '"' || (quote == '\'' && line[*at] == '\''))) {
            word[length++] = unescape(line, size, at);
        } else {
            word[length++] = c;
        }
    }
    *word_out = (tp_resp_arg){word, length};
    return quote == '\0';
}

/* A request line or a Host header: every request of a browser has both before its body. */
static bool
is_http(const char *line, size_t size)
{
    static const char version[] = " HTTP/";
    const size_t suffix_bytes = sizeof " HTTP/1.1" - 1;

    const char *space = memchr(line, ' ', size);
    tp_resp_arg first = {line, space != NULL ? (size_t)(space - line) : size};
    if (tp_resp_is(first, "POST") || (size >= 5 && tp_resp_is((tp_resp_arg){line, 5}, "HOST:")))
        return true;
    return size >= suffix_bytes &&
           memcmp(line + size - suffix_bytes, version, sizeof version - 1) == 0 &&
           tp_wire_command_find(first.data, first.size) == NULL;
}

static tp_resp_result
split_line(reader_t *reader, char *line, size_t size)
{
    /* Quoted blanks make this count too high, never too low. */
    size_t most = 0;
    for (size_t i = 0; i < size; i++)
        most += !is_blank(line[i]) && (i == 0 || is_blank(line[i - 1]));

    tp_resp_arg *words = words_for(reader, most);
    if (words == NULL)
        return no_memory(reader, most);

    size_t count = 0;
    for (size_t at = 0; at < size;) {
        if (is_blank(line[at]))
            at++;
        else if (!take_word(line, size, &at, &words[count++]))
            return malformed(reader, "unbalanced quotes in an inline request");
    }
    reader->argc = count;
    reader->argv = words;
    return TP_RESP_DONE;
}

static tp_resp_result
read_inline(reader_t *reader, char *data, size_t size, size_t *used_out)
{
    size_t limit = reader->limit_bytes < TP_RESP_INLINE_BYTES_MAX ? reader->limit_bytes
                                                                  : TP_RESP_INLINE_BYTES_MAX;
    const char *newline = memchr(data + reader->offset, '\n', size - reader->offset);
    size_t length = newline != NULL ? (size_t)(newline - data) : size;
    if (length > 0 && data[length - 1] == '\r')
        length--;

    /* Not skipped like other large requests: it may be the first line of an HTTP request. */
    if (length > limit) {
        return reject(reader, TP_RESP_BROKEN, TP_WIRE_LIMIT,
                      "an inline request of %s%zu bytes is over the limit of %zu bytes",
                      newline != NULL ? "" : "at least ", length, limit);
    }
    if (newline == NULL) {
        reader->offset = size;
        return need(reader, size + 1);
    }
    if (is_http(data, length))
        return reject(reader, TP_RESP_HTTP, TP_WIRE_ERR, "this server speaks RESP, not HTTP");

    reader->offset = 0;
    *used_out = (size_t)(newline - data) + 1;
    return split_line(reader, data, length);
}

/* ---- Arrays of bulk strings ---- */

/* Read "*count" or "$length" and its CRLF at data[*at], and step over them. */
static tp_resp_result
read_header(reader_t *reader, const char *data, size_t size, size_t *at, char type,
            uint64_t *number_out)
{
    if (*at == size)
        return need(reader, size + 1);
    if (data[*at] != type)
        return malformed(reader, "each argument must be a bulk string, starting with \"$\"");

    size_t first = *at + 1;
    size_t end = first;
    uint64_t number = 0;
    while (end < size && end - first < LENGTH_DIGITS_MAX && data[end] >= '0' && data[end] <= '9')
        number = number * 10 + (uint64_t)(data[end++] - '0');

    if (end == size || (end + 1 == size && end > first && data[end] == '\r'))
        return need(reader, size + 1);
    if (end == first || data[end] != '\r' || data[end + 1] != '\n') {
        return malformed(reader, type == '*' ? "the count of arguments is not a valid number"
                                             : "the length of an argument is not a valid number");
    }
    *at = end + 2;
    *number_out = number;
    return TP_RESP_DONE;
}

static tp_resp_result
skip_rest(reader_t *reader, const char *data, size_t size, size_t *used_out)
{
    for (;;) {
        size_t left = size - *used_out;
        size_t step = reader->skip_bytes < left ? (size_t)reader->skip_bytes : left;
        *used_out += step;
        reader->skip_bytes -= step;
        if (reader->skip_bytes > 0)
            return need(reader, 1);
        if (reader->remaining == 0)
            break;

        uint64_t length = 0;
        tp_resp_result result = read_header(reader, data, size, used_out, '$', &length);
        if (result != TP_RESP_DONE) {
            reader->needed_bytes = size - *used_out + 1;
            return result;
        }
        reader->skip_bytes = length + 2;
        reader->remaining--;
    }
    reader->skipping = false;
    return TP_RESP_DONE;
}

static void
start_skipping(reader_t *reader, uint64_t bytes, uint64_t arguments)
{
    reader->skipping = true;
    reader->skip_bytes = bytes;
    reader->remaining = arguments < SIZE_MAX ? (size_t)arguments : SIZE_MAX;
    reader->offset = 0;
}

static tp_resp_result
read_count(reader_t *reader, const char *data, size_t size, size_t *used_out)
{
    size_t at = 0;
    uint64_t count = 0;
    tp_resp_result result = read_header(reader, data, size, &at, '*', &count);
    if (result != TP_RESP_DONE)
        return result;

    if (count > TP_RESP_ARGS_MAX) {
        *used_out = at;
        start_skipping(reader, 0, count);
        return reject(reader, TP_RESP_REFUSED, TP_WIRE_LIMIT,
                      "a request of %" PRIu64 " arguments is over the limit of %zu", count,
                      TP_RESP_ARGS_MAX);
    }
    reader->announced = reader->remaining = (size_t)count;
    reader->offset = at;
    return TP_RESP_DONE;
}

/* Refuse the request for the argument of this length, which starts at `at`. */
static tp_resp_result
refuse_length(reader_t *reader, size_t at, uint64_t length)
{
    uint64_t total = at + length + 2;
    start_skipping(reader, length + 2, reader->remaining - 1);
    if (total > reader->limit_bytes) {
        return reject(reader, TP_RESP_REFUSED, TP_WIRE_LIMIT,
                      "an argument of %" PRIu64 " bytes brings the request to %" PRIu64
                      " bytes, over the limit of %zu bytes",
                      length, total, reader->limit_bytes);
    }
    return reject(reader, TP_RESP_REFUSED, TP_WIRE_LIMIT,
                  "an argument of %" PRIu64 " bytes is over the limit of %zu bytes for a value",
                  length, TP_RESP_ARG_BYTES_MAX);
}

/* Step over the remaining arguments, noting them in words unless that is NULL. */
static tp_resp_result
read_arguments(reader_t *reader, const char *data, size_t size, tp_resp_arg *words,
               size_t *used_out)
{
    for (; reader->remaining > 0; reader->remaining--) {
        size_t at = reader->offset;
        uint64_t length = 0;
        tp_resp_result result = read_header(reader, data, size, &at, '$', &length);
        if (result != TP_RESP_DONE)
            return result;
        if (length > TP_RESP_ARG_BYTES_MAX || at + length + 2 > reader->limit_bytes) {
            *used_out = at;
            return refuse_length(reader, at, length);
        }

        size_t end = at + (size_t)length;
        if (size < end + 2)
            return need(reader, end + 2);
        if (data[end] != '\r' || data[end + 1] != '\n')
            return malformed(reader, "an argument does not end where its length says");
        if (words != NULL)
            *words++ = (tp_resp_arg){data + at, (size_t)length};
        reader->offset = end + 2;
    }
    return TP_RESP_DONE;
}

static tp_resp_result
read_array(reader_t *reader, const char *data, size_t size, size_t *used_out)
{
    tp_resp_result result;
    tp_resp_arg *words = NULL;
    if (reader->offset == 0) {
        result = read_count(reader, data, size, used_out);
        if (result != TP_RESP_DONE)
            return result;
        if (reader->announced <= TP_RESP_FEW_ARGS)
            words = reader->few;
    }
    result = read_arguments(reader, data, size, words, used_out);
    if (result != TP_RESP_DONE)
        return result;
    *used_out = reader->offset;

    if (words == NULL) {
        reader->offset = 0;
        words = words_for(reader, reader->announced);
        if (words == NULL)
            return no_memory(reader, reader->announced);
        result = read_count(reader, data, size, used_out);
        if (result == TP_RESP_DONE)
            result = read_arguments(reader, data, size, words, used_out);
    }
    reader->offset = 0;
    reader->argc = reader->announced;
    reader->argv = words;
    return result;
}

/* ---- The reader ---- */

void
tp_resp_request_reader_init(tp_resp_request_reader *reader)
{
    *reader = (tp_resp_request_reader){.limit_bytes = TP_RESP_REQUEST_BYTES_MAX};
}

void
tp_resp_request_reader_free(tp_resp_request_reader *reader)
{
    if (reader->many != NULL)
        free(reader->many);
    reader->many = NULL;
    reader->argc = 0;
}

tp_resp_result
tp_resp_read_request(tp_resp_request_reader *reader, char *data, size_t size, size_t *consumed_out)
{
    tp_resp_result result;
    *consumed_out = 0;

    /* Blank lines, empty arrays and the rest of a refused request yield no words. */
    do {
        tp_resp_request_reader_free(reader);
        size_t left = size - *consumed_out;
        if (left == 0)
            return need(reader, 1);

        char *start = data + *consumed_out;
        size_t used = 0;
        if (reader->skipping)
            result = skip_rest(reader, start, left, &used);
        else if (*start == '*')
            result = read_array(reader, start, left, &used);
        else
            result = read_inline(reader, start, left, &used);
        *consumed_out += used;
    } while (result == TP_RESP_DONE && reader->argc == 0);
    return result;
}
