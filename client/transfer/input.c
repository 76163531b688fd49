/*
 * input.c - spooling and decoding the file being imported.
 */
#include "client/transfer/input.h"

#include <errno.h>
#include <iconv.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define PIECE_BYTES 65536
#define CHARACTER_BYTES_MAX 4
#define PIPE_POLL_MS 100

/* Western words have lone accents; a run this long of bytes above ASCII is another script. */
#define FOREIGN_RUN_BYTES 4

struct transfer_input {
    int fd;
    bool spooled;
    uint64_t start; /* After any byte-order mark. */
    uint64_t offset;
    uint64_t end;
    const char *encoding; /* NULL while unknown. */
    bool converting;
    iconv_t converter;
    transfer_watcher *watch;
    void *context;
    char raw[PIECE_BYTES];
    char converted[PIECE_BYTES];
};

typedef struct signature {
    size_t offset;
    const char *bytes;
    size_t size;
    const char *meaning;
} signature;

#define SIGNATURE(offset, bytes, meaning)                                                          \
    {                                                                                              \
        offset, bytes, sizeof(bytes) - 1, meaning                                                  \
    }

static const signature byte_order_marks[] = {
    SIGNATURE(0, "\xef\xbb\xbf", "UTF-8"),    SIGNATURE(0, "\xff\xfe\0\0", "UTF-32LE"),
    SIGNATURE(0, "\0\0\xfe\xff", "UTF-32BE"), SIGNATURE(0, "\xff\xfe", "UTF-16LE"),
    SIGNATURE(0, "\xfe\xff", "UTF-16BE"),
};

static const signature binary_files[] = {
    SIGNATURE(0, "PK\3\4", "a workbook or a zip archive; save the sheet as CSV"),
    SIGNATURE(0, "\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"),
    SIGNATURE(0, "\x1f\x8b", "compressed; pipe it through zcat, and import -"),
    SIGNATURE(0, "\xfd\x37zXZ", "compressed; pipe it through xzcat, and import -"),
    SIGNATURE(0, "\x28\xb5\x2f\xfd", "compressed; pipe it through zstdcat, and import -"),
    SIGNATURE(0, "SQLite format 3\0", "an SQLite database; write a table of it as CSV"),
    SIGNATURE(12, "\x62\x31\x05\0", "a Berkeley DB database; import the output of db_dump -k"),
    SIGNATURE(12, "\x61\x15\x06\0", "a Berkeley DB database; import the output of db_dump -k"),
    SIGNATURE(12, "\x53\x22\x04\0", "a Berkeley DB database; import the output of db_dump -k"),
    SIGNATURE(16, "\xde\xc0\xef\xbe", "an LMDB database; import the output of mdb_dump"),
};

static const signature *
find_signature(transfer_span head, const signature *signatures, size_t count)
{
    for (const signature *s = signatures; s < signatures + count; s++)
        if (head.size >= s->offset + s->size &&
            memcmp(head.data + s->offset, s->bytes, s->size) == 0)
            return s;
    return NULL;
}

static bool
report(const transfer_input *input, uint64_t done, uint64_t total, transfer_fault *fault)
{
    return input->watch == NULL || input->watch(input->context, done, total, fault);
}

static bool
spool_write(transfer_input *input, transfer_span bytes)
{
    while (bytes.size > 0) {
        ssize_t count = write(input->fd, bytes.data, bytes.size);
        if (count < 0 && errno != EINTR)
            return false;
        if (count > 0) {
            input->end += (uint64_t)count;
            bytes = transfer_span_after(bytes, (size_t)count);
        }
    }
    return true;
}

static bool
spool(transfer_input *input, int source, transfer_fault *fault)
{
    /* Unlike /tmp, /var/tmp is hardly ever kept in memory. */
    const char *dir = getenv("TMPDIR");
    if (dir == NULL || dir[0] == '\0')
        dir = access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/tpctl-XXXXXX", dir);
    input->fd = mkstemp(path);
    input->spooled = input->fd >= 0;
    bool copying = input->spooled && unlink(path) == 0;

    while (copying) {
        if (!report(input, input->end, 0, fault))
            return false;
        struct pollfd readable = {.fd = source, .events = POLLIN};
        int ready = poll(&readable, 1, PIPE_POLL_MS);
        if (ready == 0)
            continue;
        ssize_t count = ready < 0 ? -1 : read(source, input->raw, sizeof input->raw);
        if (count == 0)
            return true;
        if (count > 0)
            copying = spool_write(input, (transfer_span){input->raw, (size_t)count});
        else if (errno != EINTR && errno != EAGAIN)
            return transfer_fail(fault, "could not read it: %s", strerror(errno));
    }
    return transfer_fail(fault, "could not copy it into %s: %s; set TMPDIR to another directory",
                         TRANSFER_QUOTE(dir), strerror(errno));
}

