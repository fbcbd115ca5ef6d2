// Programs that never wait on a stream, so that their records stay pending in HIP until a stream flush.
//
// The scenario's argument picks the stream: created, blocking, null or per_thread.
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

#include "scenarios.h"

REGISTER_KERNELS_AT_START

static atomic_uint blocks = 1001;

static hipStream_t chosen_stream(void) {
    const char *kind = scenario_arguments[0];
    if (!strcmp(kind, "null")) return NULL;
    if (!strcmp(kind, "per_thread")) return hipStreamPerThread;
    return new_stream(strcmp(kind, "blocking") ? hipStreamNonBlocking : hipStreamDefault);
}

static hipEvent_t new_event(void) {
    hipEvent_t event;
    CHECK(hipEventCreateWithFlags(&event, hipEventDisableTiming));
    return event;
}

static void launch_some(int count, hipStream_t stream) {
    for (int i = 0; i < count; i++) CHECK(launch(i % KERNEL_COUNT, blocks++, stream));
}

static void wait_by_event(hipEvent_t event, hipStream_t stream) {
    CHECK(hipEventRecord(event, stream));
    CHECK(hipEventSynchronize(event));
}

static int input_has_ended(void) { return poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 0) > 0; }

// Launches twenty kernels, idles until the test answers, and launches twenty more just before the exit.
static void events_only(void) {
    hipStream_t stream = chosen_stream();
    hipEvent_t event = new_event();
    launch_some(20, stream);
    wait_by_event(event, stream);
    print_and_wait("resting");
    launch_some(20, stream);
    wait_by_event(event, stream);
    exit(0);
}

// The same without any wait.
static void idle(void) {
    hipStream_t stream = chosen_stream();
    launch_some(20, stream);
    print_and_wait("resting");
    launch_some(20, stream);
    exit(0);
}

// Keeps the stream busy, with an event as its last command, until the input ends.
static void always_busy(void) {
    hipStream_t stream = chosen_stream();
    hipEvent_t events[3] = {new_event(), new_event(), new_event()};
    for (int i = 0; !input_has_ended(); i++) {
        CHECK(hipEventSynchronize(events[i % 3]));
        launch_some(1, stream);
        CHECK(hipEventRecord(events[i % 3], stream));
    }
}

// Until the input ends, polls a stream whose work is done. The query must never find it busy.
static void polling(void) {
    hipStream_t stream = chosen_stream();
    hipEvent_t event = new_event();
    while (!input_has_ended()) {
        launch_some(1, stream);
        wait_by_event(event, stream);
        for (int i = 0; i < 200; i++) {
            CHECK(hipStreamQuery(stream));
            CHECK(hipEventQuery(event));
            CHECK(hipGetLastError());
            nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
        }
    }
}

// Leaves an error unread while the records are fetched.
static void unread_error(void) {
    hipStream_t stream = chosen_stream();
    launch_some(20, stream);
    wait_by_event(new_event(), stream);
    EXPECT(hipMalloc(NULL, 8), hipErrorInvalidValue);
    print_and_wait("resting");
    EXPECT(hipGetLastError(), hipErrorInvalidValue);
    CHECK(hipGetLastError());
}

// Destroys streams that have pending records, at about the time when they are due for a stream flush.
static void *destroy_streams(void *unused) {
    enum { LIVING = 150 };
    hipStream_t streams[LIVING] = {0};
    hipEvent_t event = new_event();
    for (int i = 0; i < 3 * LIVING; i++) {
        hipStream_t *stream = &streams[i * 7 % LIVING];
        if (*stream) CHECK(hipStreamDestroy(*stream));
        *stream = new_stream(hipStreamNonBlocking);
        launch_some(1, *stream);
        wait_by_event(event, *stream);
        sleep_ms(1 + i / LIVING % 3);
    }
    return NULL;
}

// Captures on a stream that has pending records, in the mode in which other threads' calls can invalidate a capture.
static void capturing(void) {
    hipStream_t stream = chosen_stream();
    hipEvent_t event = new_event();
    for (int i = 0; i < 1000; i++) {
        hipGraph_t graph;
        size_t nodes;
        if (i % 200 == 0) {
            launch_some(3, stream);
            wait_by_event(event, stream);
        }
        CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
        CHECK(launch(GEMM, 1, stream));
        sleep_ms(1);
        CHECK(hipStreamEndCapture(stream, &graph));
        CHECK(hipGraphGetNodes(graph, NULL, &nodes));
        EXPECT(nodes, 1);
        CHECK(hipGraphDestroy(graph));
        sleep_ms(1);
    }
}

static void destroying(void) {
    pthread_t other;
    CHECK(pthread_create(&other, NULL, destroy_streams, NULL));
    destroy_streams(NULL);
    CHECK(pthread_join(other, NULL));
}

SCENARIO_MAIN(SCENARIO(events_only), SCENARIO(idle), SCENARIO(always_busy), SCENARIO(polling), SCENARIO(unread_error),
              SCENARIO(capturing), SCENARIO(destroying))
