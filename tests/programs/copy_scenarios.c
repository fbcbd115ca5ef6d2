// Copies and fills on two GPUs, of which the first is current.
//
// Each call that succeeds prints `FUNCTION BYTES DIRECTION`, and each that fails prints its status after a `#`.
#include <stdbool.h>

#include "memory_api.h"
#include "scenarios.h"

REGISTER_KERNELS_AT_START

enum { MIB = 1 << 20, WIDTH = 1024, PITCH = 2 * WIDTH, HEIGHT = 64, DEPTH = 2 };
enum { ROWS = WIDTH * HEIGHT, VOLUME = ROWS * DEPTH, LINEAR = MIB / 4 };

typedef struct {
    char *address;
    // -1 for the host.
    int gpu;
    bool is_pageable;
} buffer_t;

static hipStream_t stream;

static void finish_both(void) {
    for (int gpu = 1; gpu >= 0; gpu--) {
        CHECK(hipSetDevice(gpu));
        CHECK(hipDeviceSynchronize());
    }
}

static buffer_t on_gpu(int gpu) {
    buffer_t buffer = {.gpu = gpu};
    CHECK(hipSetDevice(gpu));
    CHECK(hipMalloc((void **)&buffer.address, 4 * MIB));
    CHECK(hipSetDevice(0));
    return buffer;
}

static buffer_t pinned(void) {
    buffer_t buffer = {.gpu = -1};
    CHECK(hipHostMalloc((void **)&buffer.address, 4 * MIB, 0));
    return buffer;
}

static buffer_t pageable(size_t bytes) { return (buffer_t){calloc(1, bytes), -1, true}; }

static const char *direction(buffer_t to, buffer_t from) {
    static const char *names[2][2] = {{"host_to_host", "host_to_device"}, {"device_to_host", "device_to_device"}};
    return names[from.gpu >= 0][to.gpu >= 0];
}

static hipMemcpyKind kind_of(buffer_t to, buffer_t from) { return 2 * (from.gpu >= 0) + (to.gpu >= 0); }

static void tell(const char *function, int status, size_t bytes, const char *what) {
    if (status) printf("# %s %s: %d\n", function, what, status);
    else printf("%s %zu %s\n", function, bytes, what);
    printf("# the last error is %d\n", hipGetLastError());
    finish_both();
}

// Where `to` and `from` are the buffers.
#define COPY(bytes, function, ...) tell(#function, function(__VA_ARGS__), bytes, direction(to, from))
#define FILL(bytes, function, ...) tell(#function, function(__VA_ARGS__), bytes, "fill")

static hipPitchedPtr pitched(buffer_t buffer) { return (hipPitchedPtr){buffer.address, PITCH, WIDTH, HEIGHT}; }
static int type_of(buffer_t buffer) { return buffer.gpu < 0 ? hipMemoryTypeHost : hipMemoryTypeDevice; }

static end_2d_t end_2d(buffer_t it) {
    return (end_2d_t){.type = type_of(it), .host = it.address, .device = it.address, .pitch = PITCH};
}

static end_3d_t end_3d(buffer_t it) {
    return (end_3d_t){.type = type_of(it), .host = it.address, .device = it.address, .pitch = PITCH, .height = HEIGHT};
}

static void copy_linear(buffer_t to, buffer_t from) {
    char *target = to.address + 2 * MIB, *source = from.address;
    hipMemcpyKind kind = kind_of(to, from), misstated = kind == hipMemcpyHostToDevice ? hipMemcpyDeviceToHost : hipMemcpyHostToDevice;
    COPY(4, hipMemcpy, target, source, 4, kind);
    COPY(LINEAR, hipMemcpy, target, source, LINEAR, misstated);
    COPY(LINEAR, hipMemcpyAsync, target, source, LINEAR, hipMemcpyDefault, stream);
    COPY(LINEAR, hipMemcpyWithStream, target, source, LINEAR, kind, stream);
    // HIP infers the direction from the addresses in these too.
    COPY(LINEAR, hipMemcpyHtoD, target, source, LINEAR);
    COPY(LINEAR, hipMemcpyDtoH, target, source, LINEAR);
    COPY(LINEAR, hipMemcpyDtoD, target, source, LINEAR);
    COPY(LINEAR, hipMemcpyHtoDAsync, target, source, LINEAR, stream);
    COPY(LINEAR, hipMemcpyDtoHAsync, target, source, LINEAR, stream);
    COPY(LINEAR, hipMemcpyDtoDAsync, target, source, LINEAR, stream);
    if (kind == hipMemcpyDeviceToDevice) {
        COPY(LINEAR, hipMemcpyPeer, target, to.gpu, source, from.gpu, LINEAR);
        COPY(LINEAR, hipMemcpyPeerAsync, target, to.gpu, source, from.gpu, LINEAR, stream);
    }
#if HIP_MAJOR >= 7
    size_t failed;
    COPY(3 * LINEAR, hipMemcpyBatchAsync, (void *[]){target, target + MIB}, (void *[]){source, source + MIB},
         (size_t[]){LINEAR, 2 * LINEAR}, 2, NULL, NULL, 0, &failed, stream);
#endif
}

