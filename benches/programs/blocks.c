// Runs blocks of one workload under several tracers in turn, and prints the thread's CPU time for each.
//
// usage: blocks launch|module|graph|trivial SECONDS TRACER...
//
//   untraced             an empty slot
//   none, some, every    a tracer that does nothing, and has HIP time no launch, one in 128, or all
//   follows              as `some`, but it follows each launch and reads a clock at its ends
//   bridge               the preloaded bridge
//   off                  what the bridge leaves in the slot when it is switched off
//   obvious              the library at $OBVIOUS_TRACER
//
// Each `round` line has the nanoseconds for one call under each tracer, in the order of the arguments.
#include "imports.h"
#include "tracers.h"

REGISTER_KERNELS_AT_START

enum { MAX_TRACERS = 8, GRAPH_KERNELS = 10 };

// Workloads

static kernels_t module;
static hipStream_t stream;
static hipGraphExec_t graph;

static void launches(int count) {
    for (int i = 0; i < count; i++) CHECK(launch(SCALE, 4, stream));
}

static void module_launches(int count) {
    for (int i = 0; i < count; i++) CHECK(launch_from_module(&module, SCALE, 4, stream));
}

static void replays(int count) {
    for (int i = 0; i < count; i++) CHECK(hipGraphLaunch(graph, stream));
}

static void trivial_calls(int count) {
    for (int i = 0, device; i < count; i++) CHECK(hipGetDevice(&device));
}

static void capture_graph(void) {
    hipGraph_t captured;
    CHECK(hipStreamCreate(&stream));
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    for (int i = 0; i < GRAPH_KERNELS; i++) CHECK(launch(i % KERNEL_COUNT, 4, stream));
    CHECK(hipStreamEndCapture(stream, &captured));
    CHECK(hipGraphInstantiate(&graph, captured, NULL, NULL, 0));
}

// Each block is a multiple of TIMED_SHARE, so that all blocks hold as many timed launches and a median hides
// none. The blocks of the warm-up hold ten times the spans that `auto` begins with.
typedef struct { const char *name, *function; void (*run)(int); int block, warm_up_blocks; } workload_t;
static const workload_t workloads[] = {
    {"launch", "hipLaunchKernel", launches, 1024, 100},
    {"module", "hipModuleLaunchKernel", module_launches, 1024, 100},
    {"graph", "hipGraphLaunch", replays, 256, 80},
    {"trivial", "hipGetDevice", trivial_calls, 10240, 1},
};
static const workload_t *workload;

typedef struct { tracer_t callback; long period, calls; int is_bridge; } contender_t;

static double run_block(contender_t *contender) {
    // The first calls after a pause wake the device and fill the caches.
    int lead_in = workload->block / 16;
    do_nothing_times.period = contender->period;
    redirect_imports(contender->is_bridge);
    hipRegisterTracerCallback(contender->callback);
    workload->run(lead_in);
    double begin = thread_ns();
    workload->run(workload->block);
    double spent = thread_ns() - begin;
    CHECK(hipDeviceSynchronize());
    drain(contender->callback, stream);
    contender->calls += lead_in + workload->block;
    return spent / workload->block;
}

// Setting up

static tracer_t switch_off(tracer_t volatile *slot) {
    tracer_t on = *slot;
    CHECK(BRIDGE("set_detail", const char *)("off"));
    double begin = wall_seconds();
    while (*slot == on && wall_seconds() - begin < 15) sleep_ms(1);
    if (!*slot) printf("slot_emptied_ms %.0f\n", (wall_seconds() - begin) * 1e3);
    return *slot;
}

static void *obvious;

static tracer_t start_obvious(void) {
    if (!(obvious = dlopen(getenv("OBVIOUS_TRACER"), RTLD_NOW))) fprintf(stderr, "%s\n", dlerror()), exit(1);
    return ((tracer_t(*)(void))dlsym(obvious, "obvious_start"))();
}

static void finish_obvious(void) {
    uint64_t made, delivered;
    ((void (*)(uint64_t *, uint64_t *))dlsym(obvious, "obvious_finish"))(&made, &delivered);
    printf("obvious_made %lu\nobvious_delivered %lu\n", made, delivered);
}

static contender_t contender_named(const char *name, tracer_t volatile *slot) {
    if (!strcmp(name, "untraced")) return (contender_t){NULL};
    if (!strcmp(name, "none")) return (contender_t){do_nothing, 0};
    if (!strcmp(name, "some")) return (contender_t){do_nothing, TIMED_SHARE};
    if (!strcmp(name, "follows")) return (contender_t){only_follow, TIMED_SHARE};
    if (!strcmp(name, "every")) return (contender_t){do_nothing, 1};
    if (!strcmp(name, "obvious")) return (contender_t){start_obvious()};
    EXPECT(*slot != NULL, 1);
    if (!strcmp(name, "off")) return (contender_t){switch_off(slot), .is_bridge = 1};
    EXPECT(strcmp(name, "bridge"), 0);
    return (contender_t){*slot, .is_bridge = 1};
}

int main(int argc, char **argv) {
    int count = argc - 3;
    EXPECT(count > 0 && count <= MAX_TRACERS, 1);
    for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++)
        if (!strcmp(argv[1], workloads[i].name)) workload = &workloads[i];
    EXPECT(workload != NULL, 1);
    if (workload->run != trivial_calls) do_nothing_times.operation = operation_named(workload->function);
    do_nothing_times.graphs = workload->run == replays;

    tracer_t volatile *slot = find_slot();
    remember_imports();
    module = load_kernels();
    find_redirected_imports();
    if (workload->run == replays) capture_graph();
    for (int i = 0; i < workload->warm_up_blocks; i++) {
        workload->run(workload->block);
        CHECK(hipDeviceSynchronize());
    }

    contender_t contenders[MAX_TRACERS];
    int order[MAX_TRACERS];
    for (int i = 0; i < count; i++) contenders[i] = contender_named(argv[3 + i], slot), order[i] = i;
    tracer_t resident = *slot;
    drain(resident, stream);

    double end = wall_seconds() + atof(argv[2]);
    for (int round = 0; round < MIN_ROUNDS || wall_seconds() < end; round++) {
        shuffle(order, count);
        double spent[MAX_TRACERS];
        for (int i = 0; i < count; i++) spent[order[i]] = run_block(&contenders[order[i]]);
        printf("round");
        for (int i = 0; i < count; i++) printf(" %.2f", spent[i]);
        printf("\n");
    }

    redirect_imports(1);
    hipRegisterTracerCallback(resident);
    for (int i = 0; i < count; i++)
        if (!strcmp(argv[3 + i], "bridge"))
            printf("bridge_calls %ld\n", contenders[i].calls + (long)workload->warm_up_blocks * workload->block);
    if (obvious) finish_obvious();
    flush_bridge();
    pause_before_exit();
}
