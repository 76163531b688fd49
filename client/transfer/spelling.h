/*
 * spelling.h - how records are spelled in files.  Each rule stands beside its inverse.
 */
#ifndef TP_TRANSFER_SPELLING_H
#define TP_TRANSFER_SPELLING_H

#include "client/transfer/base.h"

/*
 * Append a CSV cell.  With guard, text that a spreadsheet would run gets an apostrophe before it,
 * as does text that only looks guarded.  The empty cell is written "", unlike an absent one.
 */
void spell_cell(transfer_buffer *out, transfer_span text, bool guard);

/* Whether cell starts with an apostrophe that the guard would have put there. */
bool spell_is_guarded(transfer_span cell);

/* Append bytes as UTF-8, with \xNN for what is not text. */
void spell_bytes(transfer_buffer *out, transfer_span bytes);

/* Undo that, in place, and return the new size.  Any other backslash stands for itself. */
size_t spell_read_bytes(char *text, size_t size);

/* Append a netstring, such as "4:kind,".  In a dump, a record's fields are a series of them. */
void spell_netstring(transfer_buffer *out, transfer_span bytes);

/* Take one from the front of *rest.  Fills no fault. */
bool spell_read_netstring(transfer_span *rest, transfer_span *bytes_out);

void spell_hex(transfer_buffer *out, transfer_span bytes);

#endif
