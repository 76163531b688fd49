/*
 * text.c - comparing bytes, checking UTF-8, and showing bytes to people.
 */
#include <stdio.h>

#include "base/base.h"

void
tp_bytes_difference(tp_bytes a, tp_bytes b, size_t *first_out, size_t *size_out)
{
    enum {
        WORD = 8
    };
    const uint8_t *x = a.data, *y = b.data;
    size_t first = 0, end = a.size;
    while (end - first >= WORD && memcmp(x + first, y + first, WORD) == 0)
        first += WORD;
    while (first < end && x[first] == y[first])
        first++;
    while (end - first >= WORD && memcmp(x + end - WORD, y + end - WORD, WORD) == 0)
        end -= WORD;
    while (end > first && x[end - 1] == y[end - 1])
        end--;
    *first_out = first;
    *size_out = end - first;
}

/* The length of the valid sequence that starts at text, or 0.  The ranges are RFC 3629's. */
static size_t
sequence_length(const uint8_t *text, size_t size)
{
    uint8_t lead = text[0];
    if (lead < 0x80)
        return 1;
    if (lead < 0xc2 || lead > 0xf4)
        return 0;

    size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    if (size < length || text[1] < low || text[1] > high)
        return 0;
    for (size_t i = 2; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
    }
    return length;
}

size_t
tp_utf8_span(tp_bytes bytes)
{
    const uint8_t *text = bytes.data;
    size_t at = 0;
    while (at < bytes.size) {
        size_t length = sequence_length(text + at, bytes.size - at);
        if (length == 0)
            break;
        at += length;
    }
    return at;
}

const char *
tp_escape(tp_bytes bytes, char *text, size_t text_size)
{
    enum {
        ESCAPE_BYTES = 4
    };
    assert(text_size >= ESCAPE_BYTES + sizeof "...");

    const uint8_t *from = bytes.data;
    size_t used = 0;
    for (size_t at = 0; at < bytes.size;) {
        if (used + ESCAPE_BYTES + sizeof "..." > text_size) {
            memcpy(text + used, "...", sizeof "...");
            return text;
        }
        size_t length = sequence_length(from + at, bytes.size - at);
        if (length == 0 || from[at] < ' ' || from[at] == 0x7f || from[at] == '\\') {
            (void)snprintf(text + used, ESCAPE_BYTES + 1, "\\x%02x", from[at++]);
            used += ESCAPE_BYTES;
        } else {
            memcpy(text + used, from + at, length);
            used += length;
            at += length;
        }
    }
    text[used] = '\0';
    return text;
}
