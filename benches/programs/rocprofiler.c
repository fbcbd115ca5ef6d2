// The bridge's work for each record of the stand-in SDK, whose launches stop short of HIP. A call is one
// record, and its kernel another.
//
//   rocprofiler time ROUNDS     prints, for each round, the nanoseconds a record of this thread and of the whole process
//   rocprofiler memory RECORDS  prints the resident KiB after a tenth of the records, and after all
#include <string.h>
#include <unistd.h>

#include "bench.h"

REGISTER_KERNELS_AT_START

enum { BLOCK = 20000 };

static uint64_t (*pretend)(void);
static hipStream_t stream;

// Returns the records so far. The flush keeps the rings from filling, which would save the bridge work.
static double block(double *thread, double *process) {
    double began[] = {thread_ns(), clock_ns(CLOCK_PROCESS_CPUTIME_ID)};
    for (int i = 0; i < BLOCK; i++) CHECK(launch(GEMM, 1001, stream));
    double records = pretend();
    *thread = thread_ns() - began[0];
    flush_bridge();
    *process = clock_ns(CLOCK_PROCESS_CPUTIME_ID) - began[1];
    return records;
}

static long resident_kib(void) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    EXPECT(fscanf(file, "%*d %ld", &pages), 1);
    fclose(file);
    return pages * (getpagesize() / 1024);
}

int main(int argc, char **argv) {
    void (*exchange)(void) = dlsym(RTLD_DEFAULT, "stand_in_exchange");
    pretend = dlsym(RTLD_DEFAULT, "stand_in_pretend");
    double count = number_argument(argc, argv, 2, 0), thread[2], process[2];
    CHECK(hipStreamCreate(&stream));
    CHECK(launch(GEMM, 1001, stream));
    CHECK(hipStreamSynchronize(stream));
    pretend();
    block(thread, process);
    if (!strcmp(argv[1], "memory")) {
        while (block(thread, process) < count / 10) {}
        printf("early %ld\n", resident_kib());
        while (block(thread, process) < count) {}
        return printf("late %ld\n", resident_kib()), 0;
    }
    for (int round = 0; round < count; round++) {
        double before = pretend(), records = block(thread, process) - before;
        exchange();
        block(thread + 1, process + 1);
        exchange();
        printf("%.1f %.1f\n", (thread[0] - thread[1]) / records, (process[0] - process[1]) / records);
    }
}
