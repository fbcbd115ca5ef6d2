// HIP programs whose tests look at what happens beneath HIP.
#include "scenarios.h"

REGISTER_KERNELS_AT_START

// Runs kernels that need ever more scratch memory, each twice, on the last GPU. The third kind needs too much
// for ROCr to let a queue keep it. Then waits for the test with the second kind's in place.
static void spills(void) {
    int gpus;
    CHECK(hipGetDeviceCount(&gpus));
    CHECK(hipSetDevice(gpus - 1));
    kernels_t kernels = load_kernels();
    hipStream_t stream = new_stream(0);
    const char *names[] = {"spill_little", "spill_more", "spill_much", "spill_more"};
    for (int i = 0; i < 8; i++) {
        hipFunction_t function;
        CHECK(hipModuleGetFunction(&function, kernels.module, names[i / 2]));
        CHECK(hipModuleLaunchKernel(function, 1001 + i, 1, 1, BLOCK_SIZE, 1, 1, 0, stream, kernel_arguments(), NULL));
        CHECK(hipDeviceSynchronize());
    }
    print_and_wait("holding");
}

// Allocates, and makes as many launches as the argument says.
static void launches(void) {
    void *memory;
    CHECK(hipMalloc(&memory, 8 << 20));
    EXPECT(hipMalloc(&memory, (size_t)1 << 50), hipErrorOutOfMemory);
    for (int i = 1; i <= atoi(scenario_arguments[0]); i++) {
        CHECK(launch(GEMM, 1001, NULL));
        if (i % 100 == 0) CHECK(hipDeviceSynchronize());
    }
    CHECK(hipDeviceSynchronize());
}

// Queues launches far ahead of HIP's completion thread, for `slow_completion` to hold that up. After each four comes a
// replay, which on HIP 6.3 makes the stream wait for that thread.
static void replays_ahead(void) {
    hipStream_t stream = new_stream(0);
    hipGraph_t graph;
    hipGraphExec_t exec;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    CHECK(launch(GEMM, 1001, stream));
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphInstantiateWithFlags(&exec, graph, 0));
    for (int i = 0; i < 100; i++) {
        for (int kernel = 0; kernel < 4; kernel++) CHECK(launch(GEMM, 1001, stream));
        CHECK(hipGraphLaunch(exec, stream));
        if (i == 0) sleep_ms(20);
    }
    CHECK(hipDeviceSynchronize());
}

SCENARIO_MAIN(SCENARIO(spills), SCENARIO(launches), SCENARIO(replays_ahead))
