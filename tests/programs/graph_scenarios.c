// Graphs: captured and built, straight and branching, changed, and very large.
#include <pthread.h>

#include "scenarios.h"

REGISTER_KERNELS_AT_START

static hipGraphExec_t instantiate(hipGraph_t graph) {
    hipGraphExec_t exec;
    CHECK(hipGraphInstantiate(&exec, graph, NULL, NULL, 0));
    return exec;
}

static hipGraph_t end_capture(hipStream_t stream) {
    hipGraph_t graph;
    CHECK(hipStreamEndCapture(stream, &graph));
    return graph;
}

// A chain of `count` kernels, from the kernel `first` on.
static hipGraph_t capture_chain(hipStream_t stream, kernel_t first, int count) {
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    for (int i = 0; i < count; i++) {
        kernel_t kernel = (first + i) % KERNEL_COUNT;
        CHECK(launch(kernel, 1001 + 1000 * kernel, stream));
    }
    return end_capture(stream);
}

static hipKernelNodeParams node_of(kernel_t kernel) {
    return (hipKernelNodeParams){.func = kernel_stub(kernel), .gridDim = {1001 + 1000 * kernel, 1, 1},
                                 .blockDim = {BLOCK_SIZE, 1, 1}, .kernelParams = kernel_arguments()};
}

static void replay(hipGraphExec_t exec, hipStream_t stream, int times) {
    for (int i = 0; i < times; i++) CHECK(hipGraphLaunch(exec, stream));
    CHECK(hipStreamSynchronize(stream));
}

// Two graphs in turn, with no wait between replays.
static void alternating(void) {
    hipStream_t stream = new_stream(hipStreamDefault);
    hipGraphExec_t first = instantiate(capture_chain(stream, SCALE, 3));
    hipGraphExec_t second = instantiate(capture_chain(stream, ATTENTION, 2));
    for (int i = 0; i < 20; i++) CHECK(hipGraphLaunch(i % 2 ? second : first, stream));
    CHECK(hipStreamSynchronize(stream));
}

static void never_launched(void) {
    hipStream_t stream = new_stream(hipStreamDefault);
    void *a, *b;
    CHECK(hipMalloc(&a, 4096));
    CHECK(hipMalloc(&b, 4096));
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    CHECK(launch(GEMM, 1001, stream));
    CHECK(hipMemsetAsync(a, 0, 4096, stream));
    CHECK(hipMemcpyAsync(b, a, 4096, hipMemcpyDeviceToDevice, stream));
    instantiate(end_capture(stream));
    CHECK(hipDeviceSynchronize());
}

// One kernel, then three side by side, then one.
static hipGraph_t build_diamond(void) {
    hipGraph_t graph;
    hipGraphNode_t nodes[KERNEL_COUNT];
    CHECK(hipGraphCreate(&graph, 0));
    for (kernel_t i = 0; i < KERNEL_COUNT; i++) {
        hipKernelNodeParams kernel = node_of(i);
        int last = i == KERNEL_COUNT - 1;
        CHECK(hipGraphAddKernelNode(&nodes[i], graph, i ? &nodes[last] : NULL, last ? 3 : i > 0, &kernel));
    }
    return graph;
}

// It waits only on an event.
static void branching(void) {
    hipEvent_t event;
    hipStream_t stream = new_stream(hipStreamNonBlocking);
    hipGraphExec_t exec = instantiate(build_diamond());
    CHECK(hipEventCreate(&event));
    for (int i = 0; i < 4; i++) CHECK(hipGraphLaunch(exec, stream));
    CHECK(hipEventRecord(event, stream));
    CHECK(hipEventSynchronize(event));
    print_and_wait("resting");
}

static void with_transfers(void) {
    enum { BYTES = 1 << 20 };
    hipStream_t stream = new_stream(hipStreamDefault);
    void *pinned, *a, *b;
    CHECK(hipHostMalloc(&pinned, BYTES, 0));
    CHECK(hipMalloc(&a, BYTES));
    CHECK(hipMalloc(&b, BYTES));
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    CHECK(hipMemcpyAsync(a, pinned, BYTES, hipMemcpyHostToDevice, stream));
    CHECK(hipMemsetAsync(b, 0, 4096, stream));
    CHECK(launch(GEMM, 3001, stream));
    CHECK(hipMemcpyAsync(b, a, 4096, hipMemcpyDeviceToDevice, stream));
    CHECK(hipMemcpyAsync(pinned, b, BYTES, hipMemcpyDeviceToHost, stream));
    replay(instantiate(end_capture(stream)), stream, 3);
}

// Replays a graph of one kernel, which is replaced first by an update and then through its node.
static void updated(void) {
    hipStream_t stream = new_stream(hipStreamDefault);
    hipGraph_t graph = capture_chain(stream, SCALE, 1);
    hipGraphExec_t exec = instantiate(graph);
    hipGraphNode_t node;
    int result;
    replay(exec, stream, 2);
    CHECK(hipGraphExecUpdate(exec, capture_chain(stream, SOFTMAX, 1), &node, &result));
    replay(exec, stream, 3);
    hipKernelNodeParams gemm = node_of(GEMM);
    CHECK(hipGraphGetNodes(graph, &node, &(size_t){1}));
    CHECK(hipGraphExecKernelNodeSetParams(exec, node, &gemm));
    replay(exec, stream, 4);
}

