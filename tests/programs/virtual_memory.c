// Uses virtual memory and pools, for the tests of the virtual GPU.
#include "virtual_memory.h"
#include "scenarios.h"

enum { CHUNK = 4 << 20, CHUNKS = 2, BYTES = CHUNKS * CHUNK };

static long vram_used(void) {
    long bytes;
    FILE *file = fopen("/sys/class/drm/renderD128/device/mem_info_vram_used", "r");
    EXPECT(fscanf(file, "%ld", &bytes), 1);
    fclose(file);
    return bytes;
}

static hipMemGenericAllocationHandle_t create(void) {
    hipMemAllocationProp where = {.type = hipMemAllocationTypePinned, .location = {hipMemLocationTypeDevice, 0}};
    hipMemGenericAllocationHandle_t handle;
    CHECK(hipMemCreate(&handle, CHUNK, &where, 0));
    return handle;
}

static void map(char *address, hipMemGenericAllocationHandle_t handle) {
    hipMemAccessDesc rights = {{hipMemLocationTypeDevice, 0}, hipMemAccessFlagsProtReadWrite};
    CHECK(hipMemMap(address, CHUNK, 0, handle, 0));
    CHECK(hipMemSetAccess(address, CHUNK, &rights, 1));
}

// HIP 7.2 copies back with a shader on a stream that has copied in, so each copy has a stream of its own.
static void copy(void *to, const void *from, size_t bytes, hipMemcpyKind kind) {
    hipStream_t stream = new_stream(hipStreamDefault);
    CHECK(hipMemcpyAsync(to, from, bytes, kind, stream));
    CHECK(hipStreamSynchronize(stream));
}

static char *pinned_pattern(void) {
    char *pattern;
    CHECK(hipHostMalloc((void **)&pattern, BYTES, 0));
    for (int i = 0; i < BYTES; i++) pattern[i] = i % 251;
    return pattern;
}

// Writes across two chunks with one copy, has them change places, and reads across them.
static void remapped(void) {
    char *base, *sent = pinned_pattern(), *received = memset(pinned_pattern(), 0, BYTES);
    hipMemGenericAllocationHandle_t handles[CHUNKS] = {create(), create()};
    CHECK(hipMemAddressReserve((void **)&base, BYTES, 0, NULL, 0));
    for (int i = 0; i < CHUNKS; i++) map(base + i * CHUNK, handles[i]);
    copy(base, sent, BYTES, hipMemcpyHostToDevice);
    for (int i = 0; i < CHUNKS; i++) CHECK(hipMemUnmap(base + i * CHUNK, CHUNK));
    for (int i = 0; i < CHUNKS; i++) map(base + i * CHUNK, handles[1 - i]);
    copy(received, base, BYTES, hipMemcpyDeviceToHost);
    EXPECT(memcmp(received, sent + CHUNK, CHUNK), 0);
    EXPECT(memcmp(received + CHUNK, sent, CHUNK), 0);
    // ROCr 6.4 can crash as it shuts down with memory still mapped.
    for (int i = 0; i < CHUNKS; i++) CHECK(hipMemUnmap(base + i * CHUNK, CHUNK));
}

// Prints how many chunks the device holds after each step.
static void released_while_mapped(void) {
    char *base;
    CHECK(hipMemAddressReserve((void **)&base, BYTES, 0, NULL, 0));
    // HIP allocates for itself as it first uses the device.
    map(base, create());
    CHECK(hipMemUnmap(base, CHUNK));
    long before = vram_used();
    for (int i = 0; i < CHUNKS; i++) {
        hipMemGenericAllocationHandle_t handle = create();
        map(base + i * CHUNK, handle);
        CHECK(hipMemRelease(handle));
        printf("%ld ", (vram_used() - before) / CHUNK);
    }
    for (int i = 0; i < CHUNKS; i++) {
        CHECK(hipMemUnmap(base + i * CHUNK, CHUNK));
        printf("%ld ", (vram_used() - before) / CHUNK);
    }
    CHECK(hipMemAddressFree(base, BYTES));
}

// HIP 7.2 builds its pools from virtual memory.
static void pooled(void) {
    char *device, *sent = pinned_pattern(), *received = pinned_pattern();
    hipMemPool_t pool;
    CHECK(hipDeviceGetDefaultMemPool(&pool, 0));
    for (int round = 0; round < 2; round++) {
        CHECK(hipMallocAsync((void **)&device, BYTES, NULL));
        CHECK(hipDeviceSynchronize());
        copy(device, sent, BYTES, hipMemcpyHostToDevice);
        copy(memset(received, 0, BYTES), device, BYTES, hipMemcpyDeviceToHost);
        EXPECT(memcmp(received, sent, BYTES), 0);
        CHECK(hipFreeAsync(device, NULL));
        CHECK(hipDeviceSynchronize());
        CHECK(hipMemPoolTrimTo(pool, 0));
    }
}

// Packs every other row of a pattern into the device's memory, and reads that back.
static void rows(void) {
    enum { WIDTH = 4096, HEIGHT = 256 };
    char *device, *sent = pinned_pattern(), *received = pinned_pattern();
    CHECK(hipMalloc((void **)&device, BYTES));
    CHECK(hipMemcpy2D(device, WIDTH, sent + 64, 2 * WIDTH, WIDTH, HEIGHT, hipMemcpyHostToDevice));
    copy(received, device, WIDTH * HEIGHT, hipMemcpyDeviceToHost);
    for (int y = 0; y < HEIGHT; y++) EXPECT(memcmp(received + y * WIDTH, sent + 64 + 2 * y * WIDTH, WIDTH), 0);
}

SCENARIO_MAIN(SCENARIO(rows), SCENARIO(remapped), SCENARIO(released_while_mapped), SCENARIO(pooled))
