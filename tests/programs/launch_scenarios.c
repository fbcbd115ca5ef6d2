// Every way to launch a kernel, launches that fail, and a thread's own default stream.
#include <pthread.h>

#include "differential_api.h"
#include "scenarios.h"

REGISTER_KERNELS_AT_START

enum { GPUS = 2 };

typedef struct {
    hipFunction_t function;
    dim3 grid, block;
    void **args;
    size_t shared;
    hipStream_t stream;
} launch_t;

// hipFunctionLaunchParams, which is laid out otherwise.
typedef struct {
    hipFunction_t function;
    dim3 grid, block;
    unsigned shared;
    hipStream_t stream;
    void **args;
} function_launch_t;
hipError_t hipModuleLaunchCooperativeKernelMultiDevice(function_launch_t *launches, unsigned count, unsigned flags);
__typeof__(hipLaunchCooperativeKernel) hipLaunchCooperativeKernel_spt;
__typeof__(hipStreamBeginCapture) hipStreamBeginCapture_spt;
__typeof__(hipStreamEndCapture) hipStreamEndCapture_spt;

static kernels_t modules[GPUS];
static hipStream_t streams[GPUS];

// Leaves the first GPU current.
static void equip_gpus(void) {
    for (int gpu = GPUS - 1; gpu >= 0; gpu--) {
        CHECK(hipSetDevice(gpu));
        modules[gpu] = load_kernels();
        streams[gpu] = new_stream(hipStreamDefault);
    }
}

static void wait_for_gpus(void) {
    for (int gpu = 0; gpu < GPUS; gpu++) CHECK(hipStreamSynchronize(streams[gpu]));
}

// Each launch of a round has a grid of its own.
static unsigned next_blocks;

static launch_t next_launch(kernel_t kernel, int gpu) {
    return (launch_t){modules[gpu].functions[kernel], {next_blocks++, 1, 1}, {BLOCK_SIZE, 1, 1},
                      kernel_arguments(), 0, streams[gpu]};
}

#define GROUPS it.grid.x, 1, 1, BLOCK_SIZE, 1, 1
#define ITEMS it.grid.x * BLOCK_SIZE, 1, 1, BLOCK_SIZE, 1, 1
#define LAUNCH(call)                            \
    do {                                        \
        launch_t it = next_launch(kernel, gpu); \
        CHECK(call);                            \
    } while (0)

static hipError_t launch_by_pointer(const void *stub, launch_t it) {
    CHECK(hipConfigureCall(it.grid, it.block, 0, it.stream));
    CHECK(hipSetupArgument(it.args[0], sizeof(void *), 0));
    return hipLaunchByPtr(stub);
}

static void launch_in_each_way(kernel_t kernel, int gpu) {
    const void *stub = kernel_stub(kernel);
    // HIP 7 refuses a stream of another GPU than the current one.
    if (HIP_MAJOR >= 7) CHECK(hipSetDevice(gpu));
    LAUNCH(hipLaunchKernel(stub, it.grid, it.block, it.args, 0, it.stream));
    LAUNCH(hipLaunchKernel_spt(stub, it.grid, it.block, it.args, 0, it.stream));
    LAUNCH(hipExtLaunchKernel(stub, it.grid, it.block, it.args, 0, it.stream, NULL, NULL, 0));
    LAUNCH(hipLaunchCooperativeKernel(stub, it.grid, it.block, it.args, 0, it.stream));
    LAUNCH(hipLaunchCooperativeKernel_spt(stub, it.grid, it.block, it.args, 0, it.stream));
    LAUNCH(launch_by_pointer(stub, it));
    LAUNCH(hipModuleLaunchKernel(it.function, GROUPS, 0, it.stream, it.args, NULL));
    LAUNCH(hipModuleLaunchCooperativeKernel(it.function, GROUPS, 0, it.stream, it.args));
    LAUNCH(hipExtModuleLaunchKernel(it.function, ITEMS, 0, it.stream, it.args, NULL, NULL, NULL, 0));
    LAUNCH(hipHccModuleLaunchKernel(it.function, ITEMS, 0, it.stream, it.args, NULL, NULL, NULL));
#if HIP_MAJOR >= 7
    LAUNCH(hipDrvLaunchKernelEx(&(HIP_LAUNCH_CONFIG){it.grid, it.block, 0, it.stream}, it.function, it.args, NULL));
    LAUNCH(hipLaunchKernelExC(&(hipLaunchConfig_t){it.grid, it.block, 0, it.stream}, stub, it.args));
    CHECK(hipSetDevice(0));
#endif
}

static void describe_for_each_gpu(kernel_t kernel, hipLaunchParams *launches) {
    for (int gpu = 0; gpu < GPUS; gpu++) {
        launch_t it = next_launch(kernel, gpu);
        launches[gpu] = (hipLaunchParams){kernel_stub(kernel), it.grid, it.block, it.args, 0, it.stream};
        // HIP 7 refuses grids that differ.
        if (HIP_MAJOR >= 7) launches[gpu].gridDim = launches[0].gridDim;
    }
}

// Its argument is the number of rounds. The last launch of each is refused on the second GPU, and may run on the first.
static void every_way(void) {
    hipLaunchParams launches[GPUS];
    equip_gpus();
    for (int round = 0; round < atoi(scenario_arguments[0]); round++) {
        next_blocks = 1001;
        for (int gpu = 0; gpu < GPUS; gpu++) launch_in_each_way(GEMM, gpu);
        describe_for_each_gpu(GEMM, launches);
        CHECK(hipExtLaunchMultiKernelMultiDevice(launches, GPUS, 0));
        describe_for_each_gpu(GEMM, launches);
        launches[1].sharedMem = 1 << 20;
        EXPECT(hipExtLaunchMultiKernelMultiDevice(launches, GPUS, 0) != hipSuccess, 1);
        wait_for_gpus();
    }
}

