// Steps that are not waited for, as a server's are. Run it with kernels that take 1 µs for each workgroup.
#include <signal.h>

#include "requests.h"
#include "scenarios.h"

REGISTER_KERNELS_AT_START

enum { STEPS = 40, KERNELS = 4, PREFILL = 30, COPY_BYTES = 64 << 20 };

static hipStream_t stream, side;
static hipEvent_t done[2];
static _Atomic int is_over;

// Each step's kernels have their own length, so that no average could give its time.
static unsigned length(int step) { return step == PREFILL ? 50001 : 1001 + 50 * (step * 7 % STEPS); }

static uint64_t wall_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static rocm_otel_request served(uint64_t which, const char *phase, double weight) {
    rocm_otel_context context = request(which);
    rocm_otel_request part = {.flags = ROCM_OTEL_SAMPLED, .phase = phase, .weight = weight};
    memcpy(part.trace_id, context.trace_id, 16);
    memcpy(part.span_id, context.span_id, 8);
    return part;
}

static void begin(uint64_t number, const rocm_otel_request *requests, size_t count) {
    rocm_otel_step step = {sizeof step, "batch", number, requests, count, sizeof *requests};
    CHECK(rocm_otel_begin_step(&step));
}

// Uses up the steps that are always sampled, and makes the kernel so common that it is seldom timed.
static void warm_up(void) {
    stream = new_stream(hipStreamNonBlocking), side = new_stream(hipStreamNonBlocking);
    for (int i = 0; i < 2; i++) CHECK(hipEventCreateWithFlags(&done[i], hipEventDisableTiming));
    for (int i = 0; i < 16; i++) begin(1000 + i, NULL, 0);
    CHECK(rocm_otel_end_step());
    rocm_otel_context unsampled = request(9999);
    CHECK(rocm_otel_push_context(unsampled.trace_id, unsampled.span_id, 0));
    for (int i = 0; i < 8000; i++) CHECK(launch(GEMM, 1, stream));
    CHECK(launch(GEMM, 1, side));
    pop();
    CHECK(hipDeviceSynchronize());
}

static void kernels(int step) {
    for (int i = 0; i < KERNELS; i++) CHECK(launch(GEMM, length(step), stream));
}

// Step N serves only request 1 + N, and is queued before the step before it has been waited for.
static void serve(void (*queue)(int)) {
    for (int step = 0; step < STEPS; step++) {
        rocm_otel_request part = served(1 + step, "decode", 1);
        begin(step, &part, 1);
        queue(step);
        CHECK(hipEventRecord(done[step % 2], stream));
        CHECK(rocm_otel_end_step());
        end(1 + step);
        if (step > 0) CHECK(hipEventSynchronize(done[(step - 1) % 2]));
    }
    CHECK(hipDeviceSynchronize());
}

static void launches(void) { warm_up(), serve(kernels); }

static hipGraphExec_t graph;

// Steps differ in their numbers of replays.
static void replay(int step) {
    for (unsigned i = 0; i < length(step) / 250; i++) CHECK(hipGraphLaunch(graph, stream));
}

static void replays(void) {
    warm_up();
    hipGraph_t captured;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    for (int i = 0; i < KERNELS; i++) CHECK(launch(GEMM, 501, stream));
    CHECK(hipStreamEndCapture(stream, &captured));
    CHECK(hipGraphInstantiateWithFlags(&graph, captured, 0));
    // After this many replays, few are timed.
    rocm_otel_context unsampled = request(9999);
    CHECK(rocm_otel_push_context(unsampled.trace_id, unsampled.span_id, 0));
    for (int i = 0; i < 400; i++) CHECK(hipGraphLaunch(graph, stream));
    pop();
    serve(replay);
}

// As vLLM copies a step's output: on another stream, which waits for the step while the step before still runs.
static void with_side_stream(int step) {
    static hipEvent_t ready;
    if (!ready) CHECK(hipEventCreateWithFlags(&ready, hipEventDisableTiming));
    kernels(step);
    CHECK(hipEventRecord(ready, stream));
    CHECK(hipStreamWaitEvent(side, ready, 0));
    CHECK(launch(GEMM, 1, side));
}
static void side_stream(void) { warm_up(), serve(with_side_stream); }

static void with_wait(int step) {
    sleep_ms(2), kernels(step);
    CHECK(hipStreamSynchronize(stream));
    sleep_ms(3);
}
static void waiting(void) { warm_up(), serve(with_wait); }

static void with_pause(int step) { kernels(step), sleep_ms(15); }
static void pausing(void) { warm_up(), serve(with_pause); }

// As vLLM waits for a step's output on another thread, at any moment of the next step.
static void *wait_often(void *unused) {
    while (!is_over) {
        CHECK(hipStreamSynchronize(side));
        nanosleep(&(struct timespec){0, 200000}, NULL);
    }
    return NULL;
}

static void waiting_thread(void) {
    pthread_t thread;
    warm_up();
    CHECK(pthread_create(&thread, NULL, wait_often, NULL));
    serve(kernels);
    is_over = 1;
    CHECK(pthread_join(thread, NULL));
}

