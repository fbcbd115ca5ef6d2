// The launching threads' CPU time with many threads or many kernels, under the bridge and under a do-nothing tracer.
//
// usage: scale CODE_OBJECT THREADS KERNELS SECONDS
//
// Each `round` line has the nanoseconds for a launch: with one thread and one kernel, under the bridge and then
// under the other; and the same with THREADS threads, each on a stream of its own, that take KERNELS in turn.
#include <pthread.h>

#include "tracers.h"

REGISTER_KERNELS_AT_START

enum { MAX_THREADS = 16, MAX_KERNELS = 10000, BLOCK = 1024, WARM_UP_SECONDS = 3 };

static hipFunction_t functions[MAX_KERNELS];

typedef struct pool pool_t;
typedef struct { pool_t *pool; hipStream_t stream; int next[2]; double spent; } member_t;
struct pool {
    int threads, kernels, is_under_bridge;
    pthread_barrier_t start, end;
    member_t members[MAX_THREADS];
};

static void launches(member_t *member, int count) {
    int *next = &member->next[member->pool->is_under_bridge], kernels = member->pool->kernels;
    for (int i = 0; i < count; i++) {
        CHECK(hipModuleLaunchKernel(functions[*next], 4, 1, 1, BLOCK_SIZE, 1, 1, 0, member->stream, kernel_arguments(), NULL));
        if (++*next == kernels) *next = 0;
    }
}

static void *serve(void *argument) {
    for (member_t *member = argument;;) {
        pthread_barrier_wait(&member->pool->start);
        launches(member, BLOCK / 16);
        double begin = thread_ns();
        launches(member, BLOCK);
        member->spent = thread_ns() - begin;
        CHECK(hipStreamSynchronize(member->stream));
        pthread_barrier_wait(&member->pool->end);
    }
    return NULL;
}

static void start(pool_t *pool) {
    CHECK(pthread_barrier_init(&pool->start, NULL, pool->threads + 1));
    CHECK(pthread_barrier_init(&pool->end, NULL, pool->threads + 1));
    for (member_t *member = pool->members; member < pool->members + pool->threads; member++) {
        pthread_t thread;
        member->pool = pool;
        CHECK(hipStreamCreate(&member->stream));
        CHECK(pthread_create(&thread, NULL, serve, member));
    }
}

static long bridge_calls;

static double run_block(pool_t *pool, tracer_t tracer) {
    pool->is_under_bridge = tracer != do_nothing;
    hipRegisterTracerCallback(tracer);
    pthread_barrier_wait(&pool->start);
    pthread_barrier_wait(&pool->end);
    double spent = 0;
    for (int i = 0; i < pool->threads; i++) spent += pool->members[i].spent, drain(tracer, pool->members[i].stream);
    bridge_calls += pool->is_under_bridge * pool->threads * (BLOCK + BLOCK / 16);
    return spent / (pool->threads * BLOCK);
}

int main(int argc, char **argv) {
    EXPECT(argc, 5);
    static pool_t pools[2] = {{.threads = 1, .kernels = 1}};
    pools[1].threads = atoi(argv[2]), pools[1].kernels = atoi(argv[3]);
    EXPECT(pools[1].threads <= MAX_THREADS && pools[1].kernels <= MAX_KERNELS, 1);
    do_nothing_times.operation = operation_named("hipModuleLaunchKernel"), do_nothing_times.period = TIMED_SHARE;

    tracer_t volatile *slot = find_slot();
    hipModule_t module;
    CHECK(hipModuleLoad(&module, argv[1]));
    for (int n = 0; n < pools[1].kernels; n++) {
        char name[16];
        snprintf(name, sizeof name, "k%04d", n);
        CHECK(hipModuleGetFunction(&functions[n], module, name));
    }
    start(&pools[0]), start(&pools[1]);

    tracer_t tracers[] = {*slot, do_nothing};
    EXPECT(tracers[0] != NULL, 1);
    int order[] = {0, 1, 2, 3};
    double warm = wall_seconds() + WARM_UP_SECONDS, end = warm + atof(argv[4]);
    for (int round = 0; round < MIN_ROUNDS || wall_seconds() < end;) {
        shuffle(order, 4);
        double spent[4];
        for (int i = 0; i < 4; i++) spent[order[i]] = run_block(&pools[order[i] / 2], tracers[order[i] % 2]);
        if (wall_seconds() > warm) round++, printf("round %.2f %.2f %.2f %.2f\n", spent[0], spent[1], spent[2], spent[3]);
    }

    hipRegisterTracerCallback(tracers[0]);
    printf("bridge_calls %ld\n", bridge_calls);
    flush_bridge();
    pause_before_exit();
}
