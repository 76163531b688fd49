/*
 * residue.c - finding and removing what a script has left in its interpreter.
 *
 *   What a script can do                    How that is seen
 *   add a variable, command or namespace    the sizes of the namespaces' tables
 *   rename, replace or delete a command     a trace on each command
 *   set a trace, an ensemble's map, a seed  a wrapper around each command that can
 *   raise an error                          errorInfo, errorCode and the error stack
 *
 * Tcl's public interface gives the sizes only by listing names, which costs more than a whole call,
 * so this file, alone, reads its private structures.
 */
#include "server/script/residue.h"

#define HAVE_UNISTD_H 1 /* Or the private headers declare its functions again. */
#include <tclInt.h>

#define NAMESPACES_MAX 32

static const char *const tainting_commands[] = {
    "::trace",
    "::tcl::info::script",
    "::tcl::mathfunc::srand",
    "::tcl::namespace::ensemble",
    "::tcl::namespace::export",
    "::tcl::namespace::import",
    "::tcl::namespace::path",
    "::tcl::namespace::unknown",
};

#define TAINTING_COUNT (sizeof tainting_commands / sizeof *tainting_commands)

typedef struct wrapper {
    tp_residue *residue;
    Tcl_ObjCmdProc *proc;
    ClientData data;
} wrapper;

struct tp_residue {
    Tcl_Interp *interp;
    bool tainted;

    /* The global one first.  None can be deleted without a command, and so without a taint. */
    Namespace *namespaces[NAMESPACES_MAX];
    size_t namespace_count;
    int clean_entries;

    wrapper wrappers[TAINTING_COUNT];
};

static void
on_command_changed(ClientData data, Tcl_Interp *interp, const char *from, const char *to, int flags)
{
    (void)interp, (void)from, (void)to, (void)flags;
    ((tp_residue *)data)->tainted = true;
}

static int
on_tainting_command(ClientData data, Tcl_Interp *interp, int objc, Tcl_Obj *const *objv)
{
    const wrapper *wrapped = data;
    wrapped->residue->tainted = true;
    return wrapped->proc(wrapped->data, interp, objc, objv);
}

/* Without a taint entries are only ever added, so equal sums mean equal tables. */
static int
count_entries(const tp_residue *residue)
{
    int entries = 0;
    for (size_t i = 0; i < residue->namespace_count; i++) {
        const Namespace *space = residue->namespaces[i];
        entries += space->varTable.table.numEntries + space->cmdTable.numEntries +
                   space->childTable.numEntries;
    }
    return entries;
}

/* Trace a namespace's commands, and add its children to the list. */
static void
watch_namespace(tp_residue *residue, Namespace *space)
{
    Tcl_HashSearch search;
    Tcl_HashEntry *entry;
    for (entry = Tcl_FirstHashEntry(&space->cmdTable, &search); entry != NULL;
         entry = Tcl_NextHashEntry(&search)) {
        Tcl_Obj *name = Tcl_NewObj();
        Tcl_IncrRefCount(name);
        Tcl_GetCommandFullName(residue->interp, Tcl_GetHashValue(entry), name);
        if (Tcl_TraceCommand(residue->interp, Tcl_GetString(name),
                             TCL_TRACE_RENAME | TCL_TRACE_DELETE, on_command_changed,
                             residue) != TCL_OK)
            residue->tainted = true;
        Tcl_DecrRefCount(name);
    }
    for (entry = Tcl_FirstHashEntry(&space->childTable, &search); entry != NULL;
         entry = Tcl_NextHashEntry(&search)) {
        if (residue->namespace_count == NAMESPACES_MAX)
            residue->tainted = true;
        else
            residue->namespaces[residue->namespace_count++] = Tcl_GetHashValue(entry);
    }
    residue->tainted |= space->cmdTable.numEntries == 0;
}

static void
wrap_command(tp_residue *residue, const char *name, wrapper *wrapped)
{
    Tcl_CmdInfo info;
    if (!Tcl_GetCommandInfo(residue->interp, name, &info))
        return;
    *wrapped = (wrapper){residue, info.objProc, info.objClientData};
    info.objProc = on_tainting_command;
    info.objClientData = wrapped;
    Tcl_SetCommandInfo(residue->interp, name, &info);
}

