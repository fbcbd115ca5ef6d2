// The lines of a differential test's script that copy, fill and allocate.
#pragma once
#include "differential_state.h"

// Up to `bytes`, as rows and slices with gaps between the rows.
typedef struct {
    size_t pitch;
    hipExtent extent;
} shape_t;

static shape_t shape_of(size_t bytes, size_t depth) {
    size_t width = bytes < 64 ? bytes : bytes / 32;
    return (shape_t){2 * width, {width, bytes < 64 ? 1 : 16 / depth, depth}};
}

static hipPitchedPtr pitched(void *address, shape_t shape) {
    return (hipPitchedPtr){address, shape.pitch, shape.extent.width, shape.extent.height};
}

static size_t bytes_of(const op_t *op) { return number(op, "bytes") < HALF ? number(op, "bytes") : HALF; }

static void copy(op_t *op) {
    static const hipMemcpyKind kinds[2][2] = {{hipMemcpyHostToHost, hipMemcpyHostToDevice},
                                              {hipMemcpyDeviceToHost, hipMemcpyDeviceToDevice}};
    hipStream_t stream = stream_of(op);
    place_t source = place_of(op, "from"), target = place_of(op, "to");
    hipMemcpyKind kind = number(op, "inferred") ? hipMemcpyDefault : kinds[source.on_device][target.on_device];
    // HIP infers the direction from the addresses, except that it accepts managed memory on either side.
    if (number(op, "misstated") && !is(op, "from", "managed") && !is(op, "to", "managed"))
        kind = kinds[!source.on_device][!target.on_device];
    char *from = source.address, *to = target.address + HALF;
    size_t bytes = bytes_of(op), symbol_bytes = bytes < 1024 ? bytes : 1024;
    AS_NODE(hipGraphAddMemcpyNode1D, to, from, bytes, kind);

    shape_t rows = shape_of(bytes, 1), slices = shape_of(bytes, 2);
    hipMemcpy3DParms volume = {
        .srcPtr = pitched(from, slices), .dstPtr = pitched(to, slices), .extent = slices.extent, .kind = kind};
    HOW(hipMemcpy, to, from, bytes, kind);
    HOW(hipMemcpy_spt, to, from, bytes, kind);
    HOW(hipMemcpyAsync, to, from, bytes, kind, stream);
    HOW(hipMemcpyAsync_spt, to, from, bytes, kind, stream);
    HOW(hipMemcpyWithStream, to, from, bytes, kind, stream);
    HOW(hipMemcpyHtoD, to, from, bytes);
    HOW(hipMemcpyDtoH, to, from, bytes);
    HOW(hipMemcpyDtoD, to, from, bytes);
    HOW(hipMemcpyHtoDAsync, to, from, bytes, stream);
    HOW(hipMemcpyDtoHAsync, to, from, bytes, stream);
    HOW(hipMemcpyDtoDAsync, to, from, bytes, stream);
    HOW(hipMemcpy2D, to, rows.pitch, from, rows.pitch, rows.extent.width, rows.extent.height, kind);
    HOW(hipMemcpy2DAsync, to, rows.pitch, from, rows.pitch, rows.extent.width, rows.extent.height, kind, stream);
    HOW(hipMemcpy3D, &volume);
    HOW(hipMemcpy3DAsync, &volume, stream);
    HOW(hipMemcpyPeer, to, target.gpu, from, source.gpu, bytes);
    HOW(hipMemcpyPeerAsync, to, target.gpu, from, source.gpu, bytes, stream);
    HOW(hipMemcpyToSymbol, table_symbol(), from, symbol_bytes, 0, kind);
    HOW(hipMemcpyToSymbolAsync, table_symbol(), from, symbol_bytes, 0, kind, stream);
    HOW(hipMemcpyFromSymbol, to, table_symbol(), symbol_bytes, 0, kind);
    HOW(hipMemcpyFromSymbolAsync, to, table_symbol(), symbol_bytes, 0, kind, stream);
#if HIP_MAJOR >= 7
    size_t half = bytes / 2, failed;
    HOW(hipMemcpyBatchAsync, (void *[]){to, to + half}, (void *[]){from, from + half}, (size_t[]){half, bytes - half}, 2,
        NULL, NULL, 0, &failed, stream);
#endif
    NO_OTHER_WAY;
}