static void copy_rows(buffer_t to, buffer_t from) {
    // HIP crashes between pageable memory and another GPU than the stream's.
    if ((to.is_pageable && from.gpu > 0) || (from.is_pageable && to.gpu > 0)) return;
    to.address += 2 * MIB;
    hipExtent extent = {WIDTH, HEIGHT, DEPTH};
    hipMemcpy3DParms volume = {.srcPtr = pitched(from), .dstPtr = pitched(to), .extent = extent, .kind = hipMemcpyDefault};
    hip_Memcpy2D rows = {end_2d(from), end_2d(to), WIDTH, HEIGHT};
    HIP_MEMCPY3D slices = {end_3d(from), end_3d(to), WIDTH, HEIGHT, DEPTH};
    COPY(ROWS, hipMemcpy2D, to.address, PITCH, from.address, PITCH, WIDTH, HEIGHT, kind_of(to, from));
    COPY(ROWS, hipMemcpy2DAsync, to.address, PITCH, from.address, PITCH, WIDTH, HEIGHT, hipMemcpyDefault, stream);
    COPY(VOLUME, hipMemcpy3D, &volume);
    COPY(VOLUME, hipMemcpy3DAsync, &volume, stream);
    COPY(ROWS, hipMemcpyParam2D, &rows);
    COPY(ROWS, hipMemcpyParam2DAsync, &rows, stream);
    COPY(ROWS, hipDrvMemcpy2DUnaligned, &rows);
    COPY(VOLUME, hipDrvMemcpy3D, &slices);
    COPY(VOLUME, hipDrvMemcpy3DAsync, &slices, stream);
#if HIP_MAJOR >= 7
    size_t failed;
    hipMemcpy3DBatchOp one = {{1, {from.address, WIDTH, HEIGHT}}, {1, {to.address, WIDTH, HEIGHT}}, extent, 1};
    COPY(2 * VOLUME, hipMemcpy3DBatchAsync, 2, (hipMemcpy3DBatchOp[]){one, one}, &failed, 0, stream);
    if (kind_of(to, from) == hipMemcpyDeviceToDevice) {
        hipMemcpy3DPeerParms peers = {{.pointer = pitched(from), .device = from.gpu}, {.pointer = pitched(to), .device = to.gpu}, extent};
        COPY(VOLUME, hipMemcpy3DPeer, &peers);
        COPY(VOLUME, hipMemcpy3DPeerAsync, &peers, stream);
    }
#endif
}

// An array of floats on the current GPU.
static hipArray_t new_array(size_t height, size_t depth) {
    hipArray_t array;
    hipChannelFormatDesc format = {.x = 32, .kind = hipChannelFormatKindFloat};
    CHECK(hipMalloc3DArray(&array, &format, (hipExtent){WIDTH / sizeof(float), height, depth}, 0));
    return array;
}

