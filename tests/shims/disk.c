/*
 * disk.c - a slow, failing or full disk for a real process, through LD_PRELOAD.
 *
 * TP_SHIM_CONTROL names a file that the test maps too; disk_shim.py is its other half.  Only the
 * directory named there, and the files directly in it, are affected.
 */
#undef _FORTIFY_SOURCE   /* Its inline wrappers would clash with the definitions here, */
#undef _FILE_OFFSET_BITS /* as would the renaming of each call to its 64-bit twin. */

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

/* The same layout as _Control in disk_shim.py.  Each field has one writer. */
typedef struct control {
    /* The test's. */
    _Atomic int64_t passes;     /* Syncs numbered above this are held back. */
    _Atomic int64_t fail_from;  /* Syncs numbered from here */
    _Atomic int64_t fail_until; /* to just before here fail, */
    _Atomic int64_t fail_errno; /* with this. */
    _Atomic int64_t quota;      /* Bytes in all files together; negative for no limit. */
    /* Ours. */
    _Atomic int64_t started; /* Also the number of the latest sync. */
    _Atomic int64_t finished;
    _Atomic int64_t held;
    _Atomic int64_t refusals;
    char prefix[64]; /* Of the names whose syncs count; the directory's own name is ".". */
    char directory[PATH_MAX];
} control;

static control *shared;

__attribute__((constructor)) static void
attach(void)
{
    const char *path = getenv("TP_SHIM_CONTROL");
    if (path == NULL)
        return;
    int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
    void *mapping = mmap(NULL, sizeof(control), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED) {
        perror(path);
        abort();
    }
    close(fd);
    shared = mapping;
}

/* The name of fd within the directory, or NULL if it lies elsewhere. */
static const char *
name_of(int fd, char path[PATH_MAX])
{
    char link[64];
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t size = shared == NULL ? -1 : readlink(link, path, PATH_MAX - 1);
    if (size < 0)
        return NULL;
    path[size] = '\0';
    size_t length = strlen(shared->directory);
    if (strncmp(path, shared->directory, length) != 0)
        return NULL;
    if (path[length] == '\0')
        return ".";
    return path[length] == '/' ? path + length + 1 : NULL;
}

/* ---- Syncs ---- */

static int
sync_file(int fd, long call)
{
    char path[PATH_MAX];
    const char *name = name_of(fd, path);
    if (name == NULL || strncmp(name, shared->prefix, strlen(shared->prefix)) != 0)
        return (int)syscall(call, fd);

    int64_t number = ++shared->started;
    if (number > shared->passes) {
        shared->held++;
        while (number > shared->passes)
            usleep(500);
        shared->held--;
    }
    int result = -1;
    if (number >= shared->fail_from && number < shared->fail_until)
        errno = (int)shared->fail_errno;
    else
        result = (int)syscall(call, fd);
    shared->finished++;
    return result;
}

EXPORTED int
fsync(int fd)
{
    return sync_file(fd, SYS_fsync);
}

EXPORTED int
fdatasync(int fildes)
{
    return sync_file(fildes, SYS_fdatasync);
}

/* ---- The quota ---- */

static int64_t
room(void)
{
    DIR *directory = opendir(shared->directory);
    if (directory == NULL)
        abort();
    int64_t left = shared->quota;
    struct stat status;
    for (struct dirent *entry = readdir(directory); entry != NULL; entry = readdir(directory))
        if (fstatat(dirfd(directory), entry->d_name, &status, 0) == 0 && S_ISREG(status.st_mode))
            left -= status.st_size;
    closedir(directory);
    return left > 0 ? left : 0;
}

/* How far towards end the file may reach.  If that falls short, errno is set. */
static off_t
reach(int fd, off_t end)
{
    char path[PATH_MAX];
    struct stat status;
    if (shared == NULL || shared->quota < 0 || name_of(fd, path) == NULL ||
        fstat(fd, &status) != 0 || end <= status.st_size)
        return end;
    off_t limit = status.st_size + room();
    if (end <= limit)
        return end;
    shared->refusals++;
    errno = ENOSPC;
    return limit;
}

/* As on a real disk, the part that fits is written, and the next call fails. */
EXPORTED ssize_t
pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    off_t end = reach(fd, offset + (off_t)n);
    if (n > 0 && end <= offset)
        return -1;
    return syscall(SYS_pwrite64, fd, buf, n > 0 ? (size_t)(end - offset) : 0, offset);
}

EXPORTED int
fallocate(int fd, int mode, off_t offset, off_t len)
{
    if (reach(fd, offset + len) < offset + len)
        return -1;
    return (int)syscall(SYS_fallocate, fd, mode, offset, len);
}

EXPORTED int
posix_fallocate(int fd, off_t offset, off_t len)
{
    if (reach(fd, offset + len) < offset + len)
        return ENOSPC;
    int (*real)(int, off_t, off_t);
    *(void **)&real = dlsym(RTLD_NEXT, "posix_fallocate");
    return real(fd, offset, len);
}

/* A hole counts as used, since later writes into it are not checked. */
EXPORTED int
ftruncate(int fd, off_t length)
{
    return reach(fd, length) < length ? -1 : (int)syscall(SYS_ftruncate, fd, length);
}

EXPORTED int
openat(int fd, const char *file, int oflag, ...)
{
    va_list rest;
    va_start(rest, oflag);
    bool has_mode = (oflag & O_CREAT) != 0 || (oflag & O_TMPFILE) == O_TMPFILE;
    mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;
    va_end(rest);

    char path[PATH_MAX];
    if ((oflag & O_CREAT) != 0 && shared != NULL && shared->quota >= 0 &&
        name_of(fd, path) != NULL && faccessat(fd, file, F_OK, 0) != 0 && room() == 0) {
        shared->refusals++;
        errno = ENOSPC;
        return -1;
    }
    return (int)syscall(SYS_openat, fd, file, oflag, mode);
}

/* What a program built with 64-bit offsets calls; on a 64-bit system they are the same. */
__asm__(".globl pwrite64, fallocate64, posix_fallocate64, ftruncate64, openat64\n"
        ".set pwrite64, pwrite\n"
        ".set fallocate64, fallocate\n"
        ".set posix_fallocate64, posix_fallocate\n"
        ".set ftruncate64, ftruncate\n"
        ".set openat64, openat\n");
