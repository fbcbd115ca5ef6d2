// Ranks whose collectives take RCCL's DDA path and its plans in turn. For rccl_stand_in.c.
#include "host.h"
#include "rccl.h"

#define ON(rank) rank.comm, rank.stream
#define BUFFERS(rank) rank.buffer, (char *)rank.buffer + RANK_BUFFER_BYTES / 2

enum { SMALL = 1024, LARGE = 1 << 20 };

static void leave(rank_t rank) {
    CHECK(hipStreamSynchronize(rank.stream));
    CHECK(NCCL(ncclCommDestroy)(rank.comm));
    join_ranks();
}

static void every_kind(void) {
    rank_t rank = fork_ranks(2);
    for (int round = 0; round < 4; round++) CHECK(all_reduce(rank, round % 2 ? LARGE : SMALL));
    CHECK(NCCL(ncclGroupStart)());
    CHECK(all_reduce(rank, SMALL));
    CHECK(NCCL(ncclGroupEnd)());
    EXPECT(NCCL(ncclAllReduce)(BUFFERS(rank), SMALL, ncclInt8, ncclSum, ON(rank)), ncclInvalidArgument);
    CHECK(all_reduce(rank, SMALL));
    CHECK(NCCL(ncclAllGather)(BUFFERS(rank), 100, ncclFloat32, ON(rank)));
    CHECK(NCCL(ncclReduceScatter)(BUFFERS(rank), 200, ncclFloat32, ncclSum, ON(rank)));
    CHECK(NCCL(ncclAlltoAll)(BUFFERS(rank), 300, ncclFloat32, ON(rank)));
    CHECK(NCCL(ncclAlltoAll)(BUFFERS(rank), LARGE, ncclFloat32, ON(rank)));
    CHECK(NCCL(ncclAllToAll)(BUFFERS(rank), 400, ncclFloat32, ON(rank)));
    size_t counts[] = {10, 20}, offsets[] = {0, 100};
    CHECK(NCCL(ncclAlltoAllv)(rank.buffer, counts, offsets, rank.buffer, counts, offsets, ncclFloat32, ON(rank)));
    leave(rank);
}

// Rank 1 has tracing off for the first five of eight all-reduces.
static void switched_on_late(void) {
    rank_t rank = fork_ranks(2);
    for (int round = 0; round < 8; round++) {
        if (rank.rank == 1 && round % 5 == 0) CHECK(rocm_otel_set_detail(round ? "auto" : "off"));
        CHECK(all_reduce(rank, (round % 2 ? LARGE : SMALL) + round));
        CHECK(hipStreamSynchronize(rank.stream));
    }
    leave(rank);
}

// One process has both ranks, so that what a plugin prints has one order.
static void devices(void) {
    rank_t ranks[2];
    local_ranks(ranks, 2);
    for (int round = 0; round < 4; round++)
        for (int i = 0; i < 2; i++) CHECK(all_reduce(ranks[i], round % 2 ? LARGE : SMALL));
    for (int i = 0; i < 2; i++) leave(ranks[i]);
}

// One group of 81,920 calls, which the stand-in has no room for unless it refuses them.
static void huge_group(void) {
    rank_t rank;
    local_ranks(&rank, 1);
    CHECK(NCCL(ncclGroupStart)());
    for (int call = 0; call < 81920; call++)
        EXPECT(NCCL(ncclAllReduce)(BUFFERS(rank), SMALL, ncclInt8, ncclSum, ON(rank)), ncclInvalidArgument);
    CHECK(NCCL(ncclGroupEnd)());
    leave(rank);
}

SCENARIO_MAIN(SCENARIO(every_kind), SCENARIO(switched_on_late), SCENARIO(devices), SCENARIO(huge_group))