static void copy_arrays_and_symbols(buffer_t buffer) {
    hipArray_t line = new_array(0, 0), plane = new_array(HEIGHT, 0), block = new_array(HEIGHT, DEPTH);
    hipExtent elements = {WIDTH / sizeof(float), HEIGHT, DEPTH};
    char *address = buffer.address;

    buffer_t from = buffer, to = {.gpu = 0};
    hipMemcpyKind kind = kind_of(to, from);
    COPY(WIDTH, hipMemcpyToSymbol, table_symbol(), address, WIDTH, 0, kind);
    COPY(WIDTH, hipMemcpyToSymbolAsync, table_symbol(), address, WIDTH, 0, kind, stream);
    COPY(WIDTH, hipMemcpyToArray, plane, 0, 0, address, WIDTH, kind);
    COPY(ROWS, hipMemcpy2DToArray, plane, 0, 0, address, PITCH, WIDTH, HEIGHT, kind);
    COPY(ROWS, hipMemcpy2DToArrayAsync, plane, 0, 0, address, PITCH, WIDTH, HEIGHT, hipMemcpyDefault, stream);
    COPY(VOLUME, hipMemcpy3D, &(hipMemcpy3DParms){.srcPtr = pitched(from), .dstArray = block, .extent = elements, .kind = kind});
    if (buffer.gpu < 0) {
        COPY(WIDTH, hipMemcpyHtoA, line, 0, address, WIDTH);
        COPY(WIDTH, hipMemcpyHtoAAsync, line, 0, address, WIDTH, stream);
    } else {
        COPY(WIDTH, hipMemcpyDtoA, line, 0, address, WIDTH);
        COPY(WIDTH, hipMemcpyAtoA, new_array(0, 0), 0, line, 0, WIDTH);
        COPY(ROWS, hipMemcpy2DArrayToArray, new_array(HEIGHT, 0), 0, 0, plane, 0, 0, WIDTH, HEIGHT, kind);
    }

    from = to, to = buffer, kind = kind_of(to, from);
    COPY(WIDTH, hipMemcpyFromSymbol, address, table_symbol(), WIDTH, 0, kind);
    COPY(WIDTH, hipMemcpyFromSymbolAsync, address, table_symbol(), WIDTH, 0, kind, stream);
    COPY(WIDTH, hipMemcpyFromArray, address, plane, 0, 0, WIDTH, kind);
    COPY(ROWS, hipMemcpy2DFromArray, address, PITCH, plane, 0, 0, WIDTH, HEIGHT, kind);
    COPY(ROWS, hipMemcpy2DFromArrayAsync, address, PITCH, plane, 0, 0, WIDTH, HEIGHT, hipMemcpyDefault, stream);
    COPY(VOLUME, hipMemcpy3DAsync,
         &(hipMemcpy3DParms){.srcArray = block, .dstPtr = pitched(to), .extent = elements, .kind = hipMemcpyDefault}, stream);
    if (buffer.gpu < 0) {
        COPY(WIDTH, hipMemcpyAtoH, address, line, 0, WIDTH);
        COPY(WIDTH, hipMemcpyAtoHAsync, address, line, 0, WIDTH, stream);
    } else {
        COPY(WIDTH, hipMemcpyAtoD, address, line, 0, WIDTH);
    }
}

// HIP crashes if a stream fills another GPU's memory, so the second GPU's is filled only on a stream of its own.
static void fill(buffer_t buffer) {
    char *to = buffer.address;
    CHECK(hipSetDevice(buffer.gpu == 1));
    hipStream_t stream = new_stream(hipStreamDefault);
    CHECK(hipSetDevice(0));
    FILL(LINEAR, hipMemsetAsync, to, 7, LINEAR, stream);
    FILL(LINEAR, hipMemsetD8Async, to, 7, LINEAR, stream);
    FILL(LINEAR, hipMemsetD16Async, to, 7, LINEAR / 2, stream);
    FILL(LINEAR, hipMemsetD32Async, to, 7, LINEAR / 4, stream);
    FILL(ROWS, hipMemset2DAsync, to, PITCH, 7, WIDTH, HEIGHT, stream);
    FILL(VOLUME, hipMemset3DAsync, pitched(buffer), 7, (hipExtent){WIDTH, HEIGHT, DEPTH}, stream);
#if HIP_MAJOR >= 7
    FILL(ROWS, hipMemsetD2D8Async, to, PITCH, 7, WIDTH, HEIGHT, stream);
    FILL(ROWS, hipMemsetD2D16Async, to, PITCH, 7, WIDTH, HEIGHT, stream);
    FILL(ROWS, hipMemsetD2D32Async, to, PITCH, 7, WIDTH, HEIGHT, stream);
#endif
    if (buffer.gpu == 1) return;
    FILL(LINEAR, hipMemset, to, 7, LINEAR);
    FILL(LINEAR, hipMemsetD8, to, 7, LINEAR);
    FILL(LINEAR, hipMemsetD16, to, 7, LINEAR / 2);
    FILL(LINEAR, hipMemsetD32, to, 7, LINEAR / 4);
    FILL(ROWS, hipMemset2D, to, PITCH, 7, WIDTH, HEIGHT);
    FILL(VOLUME, hipMemset3D, pitched(buffer), 7, (hipExtent){WIDTH, HEIGHT, DEPTH});
#if HIP_MAJOR >= 7
    FILL(ROWS, hipMemsetD2D8, to, PITCH, 7, WIDTH, HEIGHT);
    FILL(ROWS, hipMemsetD2D16, to, PITCH, 7, WIDTH, HEIGHT);
    FILL(ROWS, hipMemsetD2D32, to, PITCH, 7, WIDTH, HEIGHT);
#endif
}

