// Calls functions that queue work, in each state of a stream's capture.
//
// Each call that fails prints `FUNCTION ERROR`, and each call prints the last errors that it leaves after a `#`.
#include "memory_api.h"
#include "scenarios.h"

REGISTER_KERNELS_AT_START

static hipStream_t stream;
static hipFunction_t gemm;
static hipEvent_t start, stop;
static char *device, *host;
static void (*prepare)(void);

static void tell(const char *function, hipError_t status) {
    if (status) printf("%s %s\n", function, hipGetErrorName(status));
    int of_call = hipExtGetLastError();
    printf("# %d %d\n", of_call, hipGetLastError());
}

#define CALL(function, ...) tell(#function, function(__VA_ARGS__))

static void do_nothing(void *unused) {}

static void begin(void) { CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeRelaxed)); }
static void end(void) { CALL(hipStreamEndCapture, stream, &(hipGraph_t){NULL}); }

static void add_nodes(void) {
    begin();
    CHECK(launch(GEMM, 1001, stream));
    CHECK(hipLaunchHostFunc(stream, do_nothing, NULL));
}

static void invalidate(void) { begin(), CALL(hipStreamSynchronize, stream); }
static void fail(void) { invalidate(), end(); }

// Makes the call on a new stream, in the state that `prepare` gives.
#define TRY(...)                                \
    stream = new_stream(hipStreamNonBlocking);  \
    prepare(), CALL(__VA_ARGS__);               \
    if (prepare != fail) end();                 \
    CHECK(hipStreamDestroy(stream))

static void queue_work(size_t bytes, unsigned block) {
    void **arguments = kernel_arguments();
    TRY(hipMemcpyAsync, device, host, bytes, hipMemcpyHostToDevice, stream);
    TRY(hipMemcpyWithStream, device, host, bytes, hipMemcpyHostToDevice, stream);
    TRY(hipMemcpyHtoDAsync, device, host, bytes, stream);
    TRY(hipMemcpyDtoHAsync, host, device, bytes, stream);
    TRY(hipMemcpyDtoDAsync, device, device + 4096, bytes, stream);
    TRY(hipMemsetAsync, device, 0, bytes, stream);
    TRY(hipMemsetD8Async, device, 0, bytes, stream);
    TRY(hipModuleLaunchKernel, gemm, 1001, 1, 1, block, 1, 1, 0, stream, arguments, NULL);
    TRY(hipExtModuleLaunchKernel, gemm, 1001 * block, 1, 1, block, 1, 1, 0, stream, arguments, NULL, start, stop, 0);
    TRY(hipExtLaunchKernel, kernel_stub(GEMM), (dim3){1001, 1, 1}, (dim3){block, 1, 1}, arguments, 0, stream, start, stop, 0);
    // HIP runs this one at once.
    TRY(hipHccModuleLaunchKernel, gemm, 1001 * block, 1, 1, block, 1, 1, 0, stream, arguments, NULL, NULL, NULL);
}

static void call_each(void (*state)(void)) {
    prepare = state;
    hipModule_t module;
    CHECK(hipModuleLoadData(&module, kernel_code));
    CHECK(hipModuleGetFunction(&gemm, module, kernel_symbols[GEMM]));
    CHECK(hipEventCreate(&start));
    CHECK(hipEventCreate(&stop));
    CHECK(hipMalloc((void **)&device, 8192));
    host = calloc(1, 8192);
    queue_work(64, BLOCK_SIZE);
    queue_work(1 << 30, 1 << 20);
    TRY(hipMemcpy2DAsync, device, 64, host, 64, 64, 2, hipMemcpyHostToDevice, stream);
    TRY(hipMallocAsync, &(void *){NULL}, 64, stream);
    TRY(hipMemcpyHtoD, device, host, 1000);
    TRY(hipMemcpy2D, device, 500, host, 500, 500, 2, hipMemcpyHostToDevice);
    TRY(hipMemsetD8, device, 0, 64);
    TRY(hipDeviceSynchronize);
}

static void empty(void) { call_each(begin); }
static void with_nodes(void) { call_each(add_nodes); }
static void invalid(void) { call_each(invalidate); }
static void failed(void) { call_each(fail); }

SCENARIO_MAIN(SCENARIO(empty), SCENARIO(with_nodes), SCENARIO(invalid), SCENARIO(failed))
