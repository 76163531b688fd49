/*
 * die_at_write.c - the process kills itself halfway through its Nth pwrite(); N is TP_DIE_AT_WRITE.
 */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t
pwrite(int fd, const void *data, size_t size, off_t offset)
{
    static atomic_long writes;
    const char *fatal = getenv("TP_DIE_AT_WRITE");
    if (fatal != NULL && atomic_fetch_add(&writes, 1) + 1 == strtol(fatal, NULL, 10)) {
        (void)syscall(SYS_pwrite64, fd, data, size / 1024 * 512, offset);
        (void)kill(getpid(), SIGKILL);
    }
    return syscall(SYS_pwrite64, fd, data, size, offset);
}
