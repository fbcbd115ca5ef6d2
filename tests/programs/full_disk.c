// Preloaded, this stands in for a disk that is full while the file FULL_DISK exists: a write to an output file
// takes its first bytes, and the next one fails.
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is_output(int descriptor) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".jsonl");
}

ssize_t write(int descriptor, const void *bytes, size_t count) {
    ssize_t (*next)(int, const void *, size_t) = dlsym(RTLD_NEXT, "write");
    static __thread int is_cut;
    if (is_cut) return is_cut = 0, errno = ENOSPC, -1;
    is_cut = count > 100 && is_output(descriptor) && access(getenv("FULL_DISK"), F_OK) == 0;
    return next(descriptor, bytes, is_cut ? 100 : count);
}
