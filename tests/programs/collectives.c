// Ranks that call RCCL, for the tests of collectives.
#include "hip_slot.h"
#include "host.h"
#include "rccl.h"

REGISTER_KERNELS_AT_START

#define ON(rank) rank.comm, rank.stream
#define BUFFERS(rank) rank.buffer, (char *)rank.buffer + RANK_BUFFER_BYTES / 2

static void wait_for(rank_t rank) { CHECK(hipStreamSynchronize(rank.stream)); }

static void leave(rank_t rank) {
    CHECK(NCCL(ncclCommDestroy)(rank.comm));
    join_ranks();
}

// Each kind of call once, in a request of its own. Rank 1's requests are numbered from 101.
static void every_kind(void) {
    rank_t rank = fork_ranks(2);
    uint64_t number = 100 * rank.rank;
    int peer = 1 - rank.rank;
#define IN_REQUEST(...) do { push(++number); __VA_ARGS__; wait_for(rank); pop(); end(number); } while (0)
    IN_REQUEST(CHECK(NCCL(ncclAllReduce)(BUFFERS(rank), 1000, ncclBfloat16, ncclAvg, ON(rank))));
    IN_REQUEST(CHECK(NCCL(ncclAllGather)(BUFFERS(rank), 2000, ncclFloat32, ON(rank))));
    IN_REQUEST(CHECK(NCCL(ncclReduceScatter)(BUFFERS(rank), 3000, ncclFloat16, ncclSum, ON(rank))));
    IN_REQUEST(CHECK(NCCL(ncclBroadcast)(BUFFERS(rank), 4000, ncclInt64, 1, ON(rank))));
    IN_REQUEST(CHECK(NCCL(ncclReduce)(BUFFERS(rank), 5000, ncclUint8, ncclMax, 0, ON(rank))));
    IN_REQUEST(CHECK(rank.rank ? NCCL(ncclRecv)(rank.buffer, 6000, ncclInt32, 0, ON(rank))
                               : NCCL(ncclSend)(rank.buffer, 6000, ncclInt32, 1, ON(rank))));
    IN_REQUEST(
        CHECK(NCCL(ncclGroupStart)());
        CHECK(all_reduce(rank, 7000));
        CHECK(NCCL(ncclGroupStart)());
        CHECK(all_reduce(rank, 700000));
        CHECK(NCCL(ncclGroupEnd)());
        CHECK(NCCL(ncclGroupEnd)()));
    IN_REQUEST(
        CHECK(NCCL(ncclGroupStart)());
        CHECK(NCCL(ncclSend)(rank.buffer, 8000, ncclInt8, peer, ON(rank)));
        CHECK(NCCL(ncclRecv)((char *)rank.buffer + 8000, 8000, ncclInt8, peer, ON(rank)));
        CHECK(NCCL(ncclGroupEnd)()));
    IN_REQUEST(CHECK(NCCL(ncclAllToAll)(BUFFERS(rank), 9000, ncclFloat64, ON(rank))));
    size_t counts[] = {100, 200}, own[] = {counts[rank.rank], counts[rank.rank]}, offsets[] = {0, 1000};
    IN_REQUEST(CHECK(NCCL(ncclAllToAllv)(rank.buffer, counts, offsets, (char *)rank.buffer + 65536, own, offsets,
                                         ncclFloat32, ON(rank))));
    IN_REQUEST(CHECK(NCCL(ncclGather)(BUFFERS(rank), 1100, ncclInt8, 0, ON(rank))));
    IN_REQUEST(CHECK(NCCL(ncclScatter)(BUFFERS(rank), 1200, ncclInt8, 0, ON(rank))));
    IN_REQUEST(EXPECT(NCCL(ncclBroadcast)(BUFFERS(rank), 1300, ncclInt8, 9, ON(rank)), ncclInvalidArgument));

    // The split communicator has the ranks in the opposite order.
    rank_t part = rank;
    IN_REQUEST(
        CHECK(NCCL(ncclCommSplit)(rank.comm, 0, peer, &part.comm, NULL));
        CHECK(all_reduce(part, 1400));
        wait_for(part);
        CHECK(NCCL(ncclCommAbort)(part.comm)));

    hipGraph_t graph;
    hipGraphExec_t replayable;
    IN_REQUEST(
        CHECK(hipStreamBeginCapture(rank.stream, hipStreamCaptureModeRelaxed));
        CHECK(all_reduce(rank, 1500));
        CHECK(hipStreamEndCapture(rank.stream, &graph));
        CHECK(hipGraphInstantiate(&replayable, graph, NULL, NULL, 0));
        CHECK(hipGraphLaunch(replayable, rank.stream));
        wait_for(rank);
        CHECK(hipGraphExecDestroy(replayable));
        CHECK(hipGraphDestroy(graph)));
    IN_REQUEST(CHECK(all_reduce(rank, 1600)));
    leave(rank);
}

