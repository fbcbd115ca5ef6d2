// Graphs whose kernels all have one name, so that only their order or their size can tell them apart.
#include "stacks.h"

#include "differential_api.h"
#include "host.h"

static hipStream_t stream;

static FRAME void attention(void) { LAUNCH_ON(stream); }
static FRAME void feed_forward(void) { LAUNCH_ON(stream); }

static void layer(const char *name) {
    rocm_otel_push_range(name);
    attention(), feed_forward();
    rocm_otel_pop_range();
}

static void layers(void) { layer("layer 1"), layer("layer 2"); }
static void reversed(void) { feed_forward(), attention(), feed_forward(), attention(); }

static hipGraph_t capture(void (*body)(void)) {
    hipGraph_t graph;
    if (!stream) load_gemm(), stream = new_stream(0);
    rocm_otel_push_range("warm-up");
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    body();
    CHECK(hipStreamEndCapture(stream, &graph));
    rocm_otel_pop_range();
    return graph;
}

static hipGraphExec_t instantiate(hipGraph_t graph) {
    hipGraphExec_t exec;
    CHECK(hipGraphInstantiate(&exec, graph, NULL, NULL, 0));
    return exec;
}

static FRAME void replay(hipGraphExec_t exec) {
    rocm_otel_push_range("decode");
    for (int i = 0; i < 3; i++) CHECK(hipGraphLaunch(exec, stream));
    CHECK(hipStreamSynchronize(stream));
    rocm_otel_pop_range();
}

// As PyTorch does, this destroys the graph once it is instantiated.
static void chain(void) {
    hipGraph_t graph = capture(layers);
    hipGraphExec_t exec = instantiate(graph);
    CHECK(hipGraphDestroy(graph));
    replay(exec);
}

static void fork_and_join(void) {
    hipStream_t side = new_stream(0);
    hipEvent_t forked, joined;
    CHECK(hipEventCreate(&forked));
    CHECK(hipEventCreate(&joined));
    attention();
    CHECK(hipEventRecord(forked, stream));
    CHECK(hipStreamWaitEvent(side, forked, 0));
    LAUNCH_ON(side);
    feed_forward();
    LAUNCH_ON(side);
    CHECK(hipEventRecord(joined, side));
    CHECK(hipStreamWaitEvent(stream, joined, 0));
    attention();
}

static void branches(void) { replay(instantiate(capture(fork_and_join))); }

static void cloned(void) {
    hipGraph_t graph = capture(layers), clone, parent;
    hipGraphNode_t node;
    CHECK(hipGraphClone(&clone, graph));
    CHECK(hipGraphDestroy(graph));
    replay(instantiate(clone));
    CHECK(hipGraphCreate(&parent, 0));
    CHECK(hipGraphAddChildGraphNode(&node, parent, NULL, 0, clone));
    replay(instantiate(parent));
}

static void updated(void) {
    hipGraphExec_t exec = instantiate(capture(layers));
    hipGraphNode_t failed;
    int result;
    replay(exec);
    CHECK(hipGraphExecUpdate(exec, capture(reversed), &failed, &result));
    replay(exec);
}

static void built(void) {
    hipGraph_t graph = capture(layers);
    hipGraphNode_t node;
    hipKernelNodeParams kernel = {.blockDim = {BLOCK_SIZE, 1, 1}, .gridDim = {FIRST_BLOCKS + 1, 1, 1},
                                  .func = gemm, .kernelParams = kernel_arguments()};
    CHECK(hipGraphAddKernelNode(&node, graph, NULL, 0, &kernel));
    replay(instantiate(graph));
}

SCENARIO_MAIN(SCENARIO(chain), SCENARIO(branches), SCENARIO(cloned), SCENARIO(updated), SCENARIO(built))