static void count_copy(bool from_device, bool to_device, size_t bytes) { copied_bytes[2 * from_device + to_device] += bytes; }

static void op_copy(op_t *op) {
    long failures = op->nonzero;
    copy(op);
    if (op->nonzero > failures) return;
    const char *how = text(op, "how");
    size_t bytes = bytes_of(op);
    if (strstr(how, "Symbol") && bytes > 1024) bytes = 1024;
    if (strstr(how, "2D") || strstr(how, "3D")) {
        hipExtent extent = shape_of(bytes, strstr(how, "3D") ? 2 : 1).extent;
        bytes = extent.width * extent.height * extent.depth;
    }
    // HIP makes these two at once, although the stream is being captured.
    bool is_never_captured = strstr(how, "Peer") || strstr(how, "Batch");
    bool from_device = place_of(op, "from").on_device, to_device = place_of(op, "to").on_device;
    if (scope.builder || (scope.forks && !is_never_captured)) bytes_in_graph[2 * from_device + to_device] += bytes, copies_in_graph++;
    else count_copy(from_device, to_device, bytes);
}

static void op_fill(op_t *op) {
    hipStream_t stream = stream_of(op);
    char *to = place_of(op, "to").address + HALF;
    size_t bytes = bytes_of(op);
    AS_NODE(hipGraphAddMemsetNode, &(hipMemsetParams){.dst = to, .elementSize = 1, .height = 1, .value = 7, .width = bytes});

    shape_t rows = shape_of(bytes, 1), slices = shape_of(bytes, 2);
    HOW(hipMemset, to, 7, bytes);
    HOW(hipMemsetAsync, to, 7, bytes, stream);
    HOW(hipMemsetAsync_spt, to, 7, bytes, stream);
    HOW(hipMemsetD8, to, 7, bytes);
    HOW(hipMemsetD8Async, to, 7, bytes, stream);
    HOW(hipMemsetD16, to, 7, bytes / 2);
    HOW(hipMemsetD16Async, to, 7, bytes / 2, stream);
    HOW(hipMemsetD32, to, 7, bytes / 4);
    HOW(hipMemsetD32Async, to, 7, bytes / 4, stream);
    HOW(hipMemset2D, to, rows.pitch, 7, rows.extent.width, rows.extent.height);
    HOW(hipMemset2DAsync, to, rows.pitch, 7, rows.extent.width, rows.extent.height, stream);
    HOW(hipMemset3D, pitched(to, slices), 7, slices.extent);
    HOW(hipMemset3DAsync, pitched(to, slices), 7, slices.extent, stream);
    HOW(hipStreamWriteValue32, stream, to, 7, 0);
    NO_OTHER_WAY;
}

// Copies to a new array and back.
static void op_array(op_t *op) {
    hipExtent extent = {64, 32, 8};
    hipPitchedPtr host = {place_of(op, "from").address, extent.width * sizeof(float), extent.width, extent.height};
    hipArray_t array;
    if (note(op, hipMalloc3DArray(&array, &(hipChannelFormatDesc){.x = 32, .kind = 2}, extent, 0))) return;
    hipMemcpy3DParms copies[] = {{.srcPtr = host, .dstArray = array, .extent = extent, .kind = hipMemcpyHostToDevice},
                                 {.srcArray = array, .dstPtr = host, .extent = extent, .kind = hipMemcpyDeviceToHost}};
    for (int back = 0; back < 2; back++)
        if (!note(op, hipMemcpy3D(&copies[back]))) count_copy(back, !back, host.pitch * extent.height * extent.depth);
    note(op, hipFreeArray(array));
}

