// Numbered requests, whose ids and kernel grids encode their number. tests/harness/src/requests.rs reads them back.
#pragma once
#include <pthread.h>
#include <string.h>

#include "hip.h"
#include "rocm_otel.h"

// The number of work that belongs to no request.
enum { NONE };

static inline void put_big_endian(uint8_t *to, uint64_t value) {
    for (int i = 0; i < 8; i++) to[i] = value >> (56 - 8 * i);
}

// A sampled request. Its trace id's randomness passes every threshold up to `th:f`.
static inline rocm_otel_context request(uint64_t number) {
    rocm_otel_context context = {.size = sizeof context, .flags = ROCM_OTEL_SAMPLED};
    put_big_endian(context.trace_id, number);
    put_big_endian(context.trace_id + 8, number * 0x9e3779b97f4a7c15 | 0xf0ull << 48);
    put_big_endian(context.span_id, 0x5000 + number);
    return context;
}

// Valid until this thread's next call.
static inline const char *traceparent(uint64_t number) {
    static __thread char text[56];
    rocm_otel_context context = request(number);
    char *end = stpcpy(text, "00-");
    for (int i = 0; i < 16; i++) end += sprintf(end, "%02x", context.trace_id[i]);
    *end++ = '-';
    for (int i = 0; i < 8; i++) end += sprintf(end, "%02x", context.span_id[i]);
    strcpy(end, "-01");
    return text;
}

static inline void push(uint64_t number) {
    rocm_otel_context context = request(number);
    CHECK(rocm_otel_push_context(context.trace_id, context.span_id, context.flags));
}

static inline void pop(void) { CHECK(rocm_otel_pop_context()); }

static inline void end(uint64_t number) {
    rocm_otel_context context = request(number);
    CHECK(rocm_otel_end_context(context.trace_id, context.span_id));
}

// The workgroups of a kernel that is meant for a request: an odd number, which HIP's own kernels never have.
static inline unsigned blocks_of(uint64_t number) { return 1001 + 2 * number; }

// Launches a kernel that should end up under this request. It sets no context.
static inline void work(uint64_t number) { CHECK(launch(GEMM, blocks_of(number), NULL)); }

// Runs `body` on `count` new threads, with 0, 1 and so on, and waits for them.
static inline void on_threads(long count, void *(*body)(void *)) {
    pthread_t threads[count];
    for (long i = 0; i < count; i++) CHECK(pthread_create(&threads[i], NULL, body, (void *)i));
    for (long i = 0; i < count; i++) CHECK(pthread_join(threads[i], NULL));
}

static inline void finish(void) {
    CHECK(hipDeviceSynchronize());
    pause_before_exit();
}

// In main: runs the function and returns, if the first argument names it.
#define RUN_IF_NAMED(function)                          \
    if (argc > 1 && strcmp(argv[1], #function) == 0) {  \
        function();                                     \
        finish();                                       \
        return 0;                                       \
    }
