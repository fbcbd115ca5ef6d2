// The lines of a differential test's script that concern devices, streams, events and errors.
#pragma once
#include "differential_state.h"

static void op_device(op_t *op) {
    if (!scope.has_stream) use_gpu(number(op, "gpu") % gpus);
}

static void create_stream(op_t *op, hipStream_t *stream) {
    unsigned flags = number(op, "flags");
    HOW(hipStreamCreate, stream);
    HOW(hipStreamCreateWithFlags, stream, flags);
    HOW(hipStreamCreateWithPriority, stream, flags, number(op, "priority"));
    HOW(hipExtStreamCreateWithCUMask, stream, 1, &(uint32_t){0xffff});
    NO_OTHER_WAY;
}

// Destroys a stream, whatever it has queued, and makes another on the current device.
static void op_new_stream(op_t *op) {
    int slot = number(op, "stream") % STREAMS;
    if (slot <= PER_THREAD_STREAM || scope.has_stream) return;
    if (streams[slot].handle) note(op, hipStreamDestroy(streams[slot].handle));
    streams[slot].handle = NULL, streams[slot].gpu = gpu;
    create_stream(op, &streams[slot].handle);
}

static void op_record(op_t *op) {
    hipStream_t stream = stream_of(op);
    hipEvent_t event = event_on(gpu, number(op, "event"));
    AS_NODE(hipGraphAddEventRecordNode, event);
    note(op, hipEventRecord(event, stream));
}

static void op_wait_event(op_t *op) {
    hipStream_t stream = stream_of(op);
    note(op, hipStreamWaitEvent(stream, event_on(number(op, "gpu") % gpus, number(op, "event")), 0));
}

static void op_destroy_event(op_t *op) {
    hipEvent_t *event = &events[gpu][number(op, "event") % EVENTS];
    if (*event) note(op, hipEventDestroy(*event));
    *event = NULL;
}

static void op_elapsed(op_t *op) {
    hipEvent_t start = event_on(gpu, number(op, "start")), stop = event_on(gpu, number(op, "event"));
    float milliseconds;
    note(op, hipEventSynchronize(start));
    note(op, hipEventSynchronize(stop));
    note(op, hipEventElapsedTime(&milliseconds, start, stop));
}

static void op_synchronize(op_t *op) {
    hipStream_t stream = stream_of(op);
    HOW(hipStreamSynchronize, stream);
    HOW(hipStreamSynchronize_spt, stream);
    HOW(hipEventSynchronize, event_on(gpu, number(op, "event")));
    HOW(hipDeviceSynchronize);
    NO_OTHER_WAY;
}

// Only a stream that is held up is sure not to be ready. Elsewhere that answer is a matter of timing, so it counts
// as success, and the last errors that it may have set are cleared.
static void op_query(op_t *op) {
    hipStream_t stream = stream_of(op);
    if (scope.held) return (void)note(op, hipStreamQuery(stream));
    hipEvent_t event = is(op, "how", "hipEventQuery") ? event_on(gpu, number(op, "event")) : NULL;
    int status;
    while ((status = event ? hipEventQuery(event) : hipStreamQuery(stream)) == hipErrorNotReady && number(op, "poll"))
        nanosleep(&(struct timespec){0, 50000}, NULL);
    note(op, status == hipErrorNotReady ? hipSuccess : status);
    hipGetLastError();
    hipExtGetLastError();
}

static void count_call(void *unused) { host_calls++; }
static void count_callback(hipStream_t stream, hipError_t status, void *unused) { host_calls += !status; }

static void op_host(op_t *op) {
    hipStream_t stream = stream_of(op);
    AS_NODE(hipGraphAddHostNode, &(hipHostNodeParams){count_call});
    HOW(hipLaunchHostFunc, stream, count_call, NULL);
    HOW(hipStreamAddCallback, stream, count_callback, NULL, 0);
    NO_OTHER_WAY;
}

typedef enum { HELD, RELEASED, GIVEN_UP } hold_t;

static void wait_for_release(void *state) {
    for (int waited_ms = 0; waited_ms < 5000 && *(_Atomic hold_t *)state == HELD; waited_ms++) sleep_ms(1);
    if (atomic_exchange((_Atomic hold_t *)state, GIVEN_UP) == RELEASED) free(state);
}

// Runs its body while a host function holds the stream up, so that all of the body's work is in flight. No line of
// the body may wait for the stream. If one does, the host function gives up after 5 s, and the result is 1.
static void op_hold(op_t *op) {
    scope_t inner = scope_on(stream_of(op));
    _Atomic hold_t *state = calloc(1, sizeof *state);
    inner.held = true;
    if (note(op, hipLaunchHostFunc(inner.stream, wait_for_release, state))) return free(state);
    run_body_in(op, inner);
    if (note(op, atomic_exchange(state, RELEASED) == GIVEN_UP)) free(state);
    let_graphs_finish(op);
}

static void op_last_error(op_t *op) {
    HOW(hipGetLastError);
    HOW(hipPeekAtLastError);
    HOW(hipExtGetLastError);
    NO_OTHER_WAY;
}

// A call that fails.
static void op_fail(op_t *op) {
    void *memory;
    HOW(hipMalloc, &memory, (size_t)1 << 50);
    HOW(hipFree, buffers.pageable);
    HOW(hipSetDevice, 99);
    HOW(hipMemcpy, NULL, buffers.pageable, 64, hipMemcpyHostToDevice);
    HOW(hipMemsetAsync, NULL, 7, 64, stream_of(op));
    HOW(hipEventRecord, NULL, stream_of(op));
    HOW(hipStreamDestroy, NULL);
    HOW(hipGraphLaunch, NULL, stream_of(op));
    HOW(hipGraphExecDestroy, NULL);
    NO_OTHER_WAY;
}

// A long enough pause lets the tracer's own threads act on an idle program.
static void op_sleep(op_t *op) { sleep_ms(number(op, "ms")); }