// Sends data to the device and back, and notes whether it has changed. Only large copies move data on the virtual
// GPU, and on HIP 7.2 only with a stream for each direction.
static void op_round_trip(op_t *op) {
    enum { BYTES = 1 << 20 };
    char *host, *device;
    CHECK(hipHostMalloc((void **)&host, 2 * BYTES, 0));
    CHECK(hipMalloc((void **)&device, BYTES));
    memset(host, 1 + op->results % 255, BYTES);
    for (int back = 0; back < 2; back++) {
        hipStream_t stream;
        CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
        if (!note(op, hipMemcpyAsync(back ? host + BYTES : device, back ? device : host, BYTES, hipMemcpyDefault, stream)))
            count_copy(back, !back, BYTES);
        note(op, hipStreamSynchronize(stream));
        note(op, hipStreamDestroy(stream));
    }
    note(op, memcmp(host, host + BYTES, BYTES) != 0);
    note(op, hipFree(device));
    note(op, hipHostFree(host));
}

static void with_pool_memory(op_t *op, scope_t inner) {
    hipMemPoolProps properties = {.allocType = hipMemAllocationTypePinned, .location = {hipMemLocationTypeDevice, gpu}};
    hipMemPool_t pool;
    void **memory = (void **)&inner.memory;
    bool own = is(op, "how", "hipMallocFromPoolAsync");
    CHECK(own ? hipMemPoolCreate(&pool, &properties) : hipDeviceGetDefaultMemPool(&pool, gpu));
    if (!note(op, own ? hipMallocFromPoolAsync(memory, 2 * HALF, pool, inner.stream) : hipMallocAsync(memory, 2 * HALF, inner.stream))) {
        run_body_in(op, inner);
        if (number(op, "keep")) held_bytes[HELD_GPU + gpu] += 2 * HALF;
        else note(op, hipFreeAsync(*memory, inner.stream));
    }
    if (own) note(op, hipStreamSynchronize(inner.stream));
    if (number(op, "early")) note(op, hipMemPoolTrimTo(pool, 0));
    if (own) note(op, hipMemPoolDestroy(pool));
}

static void with_virtual_memory(op_t *op, scope_t inner) {
    hipMemAllocationProp where = {.type = hipMemAllocationTypePinned, .location = {hipMemLocationTypeDevice, gpu}};
    hipMemAccessDesc rights = {{hipMemLocationTypeDevice, gpu}, hipMemAccessFlagsProtReadWrite};
    hipMemGenericAllocationHandle_t handles[2];
    bool early = number(op, "early");
    CHECK(hipMemAddressReserve((void **)&inner.memory, 2 * HALF, 0, NULL, 0));
    for (int i = 0; i < 2; i++) {
        CHECK(hipMemCreate(&handles[i], HALF, &where, 0));
        CHECK(hipMemMap(inner.memory + i * HALF, HALF, 0, handles[i], 0));
        CHECK(hipMemSetAccess(inner.memory + i * HALF, HALF, &rights, 1));
        if (early) note(op, hipMemRelease(handles[i]));
    }
    run_body_in(op, inner);
    note(op, hipStreamSynchronize(inner.stream));
    for (int i = 0; i < 2; i++) {
        note(op, hipMemUnmap(inner.memory + i * HALF, HALF));
        if (!early) note(op, hipMemRelease(handles[i]));
    }
    note(op, hipMemAddressFree(inner.memory, 2 * HALF));
}

static void allocate(op_t *op, void **memory) {
    size_t pitch;
    HOW(hipMalloc, memory, 2 * HALF);
    HOW(hipMallocPitch, memory, &pitch, HALF / 512, 1024);
    HOW(hipMallocManaged, memory, 2 * HALF, 1);
    HOW(hipExtMallocWithFlags, memory, 2 * HALF, 1);
    NO_OTHER_WAY;
}

// Runs its body on one stream, with new memory in place of the device's buffer.
static void op_memory(op_t *op) {
    scope_t inner = scope_on(stream_of(op));
    if (strstr(text(op, "how"), "Async")) return with_pool_memory(op, inner);
    if (is(op, "how", "hipMemCreate")) return with_virtual_memory(op, inner);
    inner.memory = NULL;
    allocate(op, (void **)&inner.memory);
    run_body_in(op, inner);
    note(op, hipStreamSynchronize(inner.stream));
    if (number(op, "keep")) held_bytes[is(op, "how", "hipMallocManaged") ? HELD_MANAGED : HELD_GPU + gpu] += 2 * HALF;
    else note(op, hipFree(inner.memory));
}
