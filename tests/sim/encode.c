/*
 * encode.c - rows as the database sees them, and steps as people do.
 */
#include <stdio.h>

#include "tests/sim/work.h"

#define WIDE_FILLER_BYTES 950
#define CODE_BYTES 200

const char *const table_names[TABLES] = {"plain",  "wide",  "counts", "dups",
                                         "people", "queue", "pages"};

static const tp_column people_fields[] = {
    {"number", TP_INT}, {"code", TP_TEXT}, {"note", TP_BYTES}};

const tp_schema table_schemas[TABLES] = {
    [COUNTS] = {.key = TP_INT, .value = TP_INT},
    [DUPS] = {.key = TP_INT, .duplicates = true},
    [PEOPLE] = {.key = TP_INT, .fields = people_fields, .field_count = TP_COUNT_OF(people_fields)},
    [QUEUE] = {.method = TP_RECNO, .reclen = QUEUE_RECORD_BYTES},
    [PAGES] = {.method = TP_RAW},
};

tp_value
encode_key(table_id table, index_id index, int64_t number, key_buffer *buffer)
{
    uint8_t *bytes = buffer->bytes;
    if (index == BY_CODE) {
        memset(bytes, 'c', CODE_BYTES);
        bytes[0] = (uint8_t)('0' + number / 64);
        bytes[1] = (uint8_t)('0' + number % 64);
        return (tp_value){.type = TP_TEXT, .as.bytes = {bytes, CODE_BYTES}};
    }
    if (table == PLAIN) { /* The lowest key is the empty one. */
        size_t size = number == 0 ? 0 : 2 + (size_t)number * 7 % 23;
        memset(bytes, (int)(number % 3) * 127, size);
        bytes[0] = (uint8_t)(number / 256);
        bytes[1] = (uint8_t)number;
        return tp_value_bytes(bytes, size);
    }
    if (table == WIDE) { /* Most neighbours differ only at the end, so separators are long too. */
        memset(bytes, 'w', WIDE_FILLER_BYTES + 1);
        bytes[0] = (uint8_t)(number / 8);
        bytes[WIDE_FILLER_BYTES + 1] = (uint8_t)(number % 8);
        return tp_value_bytes(bytes, WIDE_FILLER_BYTES + 2);
    }
    return tp_value_int(number);
}

static int64_t
decode_key(table_id table, index_id index, tp_value key)
{
    if (key.type == TP_INT)
        return key.as.integer;

    const uint8_t *bytes = key.as.bytes.data;
    size_t size = key.as.bytes.size;
    int64_t number = 0;
    if (size >= 2 && index == BY_CODE)
        number = (bytes[0] - '0') * 64 + bytes[1] - '0';
    else if (size >= 2)
        number = table == PLAIN ? bytes[0] * 256 + bytes[1] : bytes[0] * 8 + bytes[size - 1];
    key_buffer buffer;
    require(tp_bytes_equal(encode_key(table, index, number, &buffer).as.bytes, key.as.bytes),
            "table %s returned a key that nobody wrote", table_names[table]);
    return number;
}

static int64_t
digest_of(tp_bytes bytes)
{
    return (int64_t)bytes.size << 32 | (bytes.size == 0 ? 0 : tp_crc32c(0, bytes.data, bytes.size));
}

/* Versions of one record share most of their bytes, as they do in real use. */
static tp_value
encode_bytes(step *write, value_buffer *buffer)
{
    static uint8_t pattern[VALUE_BYTES_MAX + 256];
    if (pattern[0] == 0) {
        for (size_t i = 0; i < sizeof pattern; i++)
            pattern[i] = (uint8_t)((i + 1) * 2654435761U >> 24);
    }
    memcpy(buffer->bytes, pattern + (one_in(4) ? below(256) : write->row.key % 256), write->size);
    uint64_t mark = dice_roll();
    size_t mark_size = tp_min(write->size, sizeof mark);
    memcpy(buffer->bytes + below(write->size - mark_size + 1), &mark, mark_size);

    tp_value value = tp_value_bytes(buffer->bytes, write->size);
    write->row.digest = digest_of(value.as.bytes);
    return value;
}

tp_value
encode_value(step *write, value_buffer *buffer)
{
    if (write->table == COUNTS)
        return tp_value_int(write->row.number);
    if (write->table != PEOPLE)
        return encode_bytes(write, buffer);

    size_t count = 0;
    if (write->row.number != ABSENT)
        buffer->fields[count++] = (tp_field){"number", tp_value_int(write->row.number)};
    if (write->row.code != ABSENT)
        buffer->fields[count++] =
            (tp_field){"code", encode_key(PEOPLE, BY_CODE, write->row.code, &buffer->code)};
    if (write->size > 0)
        buffer->fields[count++] = (tp_field){"note", encode_bytes(write, buffer)};
    return tp_value_fields(buffer->fields, count);
}

static void
decode_part(tp_value part, row *found)
{
    if (part.type == TP_INT)
        found->number = part.as.integer;
    else if (part.type == TP_TEXT)
        found->code = decode_key(PEOPLE, BY_CODE, part);
    else
        found->digest = digest_of(part.as.bytes);
}

row
decode_row(table_id table, tp_value key, tp_value value)
{
    row found = row_of(decode_key(table, BY_KEY, key));
    if (value.type != TP_FIELDS)
        decode_part(value, &found);
    for (size_t i = 0; value.type == TP_FIELDS && i < value.as.fields.count; i++)
        decode_part(value.as.fields.items[i].value, &found);
    return found;
}

const char *
step_text(const step *taken)
{
    static const char *const verbs[VERBS] = {
        "get",        "scan",     "count",  "verify",       "list",       "version", "page-read",
        "put",        "insert",   "update", "incr",         "delete",     "append",  "put-at",
        "delete-at",  "create",   "drop",   "index-create", "index-drop", "note",    "page-alloc",
        "page-write", "page-add", "nest",   "keep",         "discard"};
    static char text[200];
    if (taken->verb >= NEST)
        return verbs[taken->verb];

    char detail[100];
    if (taken->verb == SCAN)
        (void)snprintf(detail, sizeof detail, "index %d from %d to %d limit %u%s", taken->index,
                       taken->from == ABSENT ? -1 : (int)taken->from,
                       taken->to == ABSENT ? -1 : (int)taken->to, taken->limit,
                       taken->reverse ? " reverse" : "");
    else
        (void)snprintf(detail, sizeof detail, "key %" PRId64 " size %u", taken->row.key,
                       taken->size);
    (void)snprintf(text, sizeof text, "%s %s %s: %s, %u rows, digest %04x", verbs[taken->verb],
                   table_names[taken->table], detail, tp_status_name(taken->seen.status),
                   taken->seen.count, (unsigned)(taken->seen.digest & 0xffff));
    return text;
}
