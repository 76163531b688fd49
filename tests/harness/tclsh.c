/* tclsh, compiled with the build's own flags so that it can load a sanitized package. */
#include <tcl.h>

int
main(int argc, char **argv)
{
    Tcl_Main(argc, argv, Tcl_Init);
    return 0;
}
