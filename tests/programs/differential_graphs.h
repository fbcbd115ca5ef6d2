// The lines of a differential test's script that make, change, replay and destroy graphs.
// A line that names a graph which does not exist does nothing.
#pragma once
#include "differential_launches.h"

typedef struct {
    hipGraph_t source;
    hipGraphExec_t exec;
    int gpu;
    // The line that made it.
    op_t *definition;
    // What a replay copies, by hipMemcpyKind, with how many nodes, and whether any of those may have been switched off.
    long bytes[4], copies;
    bool is_uncertain;
    // Whether its last update has failed, after which HIP does not say what its nodes copy.
    bool is_unknown;
} graph_t;

static __thread graph_t graphs[GRAPHS];

static graph_t *graph_of(const op_t *op) { return &graphs[number(op, "graph") % GRAPHS]; }

// Has `waiter` wait for what `stream` has queued.
static void order_after(op_t *op, hipStream_t waiter, hipStream_t stream) {
    static __thread hipEvent_t links[MAX_GPUS];
    if (!links[gpu]) CHECK(hipEventCreateWithFlags(&links[gpu], hipEventDisableTiming));
    note(op, hipEventRecord(links[gpu], stream));
    note(op, hipStreamWaitEvent(waiter, links[gpu], 0));
}

// In a capture, runs its body on a branch, which is joined at the capture's end.
static void op_fork(op_t *op) {
    static __thread hipStream_t branches[MAX_GPUS][MAX_FORKS];
    forks_t *forks = scope.forks;
    if (!forks || forks->count == MAX_FORKS) return run_block(op->body);
    hipStream_t *branch = &branches[gpu][forks->count];
    if (!*branch) CHECK(hipStreamCreateWithFlags(branch, hipStreamNonBlocking));
    forks->streams[forks->count++] = *branch;
    order_after(op, *branch, scope.stream);
    run_body_in(op, scope_on(*branch));
}

static hipGraph_t capture(op_t *op, hipStream_t stream) {
    scope_t inner = scope_on(stream);
    forks_t forks = {};
    hipGraph_t graph = NULL;
    inner.forks = &forks;
    if (note(op, hipStreamBeginCapture(stream, number(op, "mode")))) return NULL;
    run_body_in(op, inner);
    for (int i = 0; i < forks.count; i++) order_after(op, stream, forks.streams[i]);
    if (!note(op, hipStreamEndCapture(stream, &graph))) return graph;
    // As long as the stream of a failed capture exists, HIP fails other threads' allocations from pools.
    hipStream_t *own = &streams[number(op, "stream") % STREAMS].handle;
    if (*own == stream) note(op, hipStreamDestroy(stream)), *own = NULL;
    return NULL;
}

static hipGraph_t build(op_t *op) {
    scope_t inner = scope_on(NULL);
    builder_t builder = {};
    inner.builder = &builder;
    CHECK(hipGraphCreate(&builder.graph, 0));
    run_body_in(op, inner);
    return builder.graph;
}

static void op_empty(op_t *op) { AS_NODE(hipGraphAddEmptyNode); }

static void add_child(op_t *op, hipGraph_t child) { AS_NODE(hipGraphAddChildGraphNode, child); }

// In a graph that is being built, makes its body a graph within that one.
static void op_child(op_t *op) {
    if (!scope.builder) return run_block(op->body);
    hipGraph_t child = build(op);
    add_child(op, child);
    note(op, hipGraphDestroy(child));
}

static void destroy_source(op_t *op, graph_t *graph) {
    if (graph->source) note(op, hipGraphDestroy(graph->source));
    graph->source = NULL;
}

static void op_destroy_graph(op_t *op) {
    graph_t *graph = graph_of(op);
    if (graph->exec && !scope.held) {
        int current = gpu;
        use_gpu(graph->gpu);
        let_graphs_finish(op);
        use_gpu(current);
    }
    if (graph->exec) note(op, hipGraphExecDestroy(graph->exec));
    graph->exec = NULL;
    destroy_source(op, graph);
}

static void instantiate(op_t *op, graph_t *graph) {
    HOW(hipGraphInstantiate, &graph->exec, graph->source, NULL, NULL, 0);
    HOW(hipGraphInstantiateWithFlags, &graph->exec, graph->source, 0);
    NO_OTHER_WAY;
}

