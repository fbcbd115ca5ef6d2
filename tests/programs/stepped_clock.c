// To preload: shifts the wall clock by as many seconds as the link at CLOCK_STEP_LINK has for its target.
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time), error = errno;
    const char *link = clock == CLOCK_REALTIME ? getenv("CLOCK_STEP_LINK") : NULL;
    char seconds[32] = {0};
    if (!result && link && readlink(link, seconds, sizeof seconds - 1) > 0) time->tv_sec += atol(seconds);
    errno = error;
    return result;
}
