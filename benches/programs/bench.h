// What the benchmark's programs share.
#pragma once
#include "hip.h"

static inline double clock_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static inline double thread_ns(void) { return clock_ns(CLOCK_THREAD_CPUTIME_ID); }
static inline double wall_seconds(void) { return clock_ns(CLOCK_MONOTONIC) / 1e9; }

// A function of the preloaded bridge, or null.
#define BRIDGE(name, ...) ((int (*)(__VA_ARGS__))dlsym(RTLD_DEFAULT, "rocm_otel_" name))

// Waits for the bridge's last metrics, which an exit on a busy machine may not leave time for.
static inline void flush_bridge(void) {
    if (BRIDGE("flush", uint32_t)) BRIDGE("flush", uint32_t)(10000);
}

// Shuffles the order. With a fixed rotation, each contender would always follow the same one, and pay for the
// background work that it leaves running.
static inline void shuffle(int *order, int count) {
    for (int i = count - 1; i > 0; i--) {
        int other = lrand48() % (i + 1), kept = order[i];
        order[i] = order[other], order[other] = kept;
    }
}
