/* words.c - keywords and decimals, without the C library's locale or its need for a NUL. */
#include "proto/resp.h"

bool
tp_resp_is(tp_resp_arg arg, const char *keyword)
{
    for (size_t i = 0; i < arg.size; i++) {
        int letter = (unsigned char)arg.data[i];
        if (letter >= 'a' && letter <= 'z')
            letter -= 'a' - 'A';
        if (keyword[i] == '\0' || letter != keyword[i])
            return false;
    }
    return keyword[arg.size] == '\0';
}

bool
tp_resp_parse_int(const char *data, size_t size, int64_t *value_out)
{
    bool negative = size > 0 && data[0] == '-';
    size_t at = negative || (size > 0 && data[0] == '+') ? 1 : 0;
    if (at == size)
        return false;

    uint64_t limit = (uint64_t)INT64_MAX + negative;
    uint64_t magnitude = 0;
    for (; at < size; at++) {
        unsigned digit = (unsigned char)data[at] - (unsigned)'0';
        if (digit > 9 || magnitude > (limit - digit) / 10)
            return false;
        magnitude = magnitude * 10 + digit;
    }
    *value_out = negative && magnitude > 0 ? -(int64_t)(magnitude - 1) - 1 : (int64_t)magnitude;
    return true;
}

size_t
tp_resp_format_int(int64_t value, char text[TP_RESP_INT_BYTES])
{
    uint64_t magnitude = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
    size_t size = value < 0 ? 2 : 1;
    for (uint64_t rest = magnitude; rest >= 10; rest /= 10)
        size++;

    text[0] = '-';
    size_t at = size;
    do {
        text[--at] = (char)('0' + magnitude % 10);
        magnitude /= 10;
    } while (magnitude > 0);
    return size;
}
