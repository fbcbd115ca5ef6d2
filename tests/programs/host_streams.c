// A host that destroys streams whose work has finished, but whose records are still pending.
#include "host.h"

REGISTER_KERNELS_AT_START

enum { BATCHES = 60, ROUNDS = 5 };

static _Atomic int is_held, may_go;

static void hold(void *milliseconds) {
    is_held = 1;
    for (long left = (long)milliseconds; left && !may_go; left--) sleep_ms(1);
    is_held = 0;
}

// Keeps the completion thread in a host function.
static void hold_completions(long milliseconds) {
    CHECK(hipLaunchHostFunc(new_stream(hipStreamNonBlocking), hold, (void *)milliseconds));
    while (!is_held) sleep_ms(1);
}

// The batches finish while the completion thread is blocked, so it then reaches the last one early.
static void pile_up(hipStream_t stream) {
    CHECK(launch(GEMM, 1001, stream));
    CHECK(hipStreamSynchronize(stream));
    hold_completions(200);
    for (int batch = 0; batch < BATCHES; batch++) {
        for (int i = 0; i < 4; i++) CHECK(launch(GEMM, 1001, stream));
        CHECK(hipStreamSynchronize(stream));
    }
}

static void destroy(void) {
    for (int round = 0; round < ROUNDS; round++) {
        hipStream_t stream = new_stream(hipStreamNonBlocking);
        pile_up(stream);
        CHECK(hipStreamDestroy(stream));
    }
}

static void reset(void) {
    for (int round = 0; round < ROUNDS; round++) {
        pile_up(new_stream(hipStreamNonBlocking));
        CHECK(hipDeviceReset());
    }
}

static void *use_own_stream(void *unused) { return pile_up(hipStreamPerThread), NULL; }

static void end_thread(void) {
    for (int round = 0; round < ROUNDS; round++) CHECK(pthread_join(start_thread(use_own_stream), NULL));
}

static void *destroy_one(void *stream) {
    CHECK(hipStreamDestroy(stream));
    CHECK(hipGetLastError());
    return NULL;
}

// One thread destroys a stream while another captures.
static void during_capture(void) {
    hipStream_t captured = new_stream(hipStreamNonBlocking), other = new_stream(hipStreamNonBlocking);
    hipGraph_t graph;
    pthread_t thread;
    pile_up(other);
    CHECK(hipStreamBeginCapture(captured, hipStreamCaptureModeGlobal));
    CHECK(pthread_create(&thread, NULL, destroy_one, other));
    CHECK(pthread_join(thread, NULL));
    CHECK(hipStreamEndCapture(captured, &graph));
}

// Destroys unused streams while a host function waits for that. It gives up after a second for each.
static void while_held(void) {
    enum { STREAMS = 30 };
    hipStream_t streams[STREAMS];
    for (int i = 0; i < STREAMS; i++) streams[i] = new_stream(hipStreamNonBlocking);
    run_kernel(1001);
    hold_completions(STREAMS * 700);
    for (int i = 0; i < STREAMS; i++) CHECK(hipStreamDestroy(streams[i]));
    EXPECT(is_held, 1);
    may_go = 1;
    CHECK(hipDeviceSynchronize());
}

static void use_pool(hipStream_t stream) {
    void *memory;
    CHECK(hipMallocAsync(&memory, 1 << 20, stream));
    CHECK(launch(GEMM, 1001, stream));
    CHECK(hipFreeAsync(memory, stream));
}

static _Atomic int replays_left = 30;

static void *make_and_destroy(void *unused) {
    while (replays_left) CHECK(hipStreamDestroy(new_stream(hipStreamNonBlocking)));
    return NULL;
}

// One thread destroys streams while another replays a graph that allocates. On HIP 7.2 it would deadlock if the first
// synchronised them.
static void beside_replays(void) {
    hipStream_t stream = new_stream(hipStreamDefault);
    hipGraph_t graph;
    hipGraphExec_t exec;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    use_pool(stream);
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphInstantiate(&exec, graph, NULL, NULL, 0));
    pthread_t thread = start_thread(make_and_destroy);
    for (; replays_left; replays_left--) {
        use_pool(stream);
        CHECK(hipGraphLaunch(exec, stream));
    }
    CHECK(pthread_join(thread, NULL));
    CHECK(hipStreamSynchronize(stream));
}

SCENARIO_MAIN(SCENARIO(destroy), SCENARIO(reset), SCENARIO(end_thread), SCENARIO(during_capture), SCENARIO(while_held),
              SCENARIO(beside_replays))
