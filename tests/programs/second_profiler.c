// Another profiler takes HIP's tracer slot and releases it, repeatedly, while kernels are in flight.
#include "hip_slot.h"
#include "host.h"

REGISTER_KERNELS_AT_START

static _Atomic int stop, calls_seen;

static int count_calls(uint32_t domain, uint32_t operation, void *data) {
    calls_seen += domain == DOMAIN_API;
    return DECLINE;
}

static void *keep_launching(void *unused) {
    while (!stop) {
        for (int i = 0; i < 20; i++) CHECK(launch(GEMM, 1001, NULL));
        CHECK(hipDeviceSynchronize());
    }
    return NULL;
}

static void come_and_go(void) {
    run_kernel(1001);
    pthread_t thread = start_thread(keep_launching);
    for (int round = 0; round < 20; round++) {
        calls_seen = 0;
        hipRegisterTracerCallback(count_calls);
        while (calls_seen < 100) sleep_ms(1);
        hipRegisterTracerCallback(NULL);
        sleep_ms(5);
    }
    print_and_wait("profiled");
    stop = 1;
    pthread_join(thread, NULL);
}

// A step of three kernels, which serves a request of its own.
static void step(uint64_t number) {
    rocm_otel_context context = request(number);
    rocm_otel_request served = {.flags = 1, .phase = "decode", .weight = 1};
    memcpy(served.trace_id, context.trace_id, sizeof served.trace_id);
    memcpy(served.span_id, context.span_id, sizeof served.span_id);
    CHECK(rocm_otel_begin_step(&(rocm_otel_step){sizeof(rocm_otel_step), "step", number, &served, 1, sizeof served}));
    for (int i = 0; i < 3; i++) run_kernel(1001);
    CHECK(rocm_otel_end_step());
}

// One step before the other profiler, one under it, and one after. The test says when to go on.
static void steps_around(void) {
    run_kernel(1001);
    step(1);
    print_and_wait("before");
    hipRegisterTracerCallback(count_calls);
    step(2);
    print_and_wait("profiling");
    hipRegisterTracerCallback(NULL);
    print_and_wait("after");
    step(3);
}

// It gets the records of kernels that were launched before, and leaves while a stream is being captured.
static void capture_begun_unseen(void) {
    hipStream_t busy = new_stream(hipStreamNonBlocking), captured = new_stream(hipStreamNonBlocking);
    hipGraph_t graph;
    run_kernel(1001);
    for (int i = 0; i < 10; i++) CHECK(launch(GEMM, 1001, busy));
    hipRegisterTracerCallback(count_calls);
    CHECK(hipDeviceSynchronize());
    CHECK(hipStreamBeginCapture(captured, hipStreamCaptureModeGlobal));
    CHECK(launch(GEMM, 1001, captured));
    hipRegisterTracerCallback(NULL);
    sleep_ms(3000);
    CHECK(hipStreamEndCapture(captured, &graph));
}

SCENARIO_MAIN(SCENARIO(come_and_go), SCENARIO(steps_around), SCENARIO(capture_begun_unseen))