// Each function, between each two kinds of memory.
static void every_function(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    stream = new_stream(hipStreamDefault);
    buffer_t buffers[] = {on_gpu(0), on_gpu(1), pinned(), pageable(4 * MIB)};
    for (int to = 0; to < 4; to++) {
        for (int from = 0; from < 4; from++) {
            copy_linear(buffers[to], buffers[from]);
            copy_rows(buffers[to], buffers[from]);
        }
        if (buffers[to].gpu < 1) copy_arrays_and_symbols(buffers[to]);
        if (!buffers[to].is_pageable) fill(buffers[to]);
    }
}

// Enough copies for most to go untimed: to the other GPU with the wrong kind, and from the current one.
static void hot_loop(void) {
    stream = new_stream(hipStreamDefault);
    buffer_t host = pinned(), own = on_gpu(0), other = on_gpu(1);
    for (int i = 0; i < 1000; i++) {
        CHECK(hipMemcpyAsync(other.address, host.address, 3000, hipMemcpyDeviceToHost, stream));
        CHECK(hipMemcpyAsync(host.address, own.address, 2000, hipMemcpyDefault, stream));
    }
    CHECK(hipStreamSynchronize(stream));
}

// Copies to the other GPU and waits only for its own stream, which leaves the records pending on a stream that it never
// names.
static void moved_and_idle(void) {
    stream = new_stream(hipStreamDefault);
    buffer_t host = pinned(), other = on_gpu(1);
    for (int i = 0; i < 3; i++) CHECK(hipMemcpy(other.address, host.address, MIB, hipMemcpyHostToDevice));
    for (int i = 0; i < 3; i++) CHECK(hipMemcpyAsync(other.address, host.address, MIB, hipMemcpyHostToDevice, stream));
    CHECK(hipStreamSynchronize(stream));
    print_and_wait("resting");
}

// Copies that wait for kernels, and copies that HIP makes in several pieces.
static void long_copies(void) {
    enum { LARGE = 80 * MIB };
    stream = new_stream(hipStreamDefault);
    buffer_t host = pinned(), device = on_gpu(0), large = pageable(LARGE);
    for (int i = 0; i < 4; i++) {
        CHECK(launch(GEMM, 1001, stream));
        CHECK(hipMemcpyAsync(device.address, host.address, 2 * MIB, hipMemcpyHostToDevice, stream));
    }
    CHECK(hipStreamSynchronize(stream));
    CHECK(hipMalloc((void **)&device.address, LARGE));
    CHECK(hipMemcpy(device.address, large.address, LARGE, hipMemcpyHostToDevice));
    CHECK(hipMemcpy(large.address, device.address, LARGE, hipMemcpyDeviceToHost));
}

// Copies to a variable on the second GPU, whose address HIP can't look up, while an earlier error is still unread.
static void variable_after_failure(void) {
    void *variable;
    buffer_t host = pinned();
    CHECK(hipSetDevice(1));
    CHECK(hipGetSymbolAddress(&variable, table_symbol()));
    for (int round = 0; round < 4; round++) {
        // After this, the address might be something else's.
        if (round == 2) CHECK(hipModuleUnload(load_kernels().module));
        if (round % 2) EXPECT(hipSetDevice(99), hipErrorInvalidDevice);
        CHECK(hipMemcpy(variable, host.address, WIDTH, hipMemcpyDefault));
        printf("%d", hipExtGetLastError());
        printf(" %d\n", hipGetLastError());
    }
}