/* Read at the present offset, without moving it. */
static bool
peek(transfer_input *input, transfer_span *raw_out, transfer_fault *fault)
{
    if (!report(input, input->offset, input->end, fault))
        return false;
    uint64_t left = input->end - input->offset;
    size_t wanted = left < PIECE_BYTES ? (size_t)left : PIECE_BYTES;
    for (size_t got = 0; got < wanted;) {
        ssize_t count =
            pread(input->fd, input->raw + got, wanted - got, (off_t)(input->offset + got));
        if (count == 0)
            return transfer_fail(fault, "the file shrank while it was being read");
        if (count > 0)
            got += (size_t)count;
        else if (errno != EINTR)
            return transfer_fail(fault, "could not read it: %s", strerror(errno));
    }
    *raw_out = (transfer_span){input->raw, wanted};
    return true;
}

static bool
use_encoding(transfer_input *input, const char *encoding, transfer_fault *fault)
{
    input->encoding = encoding;
    if (strcasecmp(encoding, "UTF-8") == 0 || strcasecmp(encoding, "UTF8") == 0)
        return true;
    input->converter = iconv_open("UTF-8", encoding);
    input->converting = (intptr_t)input->converter != -1;
    if (!input->converting)
        return transfer_fail(fault, "unknown encoding %s; iconv -l lists the known ones",
                             TRANSFER_QUOTE(encoding));
    return true;
}

/* In any script, the separators and line ends of UTF-16 leave zero bytes on one side. */
static const char *
guess_utf16(transfer_span head)
{
    size_t zeros[2] = {0, 0};
    size_t size = head.size < 1024 ? head.size : 1024;
    size_t first_line_zeros = 0;
    bool first_line = true;
    for (size_t i = 0; i < size; i++) {
        zeros[i % 2] += head.data[i] == '\0';
        first_line_zeros += first_line && head.data[i] == '\0';
        first_line = first_line && head.data[i] != '\n';
    }
    if (first_line_zeros == 0)
        return NULL;
    if (zeros[1] > 4 * zeros[0])
        return "UTF-16LE";
    return zeros[0] > 4 * zeros[1] ? "UTF-16BE" : NULL;
}

static bool
identify(transfer_input *input, const char *encoding, transfer_fault *fault)
{
    transfer_span head;
    if (!peek(input, &head, fault))
        return false;

    const signature *found = find_signature(head, binary_files, TRANSFER_COUNT_OF(binary_files));
    if (found != NULL && encoding == NULL)
        return transfer_fail(fault, "the file is %s", found->meaning);
    found = find_signature(head, byte_order_marks, TRANSFER_COUNT_OF(byte_order_marks));
    if (found != NULL) {
        input->start += found->size;
        /* The mark knows the byte order better than a flag; but UTF-8's may be a stray one. */
        if (encoding == NULL || strcmp(found->meaning, "UTF-8") != 0)
            encoding = found->meaning;
    }
    if (encoding == NULL)
        encoding = guess_utf16(head);
    return encoding == NULL || use_encoding(input, encoding, fault);
}

static bool
attach(transfer_input *input, int fd, transfer_fault *fault)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return transfer_fail(fault, "could not read it: %s", strerror(errno));
    if (S_ISDIR(status.st_mode))
        return transfer_fail(fault, "it is a directory; give a CSV file, or a dump made by "
                                    "db_dump or mdb_dump");
    off_t position = S_ISREG(status.st_mode) ? lseek(fd, 0, SEEK_CUR) : -1;
    if (position < 0 || position >= status.st_size)
        return spool(input, fd, fault);
    input->fd = fd;
    input->start = input->offset = (uint64_t)position;
    input->end = (uint64_t)status.st_size;
    return true;
}

bool
transfer_input_open(int fd, const char *encoding, transfer_watcher *watch, void *context,
                    transfer_input **input_out, transfer_fault *fault)
{
    transfer_input *input = calloc(1, sizeof *input);
    if (input == NULL)
        return transfer_fail_memory(fault);
    input->watch = watch;
    input->context = context;
    if (!attach(input, fd, fault) || !identify(input, encoding, fault)) {
        transfer_input_close(input);
        return false;
    }
    transfer_input_rewind(input);
    *input_out = input;
    return true;
}

void
transfer_input_close(transfer_input *input)
{
    if (input == NULL)
        return;
    if (input->converting)
        (void)iconv_close(input->converter);
    if (input->spooled)
        (void)close(input->fd);
    free(input);
}

const char *
transfer_input_encoding(const transfer_input *input)
{
    return input->encoding != NULL ? input->encoding : "UTF-8";
}

void
transfer_input_rewind(transfer_input *input)
{
    input->offset = input->start;
    if (input->converting)
        (void)iconv(input->converter, NULL, NULL, NULL, NULL);
}