// One process has both ranks: three groups with both, then a call for each.
static void devices(void) {
    rank_t ranks[2];
    local_ranks(ranks, 2);
    for (int round = 0; round < 4; round++) {
        if (round < 3) CHECK(NCCL(ncclGroupStart)());
        for (int i = 0; i < 2; i++) CHECK(all_reduce(ranks[i], 1024));
        if (round < 3) CHECK(NCCL(ncclGroupEnd)());
        for (int i = 0; i < 2; i++) wait_for(ranks[i]);
    }
    for (int i = 0; i < 2; i++) leave(ranks[i]);
}

// 1,200 all-reduces. Rank 0 runs each in a request, with enough kernels to use up its budget.
static void loaded(void) {
    rank_t rank = fork_ranks(2);
    for (int round = 1; round <= 1200; round++) {
        if (rank.rank == 0) push(round);
        for (int i = 0; i < 10 && rank.rank == 0; i++) CHECK(launch(GEMM, blocks_of(round), rank.stream));
        CHECK(all_reduce(rank, 1024));
        wait_for(rank);
        if (rank.rank == 0) pop(), end(round);
    }
    leave(rank);
}

// Rank 1 is late for each of 40 all-reduces, and misses the next until the test answers. Rank 0 queues
// two more behind that. With an argument, neither waits for the three before it either.
static void late(void) {
    rank_t rank = fork_ranks(2);
    for (int round = 0; round < 40; round++) {
        sleep_ms(75 * rank.rank);
        CHECK(all_reduce(rank, 1024));
        if (round < 37 || !scenario_arguments[0]) wait_for(rank);
    }
    if (rank.rank == 1) print_and_wait("stopped");
    CHECK(launch(GEMM, 1001, rank.stream));
    for (int round = 0; round < 3; round++) CHECK(all_reduce(rank, 1024));
    wait_for(rank);
    leave(rank);
}

// Rank 1 stops before the first collective, which keeps rank 0 inside its call.
static void absent(void) {
    rank_t rank = fork_ranks(2);
    if (rank.rank == 1) print_and_wait("stopped");
    CHECK(rank.rank ? NCCL(ncclRecv)(rank.buffer, 1, ncclInt8, 0, ON(rank)) : NCCL(ncclSend)(rank.buffer, 1, ncclInt8, 1, ON(rank)));
    wait_for(rank);
    leave(rank);
}

static int decline(uint32_t domain, uint32_t operation, void *data) { return DECLINE; }

// Another profiler takes rank 0's slot while its second all-reduce waits for rank 1. All goes well for a while.
static void displaced(void) {
    rank_t rank = fork_ranks(2);
    CHECK(all_reduce(rank, 1024));
    wait_for(rank);
    sleep_ms(500 * rank.rank);
    CHECK(all_reduce(rank, 1024));
    if (rank.rank == 0) hipRegisterTracerCallback(decline);
    wait_for(rank);
    sleep_ms(6000);
    leave(rank);
}

static void *join_half_a_team(void *unused) {
    ncclUniqueId id;
    ncclComm_t comm;
    CHECK(NCCL(ncclGetUniqueId)(&id));
    NCCL(ncclCommInitRank)(&comm, 2, id, 0);
    return NULL;
}

// A watchdog cancels a thread that waits for a rank that never comes.
static void cancelled(void) {
    void *result;
    pthread_t thread = start_thread(join_half_a_team);
    print_and_wait("joining");
    CHECK(pthread_cancel(thread));
    CHECK(pthread_join(thread, &result));
    _exit(result != PTHREAD_CANCELED);
}

