// Produces timestamps that a tracer can't trust.
#include "hip_slot.h"
#include "host.h"

REGISTER_KERNELS_AT_START

typedef struct { record_t head; uint64_t begin, end; } timed_record_t;

static tracer_t real;

// Of four kernels, one overlaps the one before by 30 ns, one has zero times, and one has them reversed.
static int spoil(uint32_t domain, uint32_t operation, void *data) {
    static _Atomic uint64_t count, last_end;
    timed_record_t *record = data;
    if (domain == DOMAIN_OPS && operation == 0 && data > RECORD_FOLLOWS) {
        uint64_t begin = record->begin, end = record->end, before = last_end;
        last_end = end;
        switch (count++ % 4) {
        case 1: record->begin = before - 30; break;
        case 2: record->begin = record->end = 0; break;
        case 3: record->begin = end, record->end = begin; break;
        }
    }
    return real(domain, operation, data);
}

static void impossible(void) {
    tracer_t volatile *slot = find_slot();
    CHECK(hipInit(0));
    if ((real = *slot)) *slot = spoil;
    for (unsigned i = 0; i < 400; i++) CHECK(launch(GEMM, 1001 + i, NULL));
    CHECK(hipDeviceSynchronize());
}

// Runs kernels for five seconds, and writes the wall time before each launch to its standard error.
static void drifting(void) {
    run_kernel(1001);
    for (unsigned i = 0; i < 50; i++) {
        struct timespec now;
        sleep_ms(100);
        clock_gettime(CLOCK_REALTIME, &now);
        run_kernel(1002 + i);
        fprintf(stderr, "wall %ld%09ld\n", now.tv_sec, now.tv_nsec);
    }
}

SCENARIO_MAIN(SCENARIO(impossible), SCENARIO(drifting))
