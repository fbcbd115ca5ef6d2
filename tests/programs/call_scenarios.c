// Calls of every kind: launches, copies, fills, and those that nest or fail.
#include "scenarios.h"

REGISTER_KERNELS_AT_START

enum { MIB = 1 << 20 };

static void every_kind(void) {
    void *device, *pinned;
    hipEvent_t event;
    CHECK(hipMalloc(&device, MIB));
    CHECK(hipHostMalloc(&pinned, MIB, 0));
    hipStream_t stream = new_stream(hipStreamNonBlocking);
    CHECK(hipEventCreate(&event));
    kernels_t kernels = load_kernels();
    CHECK(hipMemcpyAsync(device, pinned, MIB, hipMemcpyHostToDevice, stream));
    CHECK(hipMemsetAsync(device, 0, 4096, stream));
    CHECK(launch(SCALE, 1001, stream));
    CHECK(launch_from_module(&kernels, SOFTMAX, 1002, stream));
    CHECK(hipExtModuleLaunchKernel(kernels.functions[GEMM], 1003 * BLOCK_SIZE, 1, 1, BLOCK_SIZE, 1, 1, 0, stream,
                                   kernel_arguments(), NULL, NULL, NULL, 0));
    CHECK(hipExtLaunchKernel(kernel_stub(ATTENTION), (dim3){1004, 1, 1}, (dim3){BLOCK_SIZE, 1, 1},
                             kernel_arguments(), 0, stream, NULL, event, 0));
    CHECK(launch(ELEMENTWISE, 1005, NULL));
    CHECK(hipEventRecord(event, stream));
    CHECK(hipEventSynchronize(event));
    CHECK(hipStreamSynchronize(stream));
    CHECK(hipDeviceSynchronize());
    CHECK(hipStreamDestroy(stream));
    CHECK(hipHostFree(pinned));
    CHECK(hipFree(device));
}