static void settle(ncclComm_t comm, ncclResult_t status) {
    while (status == ncclInProgress) CHECK(NCCL(ncclCommGetAsyncError)(comm, &status));
    CHECK(status);
}

static void non_blocking_ranks(rank_t *ranks, ncclComm_t *comms) {
    ncclUniqueId id;
    ncclConfig_t config = NON_BLOCKING;
    CHECK(NCCL(ncclGetUniqueId)(&id));
    CHECK(NCCL(ncclGroupStart)());
    for (int i = 0; i < 2; i++) {
        CHECK(hipSetDevice(i));
        CHECK(NCCL(ncclCommInitRankConfig)(&comms[i], 2, id, i, &config) % ncclInProgress);
    }
    CHECK(NCCL(ncclGroupEnd)() % ncclInProgress);
    for (int i = 0; i < 2; i++) settle(comms[i], ncclInProgress), ranks[i] = equip_rank(i, comms[i]);
}

// Two non-blocking ranks are split, and the parts run three all-reduces.
static void non_blocking_split(void) {
    rank_t ranks[2];
    ncclComm_t comms[2], parts[2];
    non_blocking_ranks(ranks, comms);
    CHECK(NCCL(ncclGroupStart)());
    for (int i = 0; i < 2; i++) CHECK(NCCL(ncclCommSplit)(comms[i], 0, i, &parts[i], NULL) % ncclInProgress);
    CHECK(NCCL(ncclGroupEnd)() % ncclInProgress);
    for (int i = 0; i < 2; i++) {
        settle(comms[i], ncclInProgress);
        while (!(ranks[i].comm = __atomic_load_n(&parts[i], __ATOMIC_ACQUIRE))) sleep_ms(1);
        settle(ranks[i].comm, ncclInProgress);
    }
    for (int round = 0; round < 3; round++) {
        CHECK(NCCL(ncclGroupStart)());
        for (int i = 0; i < 2; i++) CHECK(all_reduce(ranks[i], 1024) % ncclInProgress);
        CHECK(NCCL(ncclGroupEnd)() % ncclInProgress);
        for (int i = 0; i < 2; i++) settle(ranks[i].comm, ncclInProgress);
        for (int i = 0; i < 2; i++) wait_for(ranks[i]);
    }
    for (int i = 0; i < 2; i++) CHECK(NCCL(ncclCommAbort)(parts[i]));
    for (int i = 0; i < 2; i++) CHECK(NCCL(ncclCommAbort)(comms[i]));
}

// Two non-blocking ranks send to each other, each in a request. A first send has to connect, so RCCL launches
// its kernel on a thread of its own. Then an all-reduce that only rank 0 calls is aborted.
static void non_blocking(void) {
    rank_t ranks[2];
    ncclComm_t comms[2];
    non_blocking_ranks(ranks, comms);
    for (int from = 0; from < 2; from++) {
        push(1 + from);
        CHECK(NCCL(ncclGroupStart)());
        CHECK(NCCL(ncclSend)(ranks[from].buffer, 1024, ncclInt8, 1 - from, ON(ranks[from])) % ncclInProgress);
        CHECK(NCCL(ncclRecv)(ranks[1 - from].buffer, 1024, ncclInt8, from, ON(ranks[1 - from])) % ncclInProgress);
        EXPECT(NCCL(ncclGroupEnd)(), ncclInProgress);
        for (int i = 0; i < 2; i++) settle(comms[i], ncclInProgress);
        for (int i = 0; i < 2; i++) wait_for(ranks[i]);
        pop(), end(1 + from);
    }
    settle(comms[0], all_reduce(ranks[0], 1024));
    for (int i = 0; i < 2; i++) CHECK(NCCL(ncclCommAbort)(comms[i]));
    wait_for(ranks[0]);
    CHECK(rocm_otel_flush(30000));
    print_and_wait("aborted");
}

SCENARIO_MAIN(SCENARIO(every_kind), SCENARIO(devices), SCENARIO(loaded), SCENARIO(late), SCENARIO(absent),
              SCENARIO(non_blocking), SCENARIO(non_blocking_split), SCENARIO(displaced), SCENARIO(cancelled))
