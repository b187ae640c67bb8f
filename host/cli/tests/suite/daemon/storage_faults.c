// Preloaded into a daemon, this makes its storage misbehave. While the file script/hang_FOLDER
// exists, opening or asking about anything in FOLDER waits, as on a dead NFS mount, and so does
// writing to a file there. While script/full_FOLDER exists, such a write fails as on a full disk.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int has_fault(const char *fault, const char *path) {
    static const char *const folders[] = {"keys", "state"};
    for (int i = 0; path && i < 2; i++) {
        char folder[16], flag[32];
        snprintf(folder, sizeof folder, "%s/", folders[i]);
        snprintf(flag, sizeof flag, "script/%s_%s", fault, folders[i]);
        if (strstr(path, folder) && access(flag, F_OK) == 0) return 1;
    }
    return 0;
}

static void wait_for(const char *path) {
    while (has_fault("hang", path)) usleep(10000);
}

static int is_full(int fd) {
    char link[32], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) < 0) return 0;
    wait_for(path);
    if (!has_fault("full", path)) return 0;
    errno = ENOSPC;
    return 1;
}

int open64(const char *path, int flags, mode_t mode) {
    wait_for(path);
    return NEXT(open64)(path, flags, mode);
}

int statx(int folder, const char *path, int flags, unsigned mask, void *status) {
    wait_for(path);
    return NEXT(statx)(folder, path, flags, mask, status);
}

ssize_t write(int fd, const void *bytes, size_t count) {
    return is_full(fd) ? -1 : NEXT(write)(fd, bytes, count);
}

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t offset) {
    return is_full(fd) ? -1 : NEXT(pwrite64)(fd, bytes, count, offset);
}
