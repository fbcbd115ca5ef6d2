// A seeded mix of launches that is long enough for the fast path, with every event that must force a launch off it.
#include "requests.h"
#include "scenarios.h"

REGISTER_KERNELS_AT_START

enum { GPUS = 2, CALLS = 3000 };

static hipGraphExec_t chain(hipStream_t stream, int kernels) {
    hipGraph_t graph;
    hipGraphExec_t exec;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    for (kernel_t kernel = 0; kernel < kernels; kernel++) CHECK(launch(kernel, 1001, stream));
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphInstantiate(&exec, graph, NULL, NULL, 0));
    return exec;
}

static void mixed(void) {
    unsigned seed = atoi(scenario_arguments[0]);
    hipStream_t streams[GPUS][3] = {{NULL}, {NULL}};
    for (int gpu = GPUS - 1; gpu >= 0; gpu--) {
        CHECK(hipSetDevice(gpu));
        for (int i = 1; i < 3; i++) streams[gpu][i] = new_stream(hipStreamNonBlocking);
    }
    hipGraphExec_t graphs[GPUS][2];
    for (int gpu = GPUS - 1; gpu >= 0; gpu--) {
        CHECK(hipSetDevice(gpu));
        for (int i = 0; i < 2; i++) graphs[gpu][i] = chain(streams[gpu][1], 2 + i);
    }
    int gpu = 0, stream = 0, request = NONE, ranges = 0;
    for (int call = 1; call <= CALLS; call++) {
        switch (rand_r(&seed) % 100) {
        case 0: CHECK(hipSetDevice(gpu = rand_r(&seed) % GPUS)); break;
        case 1: case 2: stream = rand_r(&seed) % 3; break;
        case 3: CHECK(hipStreamSynchronize(streams[gpu][stream])); break;
        case 4:
            if (ranges) break;
            if (request) pop(), end(request), request = NONE;
            else push(request = call);
            break;
        case 5: CHECK(ranges ? rocm_otel_pop_range() : rocm_otel_push_range("range")); ranges = !ranges; break;
        case 6:
            // No workgroup can be this large.
            hipLaunchKernel(kernel_stub(GEMM), (dim3){1, 1, 1}, (dim3){4096, 1, 1}, kernel_arguments(), 0, streams[gpu][stream]);
            hipGetLastError();
            break;
        case 7: case 8:
            for (int left = rand_r(&seed) % 20; left > 0; left--) CHECK(hipGraphLaunch(graphs[gpu][left % 5 == 0], streams[gpu][stream]));
            break;
        case 9: hipGraphLaunch(NULL, streams[gpu][stream]), hipGetLastError(); break;
        default: CHECK(launch(rand_r(&seed) % KERNEL_COUNT, 1001 + 2 * call, streams[gpu][stream]));
        }
    }
    for (gpu = 0; gpu < GPUS; gpu++) {
        CHECK(hipSetDevice(gpu));
        CHECK(hipDeviceSynchronize());
    }
    if (ranges) CHECK(rocm_otel_pop_range());
    if (request) pop(), end(request);
}

SCENARIO_MAIN(SCENARIO(mixed))
