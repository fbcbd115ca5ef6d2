// A training job of two ranks, in which things go wrong as the test says. Each line of input is answered once
// both ranks have executed it and exported.
//
//   even STEPS   the ranks keep pace
//   late STEPS   rank 1 comes late to each collective
//   miss         rank 0 queues a collective, and rank 1 does not
//   join         rank 1 catches up
#include "rccl.h"
#include "requests.h"

REGISTER_KERNELS_AT_START

enum { LATE_MS = 1000, COPY_BYTES = 1 << 16 };

static void step(rank_t rank, long late_ms) {
    static uint64_t number;
    static char batch[COPY_BYTES];
    // An unsampled request gives the dashboard's panels of requests their data.
    rocm_otel_request served = {.trace_id = {1}, .span_id = {1, number, number >> 8}, .phase = "prefill"};
    rocm_otel_step step = {sizeof step, "train", number++, &served, 1, sizeof served};
    CHECK(rocm_otel_begin_step(&step));
    CHECK(hipMemcpyAsync(rank.buffer, batch, sizeof batch, hipMemcpyHostToDevice, rank.stream));
    CHECK(launch(rank.rank ? ATTENTION : GEMM, blocks_of(NONE), rank.stream));
    sleep_ms(late_ms);
    CHECK(all_reduce(rank, 1024));
    CHECK(hipStreamSynchronize(rank.stream));
    CHECK(rocm_otel_end_step());
    CHECK(rocm_otel_end_request(&served, sizeof served));
}

static void execute(rank_t rank, const char *line) {
    long steps;
    if (sscanf(line, "even %ld", &steps) == 1) {
        while (steps--) step(rank, 0);
    } else if (sscanf(line, "late %ld", &steps) == 1) {
        while (steps--) step(rank, rank.rank * LATE_MS);
    } else if (!strcmp(line, "miss\n")) {
        if (rank.rank == 0) CHECK(all_reduce(rank, 1024));
        return;  // A flush would wait for that.
    } else {
        EXPECT(strcmp(line, "join\n"), 0);
        if (rank.rank == 1) CHECK(all_reduce(rank, 1024));
        CHECK(hipStreamSynchronize(rank.stream));
    }
    CHECK(rocm_otel_flush(100000));
}

int main(void) {
    int orders[2], answers[2];
    CHECK(pipe(orders));
    CHECK(pipe(answers));
    rank_t rank = fork_ranks(2);
    char line[64] = "ready";
    if (rank.rank == 0) {
        for (const char *order; (order = print_and_wait("ready"));) {
            snprintf(line, sizeof line, "%.63s", order);
            EXPECT(write(orders[1], line, sizeof line), sizeof line);
            execute(rank, line);
            EXPECT(read(answers[0], line, 1), 1);
        }
        close(orders[1]);
    } else {
        close(orders[1]);
        while (read(orders[0], line, sizeof line) == sizeof line) {
            execute(rank, line);
            EXPECT(write(answers[1], line, 1), 1);
        }
    }
    CHECK(NCCL(ncclCommDestroy)(rank.comm));
    join_ranks();
    pause_before_exit();
}