static void larger_than_a_trace(void) {
    hipStream_t stream = new_stream(hipStreamDefault);
    replay(instantiate(capture_chain(stream, SCALE, 6000)), stream, 2);
}

// Its arguments are the number of kernels and of replays.
static void chain(void) {
    hipStream_t stream = new_stream(hipStreamDefault);
    replay(instantiate(capture_chain(stream, SCALE, atoi(scenario_arguments[0]))), stream, atoi(scenario_arguments[1]));
}

static _Atomic int is_released;

static void hold_stream(void *unused) {
    while (!is_released) sleep_ms(1);
}

// Makes graphs, and destroys each while its replay is behind a host function that only this thread can end.
static void destroyed_in_flight(void) {
    hipStream_t stream = new_stream(hipStreamDefault);
    for (int round = 0; round < 30; round++) {
        hipGraph_t graph = capture_chain(stream, SCALE, 40);
        hipGraphExec_t exec = instantiate(graph);
        // Later replays are not always timed.
        replay(exec, stream, round % 2 * 100);
        is_released = 0;
        CHECK(hipLaunchHostFunc(stream, hold_stream, NULL));
        CHECK(launch(GEMM, 3001, stream));
        CHECK(hipGraphLaunch(exec, stream));
        CHECK(hipGraphExecDestroy(exec));
        CHECK(hipGraphDestroy(graph));
        is_released = 1;
        for (int i = 0; i < 100; i++) CHECK(launch(GEMM, 3001, stream));
        CHECK(hipStreamSynchronize(stream));
    }
}

// Destroys graphs with branches, and so the streams that HIP has made for those, as soon as their replays have ended.
static void branches_destroyed(void) {
    hipStream_t stream = new_stream(hipStreamNonBlocking);
    hipGraph_t graph = build_diamond();
    for (int round = 0; round < 60; round++) {
        hipGraphExec_t exec = instantiate(graph);
        for (int i = 0; i <= round % 4; i++) CHECK(hipGraphLaunch(exec, stream));
        CHECK(strcmp(scenario_arguments[0], "stream") ? hipDeviceSynchronize() : hipStreamSynchronize(stream));
        CHECK(hipGraphExecDestroy(exec));
    }
}

// Two branches each fill, copy and run a kernel. The graph is destroyed after its one replay, five times.
static void transfers_on_branches_destroyed(void) {
    enum { BYTES = 1 << 18 };
    hipStream_t streams[2] = {NULL, new_stream(hipStreamNonBlocking)};
    hipEvent_t link;
    void *pinned, *device;
    // HIP 6.4 can crash if this stream shares a queue with two of the graph's own.
    CHECK(hipStreamCreateWithPriority(&streams[0], hipStreamNonBlocking, -1));
    CHECK(hipEventCreate(&link));
    CHECK(hipHostMalloc(&pinned, BYTES, 0));
    CHECK(hipMalloc(&device, BYTES));
    CHECK(hipStreamBeginCapture(streams[0], hipStreamCaptureModeGlobal));
    CHECK(launch(GEMM, 1001, streams[0]));
    CHECK(hipEventRecord(link, streams[0]));
    CHECK(hipStreamWaitEvent(streams[1], link, 0));
    for (int i = 0; i < 2; i++) {
        CHECK(hipMemsetAsync(device, 0, BYTES, streams[i]));
        CHECK(hipMemcpyAsync(device, pinned, BYTES, hipMemcpyHostToDevice, streams[i]));
        CHECK(launch(SCALE, 1001, streams[i]));
    }
    CHECK(hipEventRecord(link, streams[1]));
    CHECK(hipStreamWaitEvent(streams[0], link, 0));
    CHECK(launch(GEMM, 1001, streams[0]));
    hipGraph_t graph = end_capture(streams[0]);
    for (int round = 0; round < 5; round++) {
        hipGraphExec_t exec = instantiate(graph);
        replay(exec, streams[0], 1);
        CHECK(hipGraphExecDestroy(exec));
    }
}

// Changes a graph's kernels while its replay is held back in the same way.
static void updated_in_flight(void) {
    hipStream_t stream = new_stream(hipStreamDefault), other = new_stream(hipStreamNonBlocking);
    hipGraphExec_t exec = instantiate(capture_chain(stream, SCALE, 1));
    hipGraphNode_t node;
    int result;
    for (kernel_t next = SOFTMAX; next < KERNEL_COUNT; next++) {
        hipGraph_t graph = capture_chain(other, next, 1);
        is_released = 0;
        CHECK(hipLaunchHostFunc(stream, hold_stream, NULL));
        CHECK(hipGraphLaunch(exec, stream));
        CHECK(hipGraphExecUpdate(exec, graph, &node, &result));
        is_released = 1;
        CHECK(hipStreamSynchronize(stream));
    }
}