// Replays a graph that copies in each direction, and then changes the graph's sizes.
static void graph(void) {
    stream = new_stream(hipStreamDefault);
    buffer_t host = pinned(), device = on_gpu(0), plain = pageable(MIB);
    hipGraphExec_t exec = NULL;
    for (size_t scale = 1; scale <= 2; scale++) {
        hipGraph_t graph;
        CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
        CHECK(hipMemcpyAsync(device.address, host.address, scale * 300000, hipMemcpyHostToDevice, stream));
        CHECK(hipMemcpyAsync(device.address, host.address, scale * 100, hipMemcpyDefault, stream));
        CHECK(hipMemcpyAsync(device.address, plain.address, scale * 7000, hipMemcpyHostToDevice, stream));
        CHECK(launch(GEMM, 1001, stream));
        CHECK(hipMemcpyAsync(device.address + 2 * MIB, device.address, scale * 5001, hipMemcpyDeviceToDevice, stream));
        CHECK(hipMemcpy2DAsync(device.address + 2 * MIB, PITCH, device.address, PITCH, 64, scale * 10, hipMemcpyDeviceToDevice, stream));
        CHECK(hipMemcpyAsync(host.address, device.address, scale * 200000, hipMemcpyDeviceToHost, stream));
        CHECK(hipMemcpyAsync(host.address, device.address, scale * 8, hipMemcpyDeviceToHost, stream));
        CHECK(hipStreamEndCapture(stream, &graph));
        if (exec) CHECK(hipGraphExecUpdate(exec, graph, &(hipGraphNode_t){NULL}, &(int){0}));
        else CHECK(hipGraphInstantiate(&exec, graph, NULL, NULL, 0));
        for (int i = 0; i < atoi(scenario_arguments[0]); i++) CHECK(hipGraphLaunch(exec, stream));
        CHECK(hipStreamSynchronize(stream));
    }
}

static void replay_twice(hipGraphExec_t exec) {
    for (int i = 0; i < 2; i++) CHECK(hipGraphLaunch(exec, stream));
    CHECK(hipStreamSynchronize(stream));
}

static hipGraphExec_t instantiate(hipGraph_t graph) {
    hipGraphExec_t exec;
    CHECK(hipGraphInstantiate(&exec, graph, NULL, NULL, 0));
    return exec;
}

// Builds a graph with a node of each form, and replays it after each kind of change. Each size is a power of ten.
static void graph_nodes(void) {
    stream = new_stream(hipStreamDefault);
    buffer_t host = pinned(), device = on_gpu(0);
    hipGraph_t graph, clone, parent;
    hipGraphNode_t up, down, symbol, array, child;
    CHECK(hipGraphCreate(&graph, 0));
    CHECK(hipGraphAddMemcpyNode1D(&up, graph, NULL, 0, device.address, host.address, 10, hipMemcpyHostToDevice));
    CHECK(hipGraphAddMemcpyNodeFromSymbol(&symbol, graph, &up, 1, device.address, table_symbol(), 100, 0, hipMemcpyDeviceToDevice));
    hipMemcpy3DParms rows = {.srcArray = new_array(HEIGHT, DEPTH), .dstPtr = pitched(host), .extent = {25, 10, 1}, .kind = hipMemcpyDeviceToHost};
    CHECK(hipGraphAddMemcpyNode(&array, graph, &symbol, 1, &rows));
    CHECK(hipGraphAddMemcpyNode1D(&down, graph, &array, 1, host.address, device.address, 10000, hipMemcpyDefault));
    hipGraphExec_t exec = instantiate(graph);
    replay_twice(exec);

    CHECK(hipGraphExecMemcpyNodeSetParams1D(exec, up, device.address, host.address, 1000, hipMemcpyHostToDevice));
    CHECK(hipGraphNodeSetEnabled(exec, down, false));
    replay_twice(exec);

    // Neither the clone nor the executable graph sees this change.
    CHECK(hipGraphClone(&clone, graph));
    CHECK(hipGraphMemcpyNodeSetParams1D(up, device.address, host.address, 100000, hipMemcpyHostToDevice));
    CHECK(hipGraphCreate(&parent, 0));
    CHECK(hipGraphAddChildGraphNode(&child, parent, NULL, 0, clone));
    replay_twice(instantiate(parent));
    replay_twice(instantiate(graph));

    // The function that adds any type of node.
    hipGraphNodeParams copy = {hipGraphNodeTypeMemcpy, .copy = {.srcPtr = pitched(host), .dstPtr = pitched(device), .extent = {1000, 10, 1}, .kind = hipMemcpyHostToDevice}};
    CHECK(hipGraphCreate(&parent, 0));
    CHECK(hipGraphAddNode(&up, parent, NULL, 0, &copy));
    CHECK(hipGraphAddNode(&child, parent, &up, 1, &(hipGraphNodeParams){hipGraphNodeTypeGraph, .child = clone}));
    replay_twice(instantiate(parent));
}

