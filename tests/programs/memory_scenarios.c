// Allocates and frees on two GPUs. At each check it flushes, prints `STAGE: [HOST, MANAGED, GPU0, GPU1]` with the bytes that
// it holds, and waits for a line.
#include <rocm_otel.h>

#include "memory_api.h"
#include "scenarios.h"

enum { MIB = 1 << 20, CHUNK = 2 * MIB };
enum { GPU0, GPU1, HOST, MANAGED, KINDS };

static long held[KINDS];

static void check(const char *stage) {
    char line[200];
    CHECK(rocm_otel_flush(60000));
    snprintf(line, sizeof line, "%s: [%ld, %ld, %ld, %ld]", stage, held[HOST], held[MANAGED], held[GPU0], held[GPU1]);
    print_and_wait(line);
}

// Allocates with each function while `gpu` is current, and frees while the other is.
static void use_every_function(int gpu) {
    void *device[5], *host[4], *pooled[2];
    hipArray_t arrays[4];
    hipPitchedPtr volume;
    size_t pitches[2];
    hipChannelFormatDesc format = {.x = 32, .y = 32, .kind = hipChannelFormatKindFloat};
    CHECK(hipSetDevice(gpu));
    hipStream_t stream = new_stream(hipStreamDefault);
    CHECK(hipMalloc(&device[0], 1000));
    CHECK(hipExtMallocWithFlags(&device[1], 2000, 0));
    CHECK(hipMallocPitch(&device[2], &pitches[0], 100, 3));
    CHECK(hipMemAllocPitch(&device[3], &pitches[1], 100, 5, 4));
    CHECK(hipMalloc3D(&volume, (hipExtent){100, 7, 2}));
    held[gpu] += 3000 + 3 * pitches[0] + 5 * pitches[1] + 14 * volume.pitch;
    CHECK(hipMallocManaged(&device[4], 5000, 1));
    held[MANAGED] += 5000;
    CHECK(hipHostMalloc(&host[0], 100, 0));
    CHECK(hipHostAlloc(&host[1], 200, 0));
    CHECK(hipMallocHost(&host[2], 400));
    CHECK(hipMemAllocHost(&host[3], 800));
    held[HOST] += 1500;
    check("plain");
    CHECK(hipMallocArray(&arrays[0], &format, 64, 3, 0));
    CHECK(hipMalloc3DArray(&arrays[1], &format, (hipExtent){64, 5, 2}, 0));
    CHECK(hipArrayCreate(&arrays[2], &(HIP_ARRAY_DESCRIPTOR){64, 7, HIP_AD_FORMAT_FLOAT, 2}));
    CHECK(hipArray3DCreate(&arrays[3], &(HIP_ARRAY3D_DESCRIPTOR){64, 11, 2, HIP_AD_FORMAT_FLOAT, 2}));
    held[gpu] += 64 * 8 * (3 + 10 + 7 + 22);
    check("arrays");

    // The stream's GPU has the first, and the pool's has the second.
    hipMemPool_t pool;
    CHECK(hipSetDevice(!gpu));
    CHECK(hipDeviceGetDefaultMemPool(&pool, !gpu));
    CHECK(hipMallocAsync(&pooled[0], 30000, stream));
    CHECK(hipMallocFromPoolAsync(&pooled[1], 50000, pool, stream));
    held[gpu] += 30000, held[!gpu] += 50000;
    check("pools");

    for (int i = 0; i < 5; i++) CHECK(hipFree(device[i]));
    CHECK(hipFree(volume.ptr));
    for (int i = 0; i < 4; i++) CHECK((i % 2 ? hipHostFree : hipFreeHost)(host[i]));
    for (int i = 0; i < 4; i++) CHECK((i < 2 ? hipFreeArray : hipArrayDestroy)(arrays[i]));
    for (int i = 0; i < 2; i++) CHECK(hipFreeAsync(pooled[i], stream));
    CHECK(hipStreamSynchronize(stream));
    memset(held, 0, sizeof held);
    check("freed");
}

