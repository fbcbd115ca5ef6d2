// The do-nothing tracer, and the change from one tracer to another.
#pragma once
#include <unistd.h>

#include "bench.h"
#include "hip_slot.h"

enum { MIN_ROUNDS = 11, TIMED_SHARE = 128 };

static inline uint32_t operation_named(const char *name) {
    uint32_t operation = 0;
    while (strcmp(hipApiName(operation), name)) EXPECT(++operation < 4096, 1);
    return operation;
}

// It has HIP time one in `period` calls of `operation`, or none if that is 0.
static struct { uint32_t operation; long period; int graphs; } do_nothing_times = {.operation = UINT32_MAX};
static __thread long offered;
static __thread enum { AGREE, DECLINE_ONCE, DECLINE_ALL } mood;

static int accept_call(call_t *call, uint64_t correlation) {
    call->correlation = correlation, call->enter = call->exit = NULL;
    return TRACE;
}

static int do_nothing(uint32_t domain, uint32_t operation, void *data) {
    if (domain == DOMAIN_API) {
        mood = AGREE;
        if (operation != do_nothing_times.operation) return DECLINE;
        long period = do_nothing_times.period;
        if (period && ++offered % period == 0) return accept_call(data, offered);
        mood = do_nothing_times.graphs ? DECLINE_ALL : DECLINE_ONCE;
        return DECLINE;
    }
    if (domain != DOMAIN_OPS) return DECLINE;
    // Only the first timing query of a launch is about that launch. Later ones are about work that is already timed.
    if (data || mood == AGREE) return TRACE;
    if (mood == DECLINE_ONCE) mood = AGREE;
    return DECLINE;
}

// The same, but it also traces each launch call, which is the only way to learn its kernel. It reads the cheapest clock
// at entry and exit, which is the minimum needed to detect a slow call.
static void read_clock(uint32_t operation, void *data) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
}

static inline int only_follow(uint32_t domain, uint32_t operation, void *data) {
    int answer = do_nothing(domain, operation, data);
    if (domain != DOMAIN_API || operation != do_nothing_times.operation) return answer;
    call_t *call = data;
    call->correlation = offered, call->enter = call->exit = read_clock;
    return TRACE;
}

#define LAST_KERNEL UINT64_MAX
static uint32_t launch_operation;
static tracer_t volatile outgoing;
static volatile int last_kernel_seen, host_function_ran;

static int draining(uint32_t domain, uint32_t operation, void *data) {
    if (domain == DOMAIN_API) return operation == launch_operation ? accept_call(data, LAST_KERNEL) : DECLINE;
    if (domain != DOMAIN_OPS) return DECLINE;
    if (!data || data == RECORD_FOLLOWS) return TRACE;
    tracer_t owner = outgoing;
    if (((record_t *)data)->correlation != LAST_KERNEL) return owner ? owner(domain, operation, data) : TRACE;
    last_kernel_seen = 1;
    return TRACE;
}

static void host_function(void *unused) { host_function_ran = 1; }

// Records can arrive after a synchronisation has returned. This passes them to their tracer until the record of one
// more kernel has arrived, and HIP's completion thread, which may still be reporting an earlier batch, has run a host
// function.
static void drain(tracer_t owner, hipStream_t stream) {
    if (!launch_operation) launch_operation = operation_named("hipLaunchKernel");
    outgoing = owner, last_kernel_seen = host_function_ran = 0;
    hipRegisterTracerCallback(draining);
    CHECK(launch(SCALE, 4, stream));
    CHECK(hipLaunchHostFunc(stream, host_function, NULL));
    for (double begin = wall_seconds(); !last_kernel_seen || !host_function_ran; usleep(100)) {
        CHECK(hipStreamSynchronize(stream));
        EXPECT(wall_seconds() - begin < 30, 1);
    }
}
