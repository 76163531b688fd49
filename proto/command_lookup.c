/* command_lookup.c - finding commands and rights by name. */
#include "proto/command_table.h"
#include "proto/resp.h"

#include <stdatomic.h>

#define SLOT_BITS 9
#define NAME_BYTES_MIN 4

/*
 * Remembers the command last found under each hash.  An entry is only a guess, and is checked
 * against the name, so threads may race on it and it needs no setting up.
 */
static _Atomic uint8_t guesses[1 << SLOT_BITS];

static size_t
slot_of(const char *name, size_t size)
{
    /* The length and four letters, folded to upper case, tell nearly all of the names apart. */
    const unsigned char *letters = (const unsigned char *)name;
    uint32_t sample = (uint32_t)letters[3] << 24 | (uint32_t)letters[size / 2 + 1] << 16 |
                      (uint32_t)letters[size - 3] << 8 | letters[size - 1];
    return ((sample & 0xdfdfdfdfU) + (uint32_t)size) * 0x9e3779b1U >> (32 - SLOT_BITS);
}

const tp_wire_command *
tp_wire_command_find(const char *name, size_t size)
{
    if (size < NAME_BYTES_MIN)
        return NULL;

    tp_resp_arg word = {name, size};
    _Atomic uint8_t *guess = &guesses[slot_of(name, size)];
    const tp_wire_command *command =
        &tp_wire_commands[atomic_load_explicit(guess, memory_order_relaxed)];

    /* A caller in this process passes the table's own string. */
    if ((name == command->name && name[size] == '\0') || tp_resp_is(word, command->name))
        return command;

    for (unsigned id = 0; id < TP_WIRE_COMMAND_COUNT; id++) {
        if (tp_resp_is(word, tp_wire_commands[id].name)) {
            atomic_store_explicit(guess, (uint8_t)id, memory_order_relaxed);
            return &tp_wire_commands[id];
        }
    }
    return NULL;
}

static const struct {
    unsigned right;
    const char *name;
    const char *keyword;
} rights[] = {
    {TP_RIGHT_READ, "read", "READ"},
    {TP_RIGHT_WRITE, "write", "WRITE"},
    {TP_RIGHT_RAW, "raw", "RAW"},
    {TP_RIGHT_ADMIN, "admin", "ADMIN"},
};

#define RIGHT_COUNT (sizeof rights / sizeof rights[0])

bool
tp_wire_rights_parse(const char *data, size_t size, unsigned *rights_out)
{
    unsigned found = 0;
    for (size_t at = 0; at < size; at++) {
        size_t start = at;
        while (at < size && data[at] != ',' && data[at] != ' ')
            at++;
        if (at == start)
            continue;

        size_t i = 0;
        while (!tp_resp_is((tp_resp_arg){data + start, at - start}, rights[i].keyword)) {
            if (++i == RIGHT_COUNT)
                return false;
        }
        found |= rights[i].right;
    }
    *rights_out = found;
    return true;
}

void
tp_wire_rights_format(unsigned held, char text[TP_WIRE_RIGHTS_BYTES])
{
    size_t size = 0;
    for (size_t i = 0; i < RIGHT_COUNT; i++) {
        if ((held & rights[i].right) == 0)
            continue;
        if (size > 0)
            text[size++] = ',';
        memcpy(text + size, rights[i].name, strlen(rights[i].name));
        size += strlen(rights[i].name);
    }
    text[size] = '\0';
}
