// Ranks that wait for each other, for the tests of the virtual GPU.
#include "rccl.h"
#include "scenarios.h"

REGISTER_KERNELS_AT_START

// Two processes run three all-reduces. Rank 1 enters the last when the test says so.
static void late_process(void) {
    rank_t rank = fork_ranks(2);
    for (int round = 0; round < 3; round++) {
        if (round == 2 && rank.rank == 1) print_and_wait("late");
        CHECK(all_reduce(rank, 1024));
        if (round == 2 && rank.rank == 0) puts("waiting"), fflush(stdout);
        CHECK(hipStreamSynchronize(rank.stream));
    }
    CHECK(NCCL(ncclCommDestroy)(rank.comm));
    join_ranks();
}

// Runs a kernel on another stream of each GPU, and ends the program unless `waiting` is then still at work.
static void pass(rank_t waiting) {
    for (int gpu = 0; gpu < 2; gpu++) {
        CHECK(hipSetDevice(gpu));
        // Streams of one priority share a few queues.
        hipStream_t stream;
        CHECK(hipStreamCreateWithPriority(&stream, hipStreamNonBlocking, -1));
        CHECK(launch(GEMM, 1001, stream));
        CHECK(hipStreamSynchronize(stream));
    }
    sleep_ms(50);
    EXPECT(hipStreamQuery(waiting.stream), hipErrorNotReady);
}

static void synchronize(rank_t *ranks) {
    for (int i = 0; i < 2; i++) CHECK(hipStreamSynchronize(ranks[i].stream));
}

static ncclResult_t transfer(rank_t rank) {
    if (rank.rank == 0) return NCCL(ncclRecv)(rank.buffer, 1 << 20, ncclInt8, 1, rank.comm, rank.stream);
    return NCCL(ncclSend)(rank.buffer, 1 << 20, ncclInt8, 0, rank.comm, rank.stream);
}

static ncclResult_t reduce(rank_t rank) { return all_reduce(rank, 1024); }

// One process has both ranks. Rank 1 is late for an all-reduce and for a send, then misses an all-reduce.
static void late_stream(void) {
    rank_t ranks[2];
    local_ranks(ranks, 2);
    ncclResult_t (*operations[])(rank_t) = {reduce, transfer};
    for (int i = 0; i < 2; i++) {
        // The first use connects the ranks, for which both must call at once.
        CHECK(NCCL(ncclGroupStart)());
        for (int number = 0; number < 2; number++) CHECK(operations[i](ranks[number]));
        CHECK(NCCL(ncclGroupEnd)());
        synchronize(ranks);

        CHECK(NCCL(ncclGroupStart)());
        for (int number = 0; number < 2; number++) {
            CHECK(hipSetDevice(number));
            if (number == 1) CHECK(launch(SCALE, 2001, ranks[1].stream));
            CHECK(operations[i](ranks[number]));
        }
        CHECK(NCCL(ncclGroupEnd)());
        pass(ranks[0]);
        release_stall();
        synchronize(ranks);
        renew_stall();
    }
    CHECK(hipSetDevice(1));
    CHECK(launch(SCALE, 2001, ranks[1].stream));
    CHECK(NCCL(ncclGroupStart)());
    for (int number = 0; number < 2; number++) CHECK(reduce(ranks[number]));
    CHECK(NCCL(ncclGroupEnd)());
    pass(ranks[0]);
    CHECK(NCCL(ncclCommAbort)(ranks[0].comm));
    CHECK(hipStreamSynchronize(ranks[0].stream));
    _exit(0);
}

SCENARIO_MAIN(SCENARIO(late_process), SCENARIO(late_stream))