// A graph's allocation lives from its replay on, and a capture allocates and frees nothing.
static void use_graphs(void) {
    hipGraph_t graph;
    hipGraphExec_t exec;
    void *kept, *passing;
    CHECK(hipSetDevice(0));
    hipStream_t stream = new_stream(hipStreamDefault);
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    CHECK(hipMallocAsync(&kept, CHUNK, stream));
    CHECK(hipMallocAsync(&passing, 2 * CHUNK, stream));
    CHECK(hipFreeAsync(passing, stream));
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphInstantiate(&exec, graph, NULL, NULL, 0));
    check("captured");
    CHECK(hipGraphLaunch(exec, stream));
    CHECK(hipStreamSynchronize(stream));
    held[GPU0] += CHUNK;
    check("replayed");
    CHECK(hipFreeAsync(kept, stream));
    CHECK(hipStreamSynchronize(stream));
    held[GPU0] -= CHUNK;
    check("freed after the replay");
}

static void every_function(void) {
    use_every_function(0);
    use_every_function(1);
    use_graphs();
    puts("end");
}

static long vram_used(int gpu) {
    char path[100];
    long bytes;
    snprintf(path, sizeof path, "/sys/class/drm/renderD%d/device/mem_info_vram_used", 128 + gpu);
    FILE *file = fopen(path, "r");
    EXPECT(fscanf(file, "%ld", &bytes), 1);
    fclose(file);
    return bytes;
}

// Makes a call, and takes what the devices say that it has changed as the truth.
#define MEASURED(call)                                                                \
    do {                                                                              \
        long before[] = {vram_used(0), vram_used(1)};                                 \
        CHECK(call);                                                                  \
        for (int i = 0; i < 2; i++) held[i] += (vram_used(i) - before[i]) / CHUNK * CHUNK; \
        check(#call);                                                                 \
    } while (0)

static void virtual_memory(void) {
    char *base;
    CHECK(hipMemAddressReserve((void **)&base, 3 * CHUNK, 0, NULL, 0));
    for (int gpu = 0; gpu < 2; gpu++) {
        // HIP makes its queue, which takes memory, at its first need.
        CHECK(hipSetDevice(gpu));
        CHECK(hipStreamSynchronize(NULL));
    }
    CHECK(hipSetDevice(0));
    for (int gpu = 0; gpu < 2; gpu++) {
        hipMemAllocationProp where = {.type = hipMemAllocationTypePinned, .location = {hipMemLocationTypeDevice, gpu}};
        hipMemGenericAllocationHandle_t early, late, unmapped;
        MEASURED(hipMemCreate(&early, CHUNK, &where, 0));
        MEASURED(hipMemCreate(&late, 2 * CHUNK, &where, 0));
        MEASURED(hipMemCreate(&unmapped, CHUNK, &where, 0));
        EXPECT(held[GPU0] + held[GPU1], 4 * CHUNK);
        CHECK(hipMemMap(base, CHUNK, 0, early, 0));
        CHECK(hipMemMap(base + CHUNK, 2 * CHUNK, 0, late, 0));
        MEASURED(hipMemRelease(early));
        MEASURED(hipMemRelease(unmapped));
        MEASURED(hipMemUnmap(base + CHUNK, 2 * CHUNK));
        MEASURED(hipMemUnmap(base, CHUNK));
        MEASURED(hipMemRelease(late));
        EXPECT(held[GPU0] + held[GPU1], 0);
    }
    puts("end");
}

static void reset(void) {
    void *pointer;
    for (int gpu = 0; gpu < 2; gpu++) {
        CHECK(hipSetDevice(gpu));
        MEASURED(hipMalloc(&pointer, 64 * MIB));
    }
    CHECK(hipDeviceReset());
    held[GPU1] = 0;
    check("reset");
    puts("end");
}

SCENARIO_MAIN(SCENARIO(every_function), SCENARIO(virtual_memory), SCENARIO(reset))
