/*
 * spawn.h - finding and starting the worker program.
 */
#ifndef TP_SCRIPT_SPAWN_H
#define TP_SCRIPT_SPAWN_H

#include "server/script/script.h"

#include <sys/types.h>

/* The path of the worker that belongs to this program or library, to be freed; or NULL. */
char *tp_worker_find(void);

/* Start one, and give our end of its socket, which does not block.  Returns 0 or an errno value. */
int tp_worker_spawn(const char *program, const tp_script_options *options, pid_t *pid_out,
                    int *fd_out);

#endif
