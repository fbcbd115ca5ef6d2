// usage: collective SECONDS
//
// One rank's all-reduces on the real RCCL, in blocks that take turns: untraced, linked, through dlsym, and under a
// tracer and a plugin that do nothing. Each `round` line has the nanoseconds for one call in each, in that order.
//
// An untraced block empties HIP's slot, calls RCCL's own function, and clears RCCL's mask of the events for its
// plugin. To get at that, the program is the plugin, and hands everything to the bridge's.
#include <string.h>

#include "rccl.h"
#include "tracers.h"

REGISTER_KERNELS_AT_START

enum { UNTRACED, LINKED, OPENED, FLOOR, WAYS, BLOCK = 256, LEAD_IN = 16 };

typedef int init_t(void **context, int *mask, const char *name, uint64_t hash, int nodes, int size, int rank, void *log);
struct {
    const char *name;
    init_t *init;
    int (*start)(void *context, void **event, void *descriptor), (*stop)(void *event);
    void *others[2];
} ncclProfiler_v4, bridge;
static int *event_mask;
static tracer_t volatile *slot;

static int init(void **context, int *mask, const char *name, uint64_t hash, int nodes, int size, int rank, void *log) {
    return bridge.init(context, event_mask = mask, name, hash, nodes, size, rank, log);
}

// RCCL reports a plan's tasks only if the plan's event has a handle.
static int ignore_start(void *context, void **event, void *descriptor) { return *event = context, 0; }
static int ignore_stop(void *event) { return 0; }

static double run_block(__typeof__(&ncclAllReduce) reduce, rank_t rank) {
    double begin = 0;
    for (int i = 0; i < LEAD_IN + BLOCK; i++) {
        if (i == LEAD_IN) begin = thread_ns();
        CHECK(reduce(rank.buffer, rank.buffer, 1024, ncclFloat32, ncclSum, rank.comm, rank.stream));
    }
    double spent = thread_ns() - begin;
    CHECK(hipStreamSynchronize(rank.stream));
    drain(*slot, rank.stream);
    return spent / BLOCK;
}

int main(int argc, char **argv) {
    EXPECT(argc, 2);
    memcpy(&bridge, dlsym(RTLD_NEXT, "ncclProfiler_v4"), sizeof bridge);
    ncclProfiler_v4 = bridge, ncclProfiler_v4.init = init;
    slot = find_slot();
    rank_t ranks[2];
    local_ranks(ranks, 2);
    CHECK(ncclGroupStart());
    for (int i = 0; i < 2; i++) CHECK(all_reduce(ranks[i], 1024));
    CHECK(ncclGroupEnd());
    CHECK(hipSetDevice(0));

    __typeof__(&ncclAllReduce) own = dlsym(dlopen(getenv("RCCL_LIBRARY"), RTLD_NOW), "ncclAllReduce");
    tracer_t tracer = *slot;
    int mask = *event_mask, order[] = {UNTRACED, LINKED, OPENED, FLOOR};
    // The first collectives are all exported.
    run_block(ncclAllReduce, ranks[0]);
    long traced = 2 + LEAD_IN + BLOCK;
    double end = wall_seconds() + atof(argv[1]);
    for (int round = 0; round < MIN_ROUNDS || wall_seconds() < end; round++) {
        shuffle(order, WAYS);
        double spent[WAYS];
        for (int i = 0; i < WAYS; i++) {
            int way = order[i];
            hipRegisterTracerCallback(way == UNTRACED ? NULL : way == FLOOR ? do_nothing : tracer);
            ncclProfiler_v4.start = way == FLOOR ? ignore_start : bridge.start;
            ncclProfiler_v4.stop = way == FLOOR ? ignore_stop : bridge.stop;
            *event_mask = way == UNTRACED ? 0 : mask;
            spent[way] = run_block(way == LINKED ? ncclAllReduce : own, ranks[0]);
        }
        traced += 2 * (LEAD_IN + BLOCK);
        printf("round %.2f %.2f %.2f %.2f\n", spent[UNTRACED], spent[LINKED], spent[OPENED], spent[FLOOR]);
    }
    hipRegisterTracerCallback(tracer);
    printf("traced %ld\n", traced);
    flush_bridge();
    pause_before_exit();
}
