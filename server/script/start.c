/*
 * start.c - starting Tcl in a program that is not tclsh.
 *
 * Everything else calls Tcl through its stubs, which need an interpreter to be set up.  This file
 * alone calls the library directly, so the package, which does not link that, must not use it.
 */
#undef USE_TCL_STUBS
#include "server/script/script.h"

#include <tcl.h>

/* Without stubs, tcl.h makes a macro of this function of the stub library's. */
#undef Tcl_InitStubs

void
tp_script_start_tcl(void)
{
    Tcl_FindExecutable(NULL);
    Tcl_Interp *interp = Tcl_CreateInterp();
    if (Tcl_InitStubs(interp, "8.6", 0) == NULL)
        Tcl_Panic("cannot use this Tcl library: %s", Tcl_GetStringResult(interp));
    Tcl_DeleteInterp(interp);
}