tp_residue *
tp_residue_watch(Tcl_Interp *interp)
{
    tp_residue *residue = ckalloc(sizeof *residue);
    *residue = (tp_residue){
        .interp = interp,
        .namespaces = {(Namespace *)Tcl_GetGlobalNamespace(interp)},
        .namespace_count = 1,
    };
    for (size_t i = 0; i < TAINTING_COUNT; i++)
        wrap_command(residue, tainting_commands[i], &residue->wrappers[i]);
    for (size_t i = 0; i < residue->namespace_count; i++)
        watch_namespace(residue, residue->namespaces[i]);
    residue->clean_entries = count_entries(residue);
    return residue;
}

/* errorInfo and errorCode are in the table even while they are unset. */
static bool
has_variables(const tp_residue *residue)
{
    Tcl_HashSearch search;
    for (Tcl_HashEntry *entry =
             Tcl_FirstHashEntry(&residue->namespaces[0]->varTable.table, &search);
         entry != NULL; entry = Tcl_NextHashEntry(&search))
        if (!TclIsVarUndefined((Var *)Tcl_GetHashValue(entry)))
            return true;
    return false;
}

/* Unset the global variables, and delete the global commands that a script has made. */
static void
remove_globals(tp_residue *residue)
{
    /* Listed first, since removing one can remove others. */
    Tcl_Obj *names = Tcl_NewObj();
    Tcl_IncrRefCount(names);
    Namespace *global = residue->namespaces[0];
    Tcl_HashSearch search;
    Tcl_HashEntry *entry;
    for (entry = Tcl_FirstHashEntry(&global->cmdTable, &search); entry != NULL;
         entry = Tcl_NextHashEntry(&search))
        if (((Command *)Tcl_GetHashValue(entry))->tracePtr == NULL)
            Tcl_ListObjAppendElement(
                NULL, names, Tcl_NewStringObj(Tcl_GetHashKey(&global->cmdTable, entry), -1));
    int command_count;
    Tcl_ListObjLength(NULL, names, &command_count);
    for (entry = Tcl_FirstHashEntry(&global->varTable.table, &search); entry != NULL;
         entry = Tcl_NextHashEntry(&search))
        Tcl_ListObjAppendElement(NULL, names, entry->key.objPtr);

    Tcl_Obj **items;
    int count;
    Tcl_ListObjGetElements(NULL, names, &count, &items);
    for (int i = 0; i < count && !residue->tainted; i++) {
        if (i < command_count)
            Tcl_DeleteCommand(residue->interp, Tcl_GetString(items[i]));
        else
            Tcl_UnsetVar2(residue->interp, Tcl_GetString(items[i]), NULL, TCL_GLOBAL_ONLY);
    }
    Tcl_DecrRefCount(names);
}

static void
forget_error_stack(Interp *interp)
{
    int count;
    if (Tcl_ListObjLength(NULL, interp->errorStack, &count) == TCL_OK && count == 0)
        return;
    Tcl_DecrRefCount(interp->errorStack);
    interp->errorStack = Tcl_NewListObj(0, NULL);
    Tcl_IncrRefCount(interp->errorStack);
}

static bool
is_clean(const tp_residue *residue)
{
    return !residue->tainted && count_entries(residue) == residue->clean_entries &&
           !has_variables(residue);
}

bool
tp_residue_sweep(tp_residue *residue)
{
    /* Even resetting the result could fire a trace, and no script may run after its call. */
    if (residue->tainted)
        return false;
    Tcl_ResetResult(residue->interp); /* Which may set errorInfo and errorCode. */
    bool clean = is_clean(residue);
    if (!clean) {
        remove_globals(residue);
        Tcl_ResetResult(residue->interp);
        clean = is_clean(residue);
    }
    forget_error_stack((Interp *)residue->interp);
    return clean;
}

void
tp_residue_free(tp_residue *residue)
{
    ckfree(residue);
}
