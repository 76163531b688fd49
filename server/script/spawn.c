/* spawn.c - finding and starting the worker program. */
#include "server/script/spawn.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* From bin/ and lib/, and from the Tcl package's directory in lib/. */
static const char *const places[] = {"../libexec/tpworker", "../../libexec/tpworker"};

/* The only variables that a worker inherits: others may hold passwords. */
static const char *const inherited[] = {
    "LD_LIBRARY_PATH=", "ASAN_OPTIONS=", "UBSAN_OPTIONS=", "TSAN_OPTIONS="};

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

char *
tp_worker_find(void)
{
    /* The link map names a library by its path, and the program by the empty string. */
    Dl_info info;
    struct link_map *map = NULL;
    bool in_library = dladdr1(places, &info, (void **)&map, RTLD_DL_LINKMAP) != 0 && map != NULL &&
                      map->l_name[0] != '\0';
    char self[PATH_MAX];
    if (realpath(in_library ? map->l_name : "/proc/self/exe", self) == NULL)
        return NULL;
    int directory_size = (int)(strrchr(self, '/') - self);

    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char path[PATH_MAX];
        int size = snprintf(path, sizeof path, "%.*s/%s", directory_size, self, places[i]);
        if (size > 0 && (size_t)size < sizeof path && access(path, X_OK) == 0)
            return realpath(path, NULL);
    }
    return NULL;
}

static void
choose_environment(char *chosen[COUNT_OF(inherited) + 1])
{
    size_t count = 0;
    for (char **entry = environ; entry != NULL && *entry != NULL; entry++)
        for (size_t i = 0; i < COUNT_OF(inherited) && count < COUNT_OF(inherited); i++)
            if (strncmp(*entry, inherited[i], strlen(inherited[i])) == 0)
                chosen[count++] = *entry;
    chosen[count] = NULL;
}

/* Signals as a new program has them, in a group of its own so that a terminal's do not reach it. */
static int
set_attributes(posix_spawnattr_t *attributes)
{
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    int error = posix_spawnattr_setsigmask(attributes, &none);
    if (error == 0)
        error = posix_spawnattr_setsigdefault(attributes, &all);
    if (error == 0)
        error = posix_spawnattr_setflags(
            attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
    return error;
}

static int
start(const char *program, const tp_script_options *options, int fd, pid_t *pid_out)
{
    char bytes[TP_NUMBER_TEXT_BYTES], timeout_ms[TP_NUMBER_TEXT_BYTES];
    snprintf(bytes, sizeof bytes, "%" PRIu64, options->worker_bytes);
    snprintf(timeout_ms, sizeof timeout_ms, "%" PRIu32, options->timeout_ms);
    char *arguments[] = {(char *)program, bytes, timeout_ms, NULL};
    char *environment[COUNT_OF(inherited) + 1];
    choose_environment(environment);

    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int error = posix_spawn_file_actions_init(&actions);
    if (error != 0)
        return error;
    if ((error = posix_spawnattr_init(&attributes)) == 0) {
        if ((error = set_attributes(&attributes)) == 0 &&
            (error = posix_spawn_file_actions_adddup2(&actions, fd, STDIN_FILENO)) == 0)
            error = posix_spawn(pid_out, program, &actions, &attributes, arguments, environment);
        posix_spawnattr_destroy(&attributes);
    }
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

int
tp_worker_spawn(const char *program, const tp_script_options *options, pid_t *pid_out, int *fd_out)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return errno;
    int error = fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0 ? start(program, options, ends[1], pid_out)
                                                         : errno;
    close(ends[1]);
    if (error != 0)
        close(ends[0]);
    else
        *fd_out = ends[0];
    return error;
}
