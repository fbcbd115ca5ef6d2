/* rocm-otel's C API: tells the bridge which span, step or range a program's GPU work belongs to.
 *
 * There is nothing to link, except -ldl before glibc 2.34. Each function finds the bridge when it is first
 * called, and may be called from any thread. It returns 0 or an errno value:
 *
 *   EINVAL   a null pointer, an id of all zeros, or malformed text
 *   ENOENT   a pop or an end, with nothing open
 *   ENOSYS   the bridge is older than the function
 *
 * Without the bridge, each does nothing and returns 0. A push that returns an error has pushed nothing, and
 * must not be popped. Texts and arrays are copied before the call returns.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef ROCM_OTEL_H
#define ROCM_OTEL_H

#include <dlfcn.h>
#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The bit of the W3C trace flags that says that a trace is sampled. */
#define ROCM_OTEL_SAMPLED 1

/* Another span that a context is related to. Ids are big-endian, as their hex digits are written. */
typedef struct rocm_otel_link {
    uint8_t trace_id[16];
    uint8_t span_id[8];
} rocm_otel_link;

/* One of the application's spans. Zero it, then set `size` and what you know. */
typedef struct rocm_otel_context {
    size_t size; /* sizeof(rocm_otel_context) */
    uint8_t trace_id[16];
    uint8_t span_id[8];
    uint8_t flags; /* W3C trace flags */
    uint8_t has_threshold;
    uint64_t threshold;          /* `ot=th` of the tracestate, padded to 56 bits */
    const rocm_otel_link *links; /* These go onto the span's GPU summary. */
    size_t link_count;
    uint64_t randomness; /* `ot=rv` of the tracestate */
    uint8_t has_randomness;
} rocm_otel_context;

/* A request that a step serves. Zero it, then set what you know. One that is not traced has no ids, and counts only
 * towards the step's tokens. */
typedef struct rocm_otel_request {
    uint8_t trace_id[16];
    uint8_t span_id[8];
    uint8_t flags;
    const char *phase;   /* Such as "prefill" or "decode"; may be null. */
    double weight;       /* Its part of the step, such as its tokens; 0 counts as 1. */
    uint64_t randomness; /* `ot=rv` of the tracestate */
    uint8_t has_randomness;
    uint64_t arrival;     /* Nanoseconds since 1970. If it is set, its wait for a first step gets a span. */
    uint32_t preemptions; /* How often the server has put it back in the queue so far. */
    uint8_t is_root;      /* Whether you made up the ids. A process that is given the arrival exports the span. */
} rocm_otel_request;

/* A training step, or a batch of a server. */
typedef struct rocm_otel_step {
    size_t size;      /* sizeof(rocm_otel_step) */
    const char *name; /* Null means "step". */
    uint64_t number;
    const rocm_otel_request *requests;
    size_t request_count;
    size_t request_size; /* sizeof(rocm_otel_request) */
    /* The tokens scheduled. If both are 0, they are the weights of the phases "prefill" and "decode". */
    uint64_t prefill_tokens;
    uint64_t decode_tokens;
} rocm_otel_step;

/* Fills in the ids, flags, threshold and randomness of the calling thread's span and returns 0, or returns
 * another value if there is none. It writes only the fields that lie within `out->size`. It runs inside HIP
 * calls, so it must be quick, call no HIP function and not throw. */
typedef int (*rocm_otel_context_provider)(rocm_otel_context *out);

/* Names that end in an underscore are not part of the API. None of the functions here is exported, so the
 * search by name can only find the bridge's. */
#ifdef __cplusplus
#define ROCM_OTEL_INLINE_ __attribute__((visibility("hidden"))) inline
#define ROCM_OTEL_NULL_ nullptr
#else
#define ROCM_OTEL_INLINE_ static inline
#define ROCM_OTEL_NULL_ NULL
#endif

/* `*cache` is null before the search, and points at itself if that found nothing. */
ROCM_OTEL_INLINE_ void *rocm_otel_find_(void **cache, const char *name) {
    void *found = __atomic_load_n(cache, __ATOMIC_ACQUIRE);
    if (!found) {
        /* Null is RTLD_DEFAULT, which strict C does not declare. */
        found = dlsym(ROCM_OTEL_NULL_, name);
        if (!found) {
            dlerror(); /* The application must not find this failure later. */
            found = cache;
        }
        __atomic_store_n(cache, found, __ATOMIC_RELEASE);
    }
    return found == cache ? ROCM_OTEL_NULL_ : found;
}