static void with_own_stream(int step) {
    hipStream_t own = new_stream(hipStreamNonBlocking);
    CHECK(hipStreamSynchronize(stream));
    for (int i = 0; i < KERNELS; i++) CHECK(launch(GEMM, length(step), own));
    CHECK(hipStreamDestroy(own));
}
static void short_lived_streams(void) { warm_up(), serve(with_own_stream); }

// The host gets so far ahead that the hardware queue is full at each step's end. Other work follows each step.
static void full_queue(void) {
    warm_up();
    CHECK(launch(GEMM, 300000, stream));
    for (int step = 0; step < 8; step++) {
        rocm_otel_request part = served(1 + step, "decode", 1);
        begin(step, &part, 1);
        for (int i = 0; i < 2500; i++) CHECK(launch(GEMM, 21 + 2 * step, stream));
        CHECK(rocm_otel_end_step());
        for (int i = 0; i < 100; i++) CHECK(launch(GEMM, 101, stream));
    }
    CHECK(hipDeviceSynchronize());
}

// One step has ten times as many waits as it gets pairs of timestamps, and the host is idle after each.
static void many_waits(void) {
    warm_up();
    rocm_otel_request part = served(1, "decode", 1);
    begin(0, &part, 1);
    for (int i = 0; i < 640; i++) {
        CHECK(launch(ATTENTION, 501, stream));
        CHECK(hipStreamSynchronize(stream));
        sleep_ms(1);
    }
    CHECK(rocm_otel_end_step());
}

// An unsampled step ends with a large copy, and the process exits at once.
static void final_copy(void) {
    void *on_device, *on_host;
    warm_up();
    CHECK(hipMalloc(&on_device, COPY_BYTES));
    CHECK(hipHostMalloc(&on_host, COPY_BYTES, 0));
    rocm_otel_request part = served(1, "decode", 1);
    begin(0, &part, 1);
    kernels(0);
    CHECK(hipMemcpyAsync(on_host, on_device, COPY_BYTES, hipMemcpyDeviceToHost, stream));
    CHECK(rocm_otel_end_step());
}

// Request 1 decodes throughout, and is preempted once. Request 2 has a long prefill in a step of its own, and request 3
// one in a step with request 1. Request 2 has no parent, and request 4 leaves while it is still in the queue.
static void contention(void) {
    warm_up();
    rocm_otel_request old = served(1, "decode", 1), alone = served(2, "prefill", 500), mixed = served(3, "prefill", 250);
    rocm_otel_request aborted = served(4, NULL, 0);
    alone.arrival = aborted.arrival = wall_time(), alone.is_root = 1;
    CHECK(rocm_otel_set_rank(3, 1, 4));
    for (int step = 0; step < STEPS; step++) {
        rocm_otel_request batch[] = {step == 20 ? alone : old, mixed};
        begin(step, batch, step == 30 ? 2 : 1);
        for (int i = 0; i < KERNELS; i++) CHECK(launch(GEMM, step == 20 ? 50001 : step == 30 ? 27001 : 2001, stream));
        CHECK(hipEventRecord(done[step % 2], stream));
        CHECK(rocm_otel_end_step());
        if (step > 0) CHECK(hipEventSynchronize(done[(step - 1) % 2]));
        old.preemptions += step == 35;
    }
    const rocm_otel_request *all[] = {&old, &alone, &mixed, &aborted};
    for (int i = 0; i < 4; i++) CHECK(rocm_otel_end_request(all[i], sizeof old));
    CHECK(hipDeviceSynchronize());
}

// As training does: no requests, and one step that is slow only on the GPU.
static void slow_on_gpu(void) {
    warm_up();
    for (int step = 0; step < STEPS; step++) begin(step, NULL, 0), kernels(step);
    CHECK(rocm_otel_end_step());
    CHECK(hipDeviceSynchronize());
}

// The rank comes after the first export.
static void late_rank(void) {
    work(NONE);
    CHECK(rocm_otel_flush(60000));
    EXPECT(rocm_otel_set_rank(2, 0, 2), EINVAL);
    CHECK(rocm_otel_set_rank(1, 1, 2));
    work(NONE);
    CHECK(hipDeviceSynchronize());
}

// It has waited for its work only through an event. With an argument, a further kernel is still running.
static void killed(void) {
    warm_up();
    sleep_ms(500);
    begin(0, NULL, 0), kernels(0);
    CHECK(hipEventRecord(done[0], stream));
    CHECK(hipEventSynchronize(done[0]));
    if (scenario_arguments[0]) CHECK(launch(GEMM, 20000000, stream));
    raise(SIGKILL);
}

SCENARIO_MAIN(SCENARIO(launches), SCENARIO(replays), SCENARIO(side_stream), SCENARIO(waiting), SCENARIO(pausing),
              SCENARIO(short_lived_streams), SCENARIO(full_queue), SCENARIO(final_copy), SCENARIO(contention),
              SCENARIO(slow_on_gpu), SCENARIO(late_rank), SCENARIO(many_waits), SCENARIO(killed),
              SCENARIO(waiting_thread))
