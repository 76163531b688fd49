/*
 * base.c - faults, spans and buffers.
 */
#include "client/transfer/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void
transfer_fault_set(transfer_fault *fault, const char *format, ...)
{
    transfer_fault made; /* The arguments may include the old message. */
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(made.message, sizeof made.message, format, arguments);
    va_end(arguments);
    *fault = made;
}

bool
transfer_span_positive(transfer_span span, uint64_t *number_out)
{
    int64_t number;
    if (!tp_resp_parse_int(span.data, span.size, &number) || number < 1)
        return false;
    *number_out = (uint64_t)number;
    return true;
}

size_t
transfer_utf8_length(transfer_span span)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)span.data;

    if (span.size == 0 || bytes[0] < 0x80)
        return span.size > 0;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4)
        return 0;
    size_t length = 2 + (size_t)(bytes[0] >= 0xe0) + (size_t)(bytes[0] >= 0xf0);
    if (length > span.size)
        return 0;
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < smallest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

static int
hex_digit(char digit)
{
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    int letter = digit | 0x20;
    return letter >= 'a' && letter <= 'f' ? letter - 'a' + 10 : -1;
}

int
transfer_hex_byte(char high, char low)
{
    int upper = hex_digit(high);
    int lower = hex_digit(low);
    return upper < 0 || lower < 0 ? -1 : upper * 16 + lower;
}

transfer_quoted
transfer_quote(transfer_span span)
{
    transfer_quoted quoted = {"\""};
    size_t used = 1;

    while (span.size > 0 && used + sizeof "\\xff...\"" <= sizeof quoted.text) {
        unsigned char first = (unsigned char)span.data[0];
        size_t length = transfer_utf8_length(span);
        if (length == 0 || first < ' ' || first == 0x7f ||
            (first == 0xc2 && (unsigned char)span.data[1] < 0xa0)) {
            length = 1;
            used += (size_t)snprintf(quoted.text + used, sizeof "\\xff", "\\x%02x", first);
        } else {
            memcpy(quoted.text + used, span.data, length);
            used += length;
        }
        span = transfer_span_after(span, length);
    }
    (void)snprintf(quoted.text + used, sizeof quoted.text - used, span.size > 0 ? "...\"" : "\"");
    return quoted;
}

bool
transfer_buffer_grow(transfer_buffer *buffer, size_t extra)
{
    size_t needed = buffer->size + extra;
    size_t capacity = needed + needed / 2 + 64;
    char *data = extra < SIZE_MAX / 4 ? realloc(buffer->data, capacity) : NULL;
    if (data == NULL) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void
transfer_buffer_free(transfer_buffer *buffer)
{
    free(buffer->data);
    *buffer = (transfer_buffer){0};
}