// Runs `capture` and `build`. The graph takes the place of the one that had its number.
static void op_define(op_t *op) {
    hipStream_t stream = stream_of(op);
    graph_t *graph = graph_of(op);
    op_destroy_graph(op);
    memset(bytes_in_graph, 0, sizeof bytes_in_graph);
    copies_in_graph = 0;
    *graph = (graph_t){strcmp(op->name, "build") ? capture(op, stream) : build(op), NULL, gpu, op};
    memcpy(graph->bytes, bytes_in_graph, sizeof bytes_in_graph);
    graph->copies = copies_in_graph;
    if (!graph->source) return;
    hipGraph_t clone;
    if (is(op, "source", "cloned") && !note(op, hipGraphClone(&clone, graph->source))) {
        destroy_source(op, graph);
        graph->source = clone;
    }
    instantiate(op, graph);
    if (is(op, "source", "destroyed")) destroy_source(op, graph);
}

// The line's stream if that is on the graph's device, and else another there.
static hipStream_t stream_for(const op_t *op, const graph_t *graph) {
    hipStream_t stream = stream_of(op);
    if (gpu == graph->gpu) return stream;
    use_gpu(graph->gpu);
    static __thread hipStream_t others[MAX_GPUS];
    if (!others[gpu]) CHECK(hipStreamCreate(&others[gpu]));
    return others[gpu];
}

static void call_graph(op_t *op, graph_t *graph, hipStream_t stream) {
    HOW(hipGraphLaunch, graph->exec, stream);
    HOW(hipGraphLaunch_spt, graph->exec, stream);
    HOW(hipGraphUpload, graph->exec, stream);
    NO_OTHER_WAY;
}

static void launch_graph(op_t *op, graph_t *graph, hipStream_t stream) {
    long failures = op->nonzero;
    call_graph(op, graph, stream);
    if (op->nonzero > failures || is(op, "how", "hipGraphUpload")) return;
    atomic_long *totals = graph->is_unknown ? unknown_bytes : graph->is_uncertain ? uncertain_bytes : copied_bytes;
    for (int i = 0; i < 4; i++) totals[i] += graph->bytes[i];
    if (graph->is_unknown) unknown_copies += graph->copies;
}

// A graph with `apart` is replayed on a stream of high priority, which shares no queue with the graph's own streams.
static void op_replay(op_t *op) {
    graph_t *graph = graph_of(op);
    if (!graph->exec || (scope.has_stream && graph->gpu != gpu)) return;
    hipStream_t stream = stream_for(op, graph);
    if (number(graph->definition, "apart")) {
        static __thread hipStream_t urgent[MAX_GPUS];
        if (!urgent[gpu]) CHECK(hipStreamCreateWithPriority(&urgent[gpu], hipStreamNonBlocking, -1));
        order_after(op, urgent[gpu], stream);
        launch_graph(op, graph, urgent[gpu]);
        return order_after(op, stream, urgent[gpu]);
    }
    launch_graph(op, graph, stream);
}

// Makes the graph again with other kernels, and updates the executable from that.
static void op_update(op_t *op) {
    graph_t *graph = graph_of(op);
    if (!graph->exec || scope.has_stream) return;
    hipStream_t stream = stream_for(graph->definition, graph);
    scope.shift = number(op, "shift");
    hipGraph_t other = strcmp(graph->definition->name, "build") ? capture(graph->definition, stream) : build(graph->definition);
    scope.shift = 0;
    if (!other) return;
    hipGraphNode_t failed;
    int result = 0;
    graph->is_unknown = note(op, hipGraphExecUpdate(graph->exec, other, &failed, &result));
    note(op, result);
    note(op, hipGraphDestroy(other));
}

static void change_node(op_t *op, graph_t *graph, hipGraphNode_t node, int type) {
    kernel_t kernel;
    hipKernelNodeParams launch = kernel_of(op, &kernel);
    if (type == hipGraphNodeTypeMemcpy) graph->is_uncertain = true;
    HOW(hipGraphNodeSetEnabled, graph->exec, node, number(op, "enabled"));
    if (type != hipGraphNodeTypeKernel) return;
    HOW(hipGraphExecKernelNodeSetParams, graph->exec, node, &launch);
    // This one changes the source, and so not what replays run.
    HOW(hipGraphKernelNodeSetParams, node, &launch);
    NO_OTHER_WAY;
}

static void op_change_node(op_t *op) {
    graph_t *graph = graph_of(op);
    hipGraphNode_t nodes[MAX_NODES];
    size_t count = MAX_NODES;
    int type;
    if (!graph->exec || !graph->source || (scope.has_stream && graph->gpu != gpu)) return;
    use_gpu(graph->gpu);
    if (note(op, hipGraphGetNodes(graph->source, nodes, &count)) || !count) return;
    hipGraphNode_t node = nodes[number(op, "node") % count];
    CHECK(hipGraphNodeGetType(node, &type));
    change_node(op, graph, node, type);
}
