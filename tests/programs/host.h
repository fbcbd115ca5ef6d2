// Shared by the host_*.c programs, each of which is a host application that behaves badly.
#pragma once
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "requests.h"
#include "scenarios.h"

static inline void run_kernel(unsigned blocks) {
    CHECK(launch(GEMM, blocks, NULL));
    CHECK(hipDeviceSynchronize());
}

static inline pthread_t start_thread(void *(*body)(void *)) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, NULL));
    return thread;
}

// The status of a child, as `waitpid` gives it.
static inline int status_of(pid_t child) {
    int status;
    while (waitpid(child, &status, 0) < 0) EXPECT(errno, EINTR);
    return status;
}

// Calls each function of the library's that keeps any state.
static inline void use_api(uint64_t number) {
    rocm_otel_context context = request(number);
    rocm_otel_request served = {.flags = ROCM_OTEL_SAMPLED};
    memcpy(served.trace_id, context.trace_id, 16), memcpy(served.span_id, context.span_id, 8);
    rocm_otel_begin_step(&(rocm_otel_step){sizeof(rocm_otel_step), "step", number, &served, 1, sizeof served});
    push(number);
    rocm_otel_push_range("range"), rocm_otel_mark("mark"), rocm_otel_pop_range();
    pop(), end(number);
    rocm_otel_end_step();
}
