// Prints samples of the nanoseconds that a push and a pop of a context take, with HIP started.
#include "bench.h"

enum { SAMPLES = 101, PAIRS = 50000 };

int main(void) {
    int (*push)(const uint8_t *, const uint8_t *, uint8_t) =
        BRIDGE("push_context", const uint8_t *, const uint8_t *, uint8_t);
    int (*pop)(void) = BRIDGE("pop_context", void);
    if (!push || !pop) return puts("skip: this library has no rocm_otel_push_context"), 0;
    CHECK(hipDeviceSynchronize());

    uint64_t trace_id[2] = {1, 1}, span_id = 1;
    for (int sample = 0; sample < SAMPLES; sample++) {
        double begin = thread_ns();
        for (int i = 0; i < PAIRS; i++, trace_id[1]++, span_id++) {
            CHECK(push((uint8_t *)trace_id, (uint8_t *)&span_id, 1));
            CHECK(pop());
        }
        printf("%.2f\n", (thread_ns() - begin) / PAIRS);
    }
}