static void do_nothing(void *unused) {}

// A kernel, a host node, and a child graph of three kernels. It waits after each replay.
static void nested(void) {
    hipError_t hipGraphAddChildGraphNode(hipGraphNode_t *, hipGraph_t, const hipGraphNode_t *, size_t, hipGraph_t);
    hipError_t hipGraphAddHostNode(hipGraphNode_t *, hipGraph_t, const hipGraphNode_t *, size_t, const void *);
    struct { void (*function)(void *), *data; } host = {do_nothing, NULL};
    hipStream_t stream = new_stream(hipStreamDefault);
    hipKernelNodeParams first = node_of(SCALE);
    hipGraphNode_t nodes[3];
    hipGraph_t graph;
    CHECK(hipGraphCreate(&graph, 0));
    CHECK(hipGraphAddKernelNode(&nodes[0], graph, NULL, 0, &first));
    CHECK(hipGraphAddHostNode(&nodes[1], graph, &nodes[0], 1, &host));
    CHECK(hipGraphAddChildGraphNode(&nodes[2], graph, &nodes[1], 1, capture_chain(stream, SOFTMAX, 3)));
    hipGraphExec_t exec = instantiate(graph);
    for (int i = 0; i < 50; i++) replay(exec, stream, 1);
}

// Captures a kernel, a host function and another kernel.
static void around_host_node(void) {
    hipStream_t stream = new_stream(hipStreamDefault);
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    CHECK(launch(GEMM, 3001, stream));
    CHECK(hipLaunchHostFunc(stream, do_nothing, NULL));
    CHECK(launch(GEMM, 3001, stream));
    hipGraphExec_t exec = instantiate(end_capture(stream));
    for (int i = 0; i < 100; i++) replay(exec, stream, 1);
}

// Replays 5,000 graphs of two kernels in turn.
static void thousands(void) {
    enum { GRAPHS = 5000 };
    static hipGraphExec_t execs[GRAPHS];
    hipStream_t stream = new_stream(hipStreamDefault);
    hipGraph_t graph = capture_chain(stream, SCALE, 2);
    for (int i = 0; i < GRAPHS; i++) execs[i] = instantiate(graph);
    for (int i = 1; i <= 3 * GRAPHS; i++) {
        CHECK(hipGraphLaunch(execs[i % GRAPHS], stream));
        if (i % 250 == 0) CHECK(hipStreamSynchronize(stream));
    }
}

typedef struct {
    hipStream_t stream;
    hipGraph_t graphs[2];
} updater_t;

static void *update_and_replay(void *argument) {
    updater_t *own = argument;
    hipGraphExec_t exec = instantiate(own->graphs[0]);
    hipGraphNode_t node;
    int result;
    for (int round = 0; round < 100; round++) {
        CHECK(hipGraphExecUpdate(exec, own->graphs[round % 2], &node, &result));
        replay(exec, own->stream, 3);
    }
    return NULL;
}

// Four threads each keep changing a graph of their own, from two kernels to two others and back.
static void updated_in_threads(void) {
    enum { THREADS = 4 };
    pthread_t threads[THREADS];
    updater_t updaters[THREADS];
    for (int i = 0; i < THREADS; i++) {
        hipStream_t stream = new_stream(hipStreamNonBlocking);
        updaters[i] = (updater_t){stream, {capture_chain(stream, SCALE, 2), capture_chain(stream, GEMM, 2)}};
    }
    for (int i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], NULL, update_and_replay, &updaters[i]));
    for (int i = 0; i < THREADS; i++) CHECK(pthread_join(threads[i], NULL));
}

// A kernel that a child graph of three follows directly.
static void with_child(void) {
    hipError_t hipGraphAddChildGraphNode(hipGraphNode_t *, hipGraph_t, const hipGraphNode_t *, size_t, hipGraph_t);
    hipStream_t stream = new_stream(hipStreamDefault);
    hipGraph_t graph = capture_chain(stream, SCALE, 1);
    hipGraphNode_t first, child;
    CHECK(hipGraphGetNodes(graph, &first, &(size_t){1}));
    CHECK(hipGraphAddChildGraphNode(&child, graph, &first, 1, capture_chain(stream, SOFTMAX, 3)));
    hipGraphExec_t exec = instantiate(graph);
    for (int i = 0; i < 50; i++) replay(exec, stream, 1);
}

SCENARIO_MAIN(SCENARIO(alternating), SCENARIO(never_launched), SCENARIO(branching), SCENARIO(with_transfers),
              SCENARIO(updated), SCENARIO(larger_than_a_trace), SCENARIO(chain), SCENARIO(destroyed_in_flight),
              SCENARIO(updated_in_flight), SCENARIO(nested), SCENARIO(around_host_node), SCENARIO(thousands),
              SCENARIO(updated_in_threads), SCENARIO(with_child), SCENARIO(branches_destroyed),
              SCENARIO(transfers_on_branches_destroyed))
