/*
 * residue.h - finding and removing what a script has left in its interpreter.
 *
 * An interpreter serves one caller after another, and none may see a trace of the last.  A new one
 * takes hundreds of times as long as a call, so it is kept if it can be shown to be as it was.
 */
#ifndef TP_SCRIPT_RESIDUE_H
#define TP_SCRIPT_RESIDUE_H

#include <stdbool.h>
#include <tcl.h>

typedef struct tp_residue tp_residue;

/* Take interp as it is now for clean.  It must have no variables, and no empty namespace. */
tp_residue *tp_residue_watch(Tcl_Interp *interp);

/* Make the interpreter clean again.  False if that cannot be done. */
bool tp_residue_sweep(tp_residue *residue);

/* Call after the interpreter has been deleted. */
void tp_residue_free(tp_residue *residue);

#endif