/* Stops short of bytes that cannot be converted: *stuck_out says that they come next. */
static bool
next_piece(transfer_input *input, transfer_span *piece_out, bool *stuck_out, transfer_fault *fault)
{
    transfer_span raw;
    size_t used;
    do {
        if (!peek(input, &raw, fault))
            return false;
        *piece_out = raw;
        used = raw.size;
        if (input->converting) {
            char *from = input->raw;
            char *to = input->converted;
            size_t room = sizeof input->converted;
            (void)iconv(input->converter, &from, &(size_t){raw.size}, &to, &room);
            used = (size_t)(from - input->raw);
            *piece_out = (transfer_span){input->converted, sizeof input->converted - room};
        }
        input->offset += used;
    } while (piece_out->size == 0 && used > 0);
    *stuck_out = used == 0 && raw.size > 0;
    return true;
}

/* Fail, naming the line of the byte at offset.  Only faults pay for counting lines here. */
static bool
fail_at(transfer_input *input, uint64_t offset, const char *cause, transfer_fault *fault)
{
    uint64_t line = 1;
    uint64_t end = input->end;
    char previous = '\0';
    transfer_span piece;
    bool stuck;

    input->end = offset;
    transfer_input_rewind(input);
    while (next_piece(input, &piece, &stuck, fault) && piece.size > 0) {
        for (size_t i = 0; i < piece.size; previous = piece.data[i++])
            line += piece.data[i] == '\r' || (piece.data[i] == '\n' && previous != '\r');
    }
    input->end = end;
    return transfer_fail(fault,
                         "line %" PRIu64 ": the text is not valid %s%s; give its encoding with "
                         "--encoding, or save it as UTF-8",
                         line, transfer_input_encoding(input), cause);
}

bool
transfer_input_read(transfer_input *input, transfer_span *piece_out, transfer_fault *fault)
{
    bool stuck;
    if (!next_piece(input, piece_out, &stuck, fault))
        return false;
    if (!stuck)
        return true;
    bool at_end = input->end - input->offset < CHARACTER_BYTES_MAX;
    return fail_at(input, input->offset, at_end ? ", or the file is truncated" : "", fault);
}

/* What the bytes above ASCII look like. */
typedef struct census {
    uint64_t characters; /* That are valid UTF-8. */
    uint64_t strays;     /* Bytes that are not. */
    uint64_t first_stray;
    uint64_t run; /* Bytes above ASCII in a row, up to run_end. */
    uint64_t run_end;
    uint64_t long_runs;
    uint64_t runs;
} census;

/* Count from raw, which lies at offset.  Returns how much of it was used. */
static size_t
census_take(census *seen, transfer_span raw, uint64_t offset, bool last)
{
    size_t limit = last ? raw.size : raw.size - CHARACTER_BYTES_MAX;
    size_t at = 0;
    while (at < limit) {
        uint64_t word = UINT64_MAX;
        if (raw.size - at >= sizeof word)
            memcpy(&word, raw.data + at, sizeof word);
        if ((word & 0x8080808080808080U) == 0) {
            at += sizeof word;
            continue;
        }
        size_t length = transfer_utf8_length(transfer_span_after(raw, at));
        if (length == 1) {
            at++;
            continue;
        }
        if (length > 0)
            seen->characters++;
        else if (seen->strays++ == 0)
            seen->first_stray = offset + at;
        if (seen->runs == 0 || seen->run_end != offset + at) {
            seen->run = 0;
            seen->runs++;
        }
        length += length == 0;
        seen->long_runs += seen->run < FOREIGN_RUN_BYTES && seen->run + length >= FOREIGN_RUN_BYTES;
        seen->run += length;
        at += length;
        seen->run_end = offset + at;
    }
    return at;
}

bool
transfer_input_require_text(transfer_input *input, transfer_fault *fault)
{
    if (input->converting)
        return true;

    census seen = {0};
    for (transfer_input_rewind(input); input->offset < input->end;) {
        transfer_span raw;
        if (!peek(input, &raw, fault))
            return false;
        bool last = input->offset + raw.size == input->end;
        input->offset += census_take(&seen, raw, input->offset, last);
    }
    transfer_input_rewind(input);

    if (seen.strays == 0)
        return true;
    if (input->encoding != NULL)
        return fail_at(input, seen.first_stray, "", fault);
    /* Windows-1252 makes a UTF-8 character by chance now and then, as in a German "ß“". */
    if (seen.characters * 20 > seen.strays)
        return fail_at(input, seen.first_stray,
                       ", though other text is: the file is truncated, or mixes encodings", fault);
    if (seen.long_runs * 10 > seen.runs)
        return fail_at(input, seen.first_stray, ", and does not look like Windows-1252", fault);
    return use_encoding(input, "Windows-1252", fault);
}