// Makes a transfer, and prints it as the test expects to find it: call, work, bytes.
#define TRANSFER(work, bytes, function, ...) \
    CHECK(function(__VA_ARGS__));            \
    printf("%s: %s of %d\n", #function, work, bytes)
static const char *in = "copy host_to_device", *out = "copy device_to_host", *within = "copy device_to_device";

// Needs two GPUs.
static void transfers(void) {
    char *pageable = calloc(8, MIB);
    void *pinned, *a, *b, *far;
    CHECK(hipSetDevice(1));
    CHECK(hipMalloc(&far, 8 * MIB));
    CHECK(hipSetDevice(0));
    CHECK(hipHostMalloc(&pinned, 8 * MIB, 0));
    CHECK(hipMalloc(&a, 8 * MIB));
    CHECK(hipMalloc(&b, 8 * MIB));
    hipStream_t stream = new_stream(hipStreamDefault);
    const int sizes[] = {256, 100000, 5 * MIB};
    for (int i = 0; i < 3; i++) {
        int n = sizes[i];
        for (int is_pinned = 0; is_pinned < 2; is_pinned++) {
            void *host = is_pinned ? pinned : pageable;
            TRANSFER(in, n, hipMemcpy, a, host, n, hipMemcpyHostToDevice);
            TRANSFER(out, n, hipMemcpy, host, a, n, hipMemcpyDeviceToHost);
            TRANSFER(in, n, hipMemcpyAsync, a, host, n, hipMemcpyHostToDevice, stream);
            TRANSFER(out, n, hipMemcpyAsync, host, a, n, hipMemcpyDeviceToHost, stream);
            TRANSFER(in, n, hipMemcpyWithStream, a, host, n, hipMemcpyHostToDevice, stream);
            TRANSFER(in, n, hipMemcpyHtoD, a, host, n);
            TRANSFER(out, n, hipMemcpyDtoHAsync, host, a, n, stream);
        }
        TRANSFER(in, n, hipMemcpy, a, pageable, n, hipMemcpyDefault);
        TRANSFER(out, n, hipMemcpyAsync, pageable, a, n, hipMemcpyDefault, stream);
        TRANSFER(within, n, hipMemcpy, b, a, n, hipMemcpyDeviceToDevice);
        TRANSFER(within, n, hipMemcpy, b, a, n, hipMemcpyDefault);
        TRANSFER(within, n, hipMemcpyDtoDAsync, b, a, n, stream);
        TRANSFER(within, n, hipMemcpyPeer, far, 1, a, 0, n);
        TRANSFER(within, n, hipMemcpyPeerAsync, far, 1, a, 0, n, stream);
        TRANSFER("fill", n, hipMemset, a, 1, n);
        TRANSFER("fill", n, hipMemsetAsync, a, 1, n, stream);
        TRANSFER("fill", n, hipMemsetD16, a, 1, n / 2);
        TRANSFER("fill", n, hipMemsetD32Async, a, 1, n / 4, stream);
    }
    TRANSFER(in, 512 * 30, hipMemcpy2D, a, 1024, pinned, 2048, 512, 30, hipMemcpyHostToDevice);
    TRANSFER(out, 512 * 31, hipMemcpy2DAsync, pinned, 1024, a, 2048, 512, 31, hipMemcpyDeviceToHost, stream);
    TRANSFER(within, 512 * 32, hipMemcpy2D, b, 1024, a, 2048, 512, 32, hipMemcpyDeviceToDevice);
    TRANSFER("fill", 512 * 33, hipMemset2D, a, 1024, 1, 512, 33);
    TRANSFER(in, 400, hipMemcpyToSymbol, table_symbol(), pageable, 400, 0, hipMemcpyHostToDevice);
    TRANSFER(out, 404, hipMemcpyFromSymbol, pageable, table_symbol(), 404, 8, hipMemcpyDeviceToHost);
    TRANSFER(in, 408, hipMemcpyToSymbolAsync, table_symbol(), pinned, 408, 0, hipMemcpyHostToDevice, stream);
    TRANSFER(out, 412, hipMemcpyFromSymbolAsync, pinned, table_symbol(), 412, 0, hipMemcpyDeviceToHost, stream);
    CHECK(hipDeviceSynchronize());
}

static void pinned_by_default(void) {
    void *pinned, *device;
    CHECK(hipHostMalloc(&pinned, MIB, 0));
    CHECK(hipMalloc(&device, MIB));
    for (int n = 256; n <= MIB; n *= 64) {
        TRANSFER(in, n, hipMemcpy, device, pinned, n, hipMemcpyDefault);
        TRANSFER(out, n, hipMemcpyAsync, pinned, device, n, hipMemcpyDefault, NULL);
    }
    TRANSFER(out, 512 * 31, hipMemcpy2DAsync, pinned, 1024, device, 2048, 512, 31, hipMemcpyDefault, NULL);
    CHECK(hipDeviceSynchronize());
}

static void nested(void) {
    const size_t most_of_the_device = (size_t)48 << 30;
    void *pooled;
    hipMemPool_t pool;
    hipStream_t stream = new_stream(hipStreamDefault);
    CHECK(hipDeviceGetDefaultMemPool(&pool, 0));
    CHECK(hipMallocFromPoolAsync(&pooled, most_of_the_device, pool, stream));
    printf("%d\n", hipMallocAsync(&pooled, most_of_the_device, stream));
    CHECK(launch(GEMM, 1001, stream));
    CHECK(hipStreamSynchronize(stream));
}

static void print_errors(int status) {
    int peeked = hipPeekAtLastError(), last = hipGetLastError(), then = hipGetLastError();
    printf("%d %d %d %d\n", status, peeked, last, then);
}

// Prints all that a program can learn of its failures.
static void failures(void) {
    void *memory;
    print_errors(hipSetDevice(99));
    print_errors(hipMalloc(&memory, (size_t)1 << 50));
    print_errors(hipLaunchKernel(kernel_stub(GEMM), (dim3){1, 1, 1}, (dim3){4096, 1, 1}, kernel_arguments(), 0, NULL));
    print_errors(hipMemcpy(NULL, NULL, 8, hipMemcpyHostToDevice));
    printf("%d\n", hipMalloc(NULL, 8));
    printf("%d\n", hipExtGetLastError());
    // Whether a success hides an earlier failure depends on the release.
    printf("%d\n", hipMalloc(NULL, 8));
    print_errors(launch(SCALE, 1001, NULL));
    print_errors(hipDeviceSynchronize());
}

// Prints the PCI address of each visible device, and launches one kernel more on each than on the last.
static void each_gpu(void) {
    int count;
    CHECK(hipGetDeviceCount(&count));
    for (int i = 0; i < count; i++) {
        char address[64];
        CHECK(hipSetDevice(i));
        CHECK(hipDeviceGetPCIBusId(address, sizeof address, i));
        puts(address);
        for (int k = 0; k <= i; k++) CHECK(launch(GEMM, 1001 + 10 * i + k, NULL));
        CHECK(hipDeviceSynchronize());
    }
}

// Launches a kernel, and waits for it, for each line of input.
static void on_request(void) {
    for (int blocks = 1001; print_and_wait("ready"); blocks++) {
        CHECK(launch(GEMM, blocks, NULL));
        CHECK(hipDeviceSynchronize());
    }
}

SCENARIO_MAIN(SCENARIO(every_kind), SCENARIO(transfers), SCENARIO(pinned_by_default), SCENARIO(nested), SCENARIO(failures),
              SCENARIO(each_gpu), SCENARIO(on_request))