/* Whether the bridge is in this process: 1 or 0. */
ROCM_OTEL_INLINE_ int rocm_otel_is_present(void) {
    static void *cache;
    return rocm_otel_find_(&cache, "rocm_otel_flush") != ROCM_OTEL_NULL_;
}

/* ISO C has no cast from a pointer to data to a pointer to a function, hence the memcpy. */
#define ROCM_OTEL_FORWARD_(name, parameters, arguments)         \
    ROCM_OTEL_INLINE_ int name parameters {                     \
        static void *cache;                                     \
        int(*function) parameters;                              \
        void *found = rocm_otel_find_(&cache, #name);           \
        if (!found) return rocm_otel_is_present() ? ENOSYS : 0; \
        memcpy(&function, &found, sizeof function);             \
        return function arguments;                              \
    }

/* Each of these three makes a span the parent of this thread's GPU work, until it is popped. */
ROCM_OTEL_FORWARD_(rocm_otel_push_context, (const uint8_t trace_id[16], const uint8_t span_id[8], uint8_t flags),
                   (trace_id, span_id, flags))
ROCM_OTEL_FORWARD_(rocm_otel_push, (const rocm_otel_context *context), (context))
/* Takes the two W3C headers. `tracestate` may be null. */
ROCM_OTEL_FORWARD_(rocm_otel_push_traceparent, (const char *traceparent, const char *tracestate),
                   (traceparent, tracestate))

/* Says that this thread has turned to other work. The span may go on, here or on another thread. */
ROCM_OTEL_FORWARD_(rocm_otel_pop_context, (void), ())

/* Says, from any thread, that a span has ended, so that its summary need not wait for a time limit. */
ROCM_OTEL_FORWARD_(rocm_otel_end_context, (const uint8_t trace_id[16], const uint8_t span_id[8]),
                   (trace_id, span_id))

/* Has the bridge ask `provider` on threads that have pushed no context. There is room for four. */
ROCM_OTEL_FORWARD_(rocm_otel_add_context_provider, (rocm_otel_context_provider provider), (provider))
/* Does not wait for calls of `provider` that are in progress. */
ROCM_OTEL_FORWARD_(rocm_otel_remove_context_provider, (rocm_otel_context_provider provider), (provider))

/* Begins a step, which covers every thread that has no context of its own, and leaves the step before. */
ROCM_OTEL_FORWARD_(rocm_otel_begin_step, (const rocm_otel_step *step), (step))
/* Leaves the step, from any thread. It does not wait: the step's span lasts until its GPU work has ended. */
ROCM_OTEL_FORWARD_(rocm_otel_end_step, (void), ())
/* Says that no more steps will serve a request, whether or not any has. `size` is sizeof(rocm_otel_request). */
ROCM_OTEL_FORWARD_(rocm_otel_end_request, (const rocm_otel_request *request, size_t size), (request, size))

/* Gives the process the rank that no job launcher's variables do. Both ranks must be below `world_size`. */
ROCM_OTEL_FORWARD_(rocm_otel_set_rank, (uint32_t rank, uint32_t local_rank, uint32_t world_size),
                   (rank, local_rank, world_size))

/* Begins a span that is the parent of this thread's HIP calls, until it is popped. */
ROCM_OTEL_FORWARD_(rocm_otel_push_range, (const char *name), (name))
ROCM_OTEL_FORWARD_(rocm_otel_pop_range, (void), ())
/* Adds an event to this thread's innermost range, or else to a range of no length. */
ROCM_OTEL_FORWARD_(rocm_otel_mark, (const char *text), (text))

/* Takes "auto", "tail", "all", "metrics" or "off", which is in force for the caller's next HIP call. */
ROCM_OTEL_FORWARD_(rocm_otel_set_detail, (const char *detail), (detail))
/* Exports what is pending. Returns ETIMEDOUT if not all of it was delivered in time. */
ROCM_OTEL_FORWARD_(rocm_otel_flush, (uint32_t timeout_ms), (timeout_ms))

#undef ROCM_OTEL_FORWARD_
#undef ROCM_OTEL_INLINE_
#undef ROCM_OTEL_NULL_

#endif
