// To preload: the machine was once suspended for 1,000 s, and its wall clock gains one part in fifty.
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int64_t began;

static int64_t real(clockid_t clock) {
    struct timespec time;
    syscall(SYS_clock_gettime, clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

__attribute__((constructor)) static void begin(void) { began = real(CLOCK_REALTIME); }

int clock_gettime(clockid_t clock, struct timespec *time) {
    int64_t now = real(clock);
    if (clock == CLOCK_BOOTTIME) now += 1000 * 1000000000LL;
    if (clock == CLOCK_REALTIME && began) now += (now - began) / 50;
    *time = (struct timespec){now / 1000000000, now % 1000000000};
    return 0;
}
