// A preload that delays HIP's completion thread just before it first reads finished signals, as a loaded machine may,
// until the launching thread has reused the signal for other work.
#include <dlfcn.h>
#include <stdint.h>
#include <unistd.h>

enum { HELD_READINGS = 8, MAX_MILLISECONDS = 100 };

int64_t hsa_signal_load_relaxed(uint64_t signal) {
    static __thread __typeof__(&hsa_signal_load_relaxed) real;
    static __thread int readings;
    if (!real) real = dlsym(RTLD_NEXT, "hsa_signal_load_relaxed");
    if (gettid() != getpid() && readings++ < HELD_READINGS)
        for (int i = 0; i < MAX_MILLISECONDS && !real(signal); i++) usleep(1000);
    return real(signal);
}
