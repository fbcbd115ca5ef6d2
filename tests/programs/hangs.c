// Waits for a kernel that runs until the test releases it, in each way that a program can wait.
#include "requests.h"
#include "scenarios.h"

REGISTER_KERNELS_AT_START

enum { STALLED_BLOCKS = 2001 };

// Launches so many kernels that few are timed, then the one that stalls, and one behind that.
static hipStream_t stall(void) {
    hipStream_t stream = new_stream(hipStreamNonBlocking);
    for (int i = 0; i < 30000; i++) CHECK(launch(i % 2 ? GEMM : SOFTMAX, 1, stream));
    CHECK(hipStreamSynchronize(stream));
    CHECK(launch(GEMM, STALLED_BLOCKS, stream));
    CHECK(launch(SOFTMAX, 1, stream));
    return stream;
}

static void stream_synchronize(void) {
    push(1);
    CHECK(hipStreamSynchronize(stall()));
    pop();
}

static void device_synchronize(void) {
    stall();
    CHECK(hipDeviceSynchronize());
}

static hipEvent_t event_on(hipStream_t stream) {
    hipEvent_t event;
    CHECK(hipEventCreateWithFlags(&event, hipEventDisableTiming));
    CHECK(hipEventRecord(event, stream));
    return event;
}

static void event_query(void) {
    for (hipEvent_t event = event_on(stall()); hipEventQuery(event) == hipErrorNotReady;) sleep_ms(5);
}

static void stream_query(void) {
    for (hipStream_t stream = stall(); hipStreamQuery(stream) == hipErrorNotReady;) sleep_ms(5);
}

// For several timeouts, polls a stream that is kept busy with work that moves, beside an idle one. Then runs
// a long kernel that nobody waits for.
static void healthy(void) {
    hipStream_t busy = new_stream(hipStreamNonBlocking), idle = new_stream(hipStreamNonBlocking);
    CHECK(launch(GEMM, 1, idle));
    hipEvent_t events[2] = {event_on(busy), event_on(busy)};
    for (time_t i = 0, start = time(NULL); time(NULL) < start + 6; i++) {
        while (hipEventQuery(events[i % 2]) == hipErrorNotReady) sleep_ms(1);
        CHECK(launch(SOFTMAX, 1000000, busy));
        CHECK(hipEventRecord(events[i % 2], busy));
    }
    CHECK(hipDeviceSynchronize());
    sleep_ms(2500);
    CHECK(launch(GEMM, STALLED_BLOCKS, idle));
    sleep_ms(3000);
    release_stall();
    CHECK(hipDeviceSynchronize());
}

// Destroys a stream that was last seen busy, and goes on polling another for several timeouts.
static void destroyed(void) {
    hipStream_t stream = stall();
    for (int i = 0; i < 200; i++, sleep_ms(5)) EXPECT(hipStreamQuery(stream), hipErrorNotReady);
    release_stall();
    CHECK(hipStreamDestroy(stream));
    for (int i = 0; i < 100; i++) hipStreamQuery(NULL), sleep_ms(80);
}

SCENARIO_MAIN(SCENARIO(stream_synchronize), SCENARIO(device_synchronize), SCENARIO(event_query), SCENARIO(stream_query),
              SCENARIO(healthy), SCENARIO(destroyed))
