// A preload that causes an internal fault in an unmodified build of the library. Once the file `broken` exists, a libc
// function that normally can't fail does so when the library calls it, and Rust panics.
//
// FAILING_FUNCTION is `sleep`, which hits one of the program's threads, or `clock`, which hits the library's own.
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int is_due(const char *what, void *caller) {
    int error = errno;
    Dl_info object;
    int due = !strcmp(getenv("FAILING_FUNCTION"), what) && !access("broken", F_OK) && dladdr(caller, &object) &&
              strstr(object.dli_fname, "librocm_otel");
    errno = due ? EINVAL : error;
    return due;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (clock == CLOCK_MONOTONIC && gettid() != getpid() && is_due("clock", __builtin_return_address(0))) return -1;
    return syscall(SYS_clock_gettime, clock, time);
}

int nanosleep(const struct timespec *length, struct timespec *left) {
    if (gettid() == getpid() && is_due("sleep", __builtin_return_address(0))) return -1;
    return syscall(SYS_nanosleep, length, left);
}

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *length, struct timespec *left) {
    if (gettid() == getpid() && is_due("sleep", __builtin_return_address(0))) return EINVAL;
    return syscall(SYS_clock_nanosleep, clock, flags, length, left) ? errno : 0;
}