// Copies whose records HIP labels wrongly, or gives no size: after one of pageable memory, and on branches.
// Each replay makes each copy once, and no two have the same size.
static void graph_labels(void) {
    enum { BRANCHES = 3 };
    stream = new_stream(hipStreamNonBlocking);
    buffer_t host = pinned(), device = on_gpu(0), plain = pageable(4 * MIB);
    hipGraph_t graph;
    hipEvent_t link;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    CHECK(hipMemcpyAsync(device.address, plain.address, 4000001, hipMemcpyHostToDevice, stream));
    CHECK(hipMemcpyAsync(device.address + 2 * MIB, device.address, 1000002, hipMemcpyDeviceToDevice, stream));
    CHECK(hipMemcpyAsync(device.address, host.address, 300003, hipMemcpyHostToDevice, stream));
    CHECK(hipStreamEndCapture(stream, &graph));
    replay_twice(instantiate(graph));

    CHECK(hipEventCreate(&link));
    hipStream_t branches[BRANCHES];
    for (int i = 0; i < BRANCHES; i++) branches[i] = new_stream(hipStreamNonBlocking);
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    CHECK(launch(GEMM, 1001, stream));
    CHECK(hipEventRecord(link, stream));
    for (int i = 0; i < BRANCHES; i++) {
        CHECK(hipStreamWaitEvent(branches[i], link, 0));
        CHECK(hipMemcpyAsync(host.address + i * MIB, device.address, 200000 * (i + 1), hipMemcpyDeviceToHost, branches[i]));
    }
    CHECK(hipMemcpy2DAsync(host.address + 3 * MIB, PITCH, device.address, PITCH, WIDTH, 100, hipMemcpyDeviceToHost, stream));
    for (int i = 0; i < BRANCHES; i++) {
        CHECK(hipEventRecord(link, branches[i]));
        CHECK(hipStreamWaitEvent(stream, link, 0));
    }
    CHECK(hipStreamEndCapture(stream, &graph));
    hipGraphExec_t exec = instantiate(graph);
    // HIP 6.4 can crash if this stream shares a queue with two of the graph's own.
    CHECK(hipStreamCreateWithPriority(&stream, hipStreamNonBlocking, -1));
    replay_twice(exec);
    finish_both();
}

// Replays a graph whose only nodes, a kernel and a copy, are disabled.
static void graph_disabled(void) {
    stream = new_stream(hipStreamDefault);
    buffer_t host = pinned(), device = on_gpu(0);
    hipGraph_t graph;
    hipGraphNode_t nodes[2];
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    CHECK(launch(GEMM, 1001, stream));
    CHECK(hipMemcpyAsync(device.address, host.address, LINEAR, hipMemcpyHostToDevice, stream));
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphGetNodes(graph, nodes, &(size_t){2}));
    hipGraphExec_t exec = instantiate(graph);
    for (int i = 0; i < 2; i++) CHECK(hipGraphNodeSetEnabled(exec, nodes[i], false));
    replay_twice(exec);
}

// Copies between the first GPU's memory and the second's virtual memory, on a stream of each GPU.
static void virtual_memory(void) {
    buffer_t device = on_gpu(0);
    hipMemAllocationProp properties = {.type = 1, .location = {1, 1}};
    hipMemGenericAllocationHandle_t handle;
    void *mapped;
    CHECK(hipSetDevice(1));
    CHECK(hipMemAddressReserve(&mapped, 2 * MIB, 0, NULL, 0));
    CHECK(hipMemCreate(&handle, 2 * MIB, &properties, 0));
    CHECK(hipMemMap(mapped, 2 * MIB, 0, handle, 0));
    for (int gpu = 0; gpu < 2; gpu++)
        CHECK(hipMemSetAccess(mapped, 2 * MIB, &(hipMemAccessDesc){{1, gpu}, hipMemAccessFlagsProtReadWrite}, 1));
    for (int gpu = 0; gpu < 2; gpu++) {
        CHECK(hipSetDevice(gpu));
        stream = new_stream(hipStreamDefault);
        CHECK(hipMemcpyAsync(mapped, device.address, 1000 << 2 * gpu, hipMemcpyDefault, stream));
        CHECK(hipMemcpyAsync(device.address, mapped, 2000 << 2 * gpu, hipMemcpyDefault, stream));
        finish_both();
    }
    CHECK(hipMemUnmap(mapped, 2 * MIB));
    CHECK(hipMemRelease(handle));
}

SCENARIO_MAIN(SCENARIO(every_function), SCENARIO(hot_loop), SCENARIO(moved_and_idle), SCENARIO(long_copies),
              SCENARIO(variable_after_failure), SCENARIO(graph), SCENARIO(graph_nodes), SCENARIO(graph_disabled),
              SCENARIO(graph_labels), SCENARIO(virtual_memory))