// Cooperative launches that HIP has to time: four kernels on several GPUs, and on HIP 7 the first of three by an attribute.
static void cooperative_unforeseen(void) {
    hipLaunchParams launches[GPUS];
    function_launch_t functions[GPUS];
    equip_gpus();
    next_blocks = 1001;
    describe_for_each_gpu(GEMM, launches);
    launches[1].gridDim = launches[0].gridDim;
    CHECK(hipLaunchCooperativeKernelMultiDevice(launches, GPUS, 0));
    for (int gpu = 0; gpu < GPUS; gpu++)
        functions[gpu] = (function_launch_t){modules[gpu].functions[GEMM], {1003, 1, 1}, {BLOCK_SIZE, 1, 1}, 0,
                                             streams[gpu], kernel_arguments()};
    CHECK(hipModuleLaunchCooperativeKernelMultiDevice(functions, GPUS, 0));
#if HIP_MAJOR >= 7
    struct { int id, padding, value[16]; } cooperative = {2, 0, {1}};
    for (unsigned blocks = 1004; blocks < 1007; blocks++) {
        hipLaunchConfig_t configuration = {{blocks, 1, 1}, {BLOCK_SIZE, 1, 1}, 0, streams[0], &cooperative, 1};
        CHECK(hipLaunchKernelExC(&configuration, kernel_stub(SOFTMAX), kernel_arguments()));
    }
#endif
    wait_for_gpus();
}

// Of 6,000 launches, each twentieth has a list of arguments that HIP refuses only after it has made the command.
static void refused_late(void) {
    kernels_t kernels = load_kernels();
    void *unknown_key[5] = {(void *)7};
    for (int i = 1; i <= 6000; i++) {
        if (i % 20) CHECK(launch_from_module(&kernels, GEMM, 1001, NULL));
        else EXPECT(hipModuleLaunchKernel(kernels.functions[GEMM], 1001, 1, 1, BLOCK_SIZE, 1, 1, 0, NULL, NULL, unknown_key),
                    hipErrorInvalidValue);
        if (i % 500 == 0) CHECK(hipDeviceSynchronize());
    }
}

// What hipcc makes of a thread's work under -fgpu-default-stream=per-thread.
static void *use_own_stream(void *unused) {
    static char host[1 << 16];
    void *buffer;
    hipGraph_t graph;
    hipGraphExec_t exec;
    dim3 grid = {1001, 1, 1}, block = {BLOCK_SIZE, 1, 1};
    CHECK(hipMalloc(&buffer, sizeof host));
    for (int i = 0; i < 5; i++) CHECK(hipLaunchKernel_spt(kernel_stub(GEMM), grid, block, kernel_arguments(), 0, NULL));
    CHECK(hipMemsetAsync_spt(buffer, 0, sizeof host, NULL));
    CHECK(hipMemcpy_spt(buffer, host, sizeof host, hipMemcpyHostToDevice));
    CHECK(hipStreamBeginCapture_spt(NULL, hipStreamCaptureModeThreadLocal));
    CHECK(hipLaunchKernel_spt(kernel_stub(GEMM), grid, block, kernel_arguments(), 0, NULL));
    CHECK(hipStreamEndCapture_spt(NULL, &graph));
    CHECK(hipGraphInstantiate(&exec, graph, NULL, NULL, 0));
    CHECK(hipGraphLaunch_spt(exec, NULL));
    CHECK(launch(GEMM, 1001, hipStreamPerThread));
    CHECK(hipStreamSynchronize_spt(NULL));
    return NULL;
}

// Two threads in turn use their own streams, and then the main thread uses the null stream.
static void per_thread(void) {
    for (int i = 0; i < 2; i++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, use_own_stream, NULL));
        CHECK(pthread_join(thread, NULL));
    }
    for (int i = 0; i < 3; i++) CHECK(launch(GEMM, 1001, NULL));
    CHECK(hipStreamSynchronize(NULL));
}

static void *launch_and_record(void *stream) {
    hipEvent_t event;
    CHECK(hipEventCreate(&event));
    for (int i = 0; i < 4; i++) CHECK(launch(GEMM, 1001, stream));
    CHECK(hipEventRecord(event, stream));
    CHECK(hipEventDestroy(event));
    return NULL;
}

// 1,000 threads with an event each, which take turns on 100 streams.
static void many_threads(void) {
    enum { STREAMS = 100 };
    pthread_t threads[STREAMS];
    hipStream_t own[STREAMS];
    for (int i = 0; i < STREAMS; i++) own[i] = new_stream(hipStreamNonBlocking);
    for (int round = 0; round < 10; round++) {
        for (int i = 0; i < STREAMS; i++) CHECK(pthread_create(&threads[i], NULL, launch_and_record, own[i]));
        for (int i = 0; i < STREAMS; i++) CHECK(pthread_join(threads[i], NULL));
    }
    for (int i = 0; i < STREAMS; i++) CHECK(hipStreamSynchronize(own[i]));
}

SCENARIO_MAIN(SCENARIO(every_way), SCENARIO(cooperative_unforeseen), SCENARIO(refused_late), SCENARIO(per_thread),
              SCENARIO(many_threads))
