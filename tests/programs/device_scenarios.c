// Uses the device in one way, chosen by the first argument, for the tests of the virtual GPU.
// Its kernels have 1,001 blocks or more, which tells them from HIP's own.
#include <string.h>
#include <unistd.h>

#include "hip.h"

REGISTER_KERNELS_AT_START

static void every_launch(void) {
    kernels_t kernels = load_kernels();
    for (int i = 0; i < KERNEL_COUNT; i++) CHECK(launch(i, 1001 + i, NULL));
    for (int i = 0; i < KERNEL_COUNT; i++) CHECK(launch_from_module(&kernels, i, 2001 + i, NULL));
    CHECK(hipExtLaunchKernel(kernel_stub(GEMM), (dim3){3001, 1, 1}, (dim3){BLOCK_SIZE, 1, 1},
                             kernel_arguments(), 0, NULL, NULL, NULL, 0));
    CHECK(hipExtModuleLaunchKernel(kernels.functions[GEMM], 3002 * BLOCK_SIZE, 1, 1, BLOCK_SIZE, 1, 1, 0, NULL,
                                   kernel_arguments(), NULL, NULL, NULL, 0));
    CHECK(hipDeviceSynchronize());
}

static void every_gpu(void) {
    int count;
    CHECK(hipGetDeviceCount(&count));
    for (int gpu = 0; gpu < count; gpu++) {
        CHECK(hipSetDevice(gpu));
        CHECK(launch(GEMM, 1001 + gpu, NULL));
        CHECK(hipDeviceSynchronize());
    }
}

static void graph(void) {
    hipStream_t stream;
    hipGraph_t graph;
    hipGraphExec_t exec;
    CHECK(hipStreamCreate(&stream));
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    CHECK(launch(GEMM, 1001, stream));
    CHECK(launch(SOFTMAX, 1002, stream));
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphInstantiateWithFlags(&exec, graph, 0));
    for (int i = 0; i < 3; i++) CHECK(hipGraphLaunch(exec, stream));
    CHECK(hipStreamSynchronize(stream));
}

// Prints the milliseconds that HIP's events measure around one kernel.
static void timed(void) {
    hipEvent_t start, stop;
    float milliseconds;
    CHECK(hipEventCreate(&start));
    CHECK(hipEventCreate(&stop));
    CHECK(hipExtLaunchKernel(kernel_stub(GEMM), (dim3){1001, 1, 1}, (dim3){BLOCK_SIZE, 1, 1},
                             kernel_arguments(), 0, NULL, start, stop, 0));
    CHECK(hipEventSynchronize(stop));
    CHECK(hipEventElapsedTime(&milliseconds, start, stop));
    printf("%f\n", milliseconds);
}

// HIP 7.2 copies back with a shader on a stream that has copied in, so each direction has its own.
static void round_trip(void) {
    enum { BYTES = 4 << 20 };
    void *sent, *device, *received;
    hipStream_t in, out;
    CHECK(hipStreamCreate(&in));
    CHECK(hipStreamCreate(&out));
    CHECK(hipHostMalloc(&sent, BYTES, 0));
    CHECK(hipHostMalloc(&received, BYTES, 0));
    CHECK(hipMalloc(&device, BYTES));
    for (int i = 0; i < BYTES; i++) ((char *)sent)[i] = i % 251;
    CHECK(hipMemcpyAsync(device, sent, BYTES, hipMemcpyHostToDevice, in));
    CHECK(hipStreamSynchronize(in));
    CHECK(hipMemcpyAsync(received, device, BYTES, hipMemcpyDeviceToHost, out));
    CHECK(hipStreamSynchronize(out));
    EXPECT(memcmp(sent, received, BYTES), 0);
}

static void other_memory(void) {
    static char host[1024];
    void *pooled, *pitched;
    size_t pitch;
    hipMemPool_t pool;
    hipMemPoolProps properties = {.allocType = hipMemAllocationTypePinned, .location = {hipMemLocationTypeDevice, 0}};
    CHECK(hipMemPoolCreate(&pool, &properties));
    CHECK(hipMallocFromPoolAsync(&pooled, sizeof host, pool, NULL));
    CHECK(hipMemsetAsync(pooled, 0, sizeof host, NULL));
    CHECK(hipFreeAsync(pooled, NULL));
    CHECK(hipMallocPitch(&pitched, &pitch, 32, 32));
    CHECK(hipMemcpy2D(pitched, pitch, host, 32, 32, 32, hipMemcpyHostToDevice));
    CHECK(hipMemcpyToSymbol(table_symbol(), host, sizeof host, 0, hipMemcpyHostToDevice));
    EXPECT(hipMalloc(&pooled, (size_t)1 << 50), hipErrorOutOfMemory);
    CHECK(hipDeviceSynchronize());
}

// Launches as many blocks as each line of input says.
static void on_request(void) {
    for (const char *line; (line = print_and_wait("ready"));) {
        CHECK(launch(SCALE, atoi(line), NULL));
        CHECK(hipDeviceSynchronize());
    }
}

// Queues 3,001 blocks behind 2,001, which the test stalls, and runs 1,001 on another stream of two GPUs.
static void stall(void) {
    hipStream_t stalled, other;
    CHECK(hipStreamCreate(&stalled));
    CHECK(launch(SCALE, 2001, stalled));
    CHECK(launch(SCALE, 3001, stalled));
    for (int gpu = 0; gpu < 2; gpu++) {
        CHECK(hipSetDevice(gpu));
        CHECK(hipStreamCreate(&other));
        CHECK(launch(GEMM, 1001, other));
        CHECK(hipStreamSynchronize(other));
    }
    print_and_wait("stalled");
    CHECK(hipStreamSynchronize(stalled));
}

// Prints HIP's version and the program's own file, then has the machine's shell print a line.
static void identity(void) {
    char path[4096] = "";
    int version;
    CHECK(hipRuntimeGetVersion(&version));
    EXPECT(readlink("/proc/self/exe", path, sizeof path - 1) > 0, 1);
    printf("%d.%d\n%s\n", version / 10000000, version / 100000 % 100, path);
    fflush(stdout);
    EXPECT(system("echo child"), 0);
}

int main(int argc, char **argv) {
#define RUN_IF_NAMED(name) if (argc == 2 && !strcmp(argv[1], #name)) return name(), pause_before_exit(), 0
    RUN_IF_NAMED(every_launch);
    RUN_IF_NAMED(every_gpu);
    RUN_IF_NAMED(graph);
    RUN_IF_NAMED(timed);
    RUN_IF_NAMED(round_trip);
    RUN_IF_NAMED(other_memory);
    RUN_IF_NAMED(on_request);
    RUN_IF_NAMED(stall);
    RUN_IF_NAMED(identity);
    return 2;
}
