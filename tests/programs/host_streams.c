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

static void *release_behind_hold(void *holder) {
    sleep_ms(100);
    CHECK(hipLaunchHostFunc(holder, hold, (void *)200));
    while (!is_held) sleep_ms(1);
    release_stall();
    return NULL;
}

// A stream of this priority shares no queue with those of another.
static hipStream_t stream_apart(int priority) {
    hipStream_t stream;
    CHECK(hipStreamCreateWithPriority(&stream, hipStreamNonBlocking, priority));
    return stream;
}

static void dawdle(void *unused) { sleep_ms(50); }

// Queues as many batches as the first argument says, behind a kernel that stalls. The completion thread takes them in
// reverse, and a host function on any `other` stream delays it after the last, which is all that HIP waits for.
static hipStream_t stall_batches(hipStream_t other) {
    hipStream_t stream = new_stream(hipStreamNonBlocking);
    CHECK(launch(GEMM, 2001, stream));
    if (other) CHECK(launch(GEMM, 2001, other));
    for (int left = atoi(scenario_arguments[0]); left > 0; left--) {
        if (other && left == 1) CHECK(hipLaunchHostFunc(other, dawdle, NULL));
        for (int i = 0; i < 4; i++) CHECK(launch(GEMM, 1001, stream));
        EXPECT(hipStreamQuery(stream), hipErrorNotReady);
    }
    return stream;
}

// Destroys a stream that HIP refuses to wait for, since its capture is "open", has "failed", or is one that it has
// "joined". Its batches finish during the destruction, while the completion thread is blocked.
static void in_capture(void) {
    const char *state = scenario_arguments[1];
    hipStream_t holder = stream_apart(-1), other = stream_apart(1), origin = new_stream(hipStreamNonBlocking);
    hipEvent_t fork;
    hipGraph_t graph;
    pthread_t thread;
    CHECK(hipEventCreate(&fork));
    for (int round = 0; round < 2; round++) {
        hipStream_t stream = stall_batches(other);
        int has_joined = !strcmp(state, "joined");
        CHECK(hipStreamBeginCapture(has_joined ? origin : stream, hipStreamCaptureModeRelaxed));
        if (has_joined) {
            CHECK(launch(GEMM, 1001, origin));
            CHECK(hipEventRecord(fork, origin));
            CHECK(hipStreamWaitEvent(stream, fork, 0));
        } else if (!strcmp(state, "failed")) {
            printf("%d ", hipStreamSynchronize(stream));
            printf("%d ", hipStreamEndCapture(stream, &graph));
        }
        if (round) printf("%d ", hipSetDevice(99));
        CHECK(pthread_create(&thread, NULL, release_behind_hold, holder));
        CHECK(hipStreamDestroy(stream));
        printf("%d\n", hipGetLastError());
        if (has_joined) CHECK(hipStreamEndCapture(origin, &graph));
        CHECK(pthread_join(thread, NULL));
        CHECK(hipStreamSynchronize(holder));
        CHECK(hipStreamSynchronize(other));
        renew_stall();
    }
}

// Resets a device in the same way, while a stream of another device is being captured.
static void reset_beside_capture(void) {
    hipStream_t captured = new_stream(hipStreamNonBlocking), holder = new_stream(hipStreamNonBlocking);
    hipGraph_t graph;
    pthread_t thread;
    CHECK(hipSetDevice(1));
    stall_batches(NULL);
    CHECK(hipStreamBeginCapture(captured, hipStreamCaptureModeRelaxed));
    CHECK(pthread_create(&thread, NULL, release_behind_hold, holder));
    CHECK(hipDeviceReset());
    CHECK(hipStreamEndCapture(captured, &graph));
    CHECK(pthread_join(thread, NULL));
    CHECK(hipStreamSynchronize(holder));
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
              SCENARIO(beside_replays), SCENARIO(in_capture), SCENARIO(reset_beside_capture))
