// Steps through the C API. A kernel that is meant for step N has the grid of request 1000 + N.
#include "requests.h"

REGISTER_KERNELS_AT_START

static uint64_t number;

static void begin(const char *name, const rocm_otel_request *requests, size_t count) {
    rocm_otel_step step = {sizeof step, name, number, requests, count, sizeof *requests};
    CHECK(rocm_otel_begin_step(&step));
}

static void *backward(void *unused) {
    work(1000 + number);
    return NULL;
}

static void *own_request(void *unused) {
    push(1);
    work(1);
    pop();
    return NULL;
}

static void *end_step(void *unused) {
    CHECK(hipDeviceSynchronize());
    CHECK(rocm_otel_end_step());
    return NULL;
}

static void threads(void) {
    push(2);
    for (number = 0; number < 3; number++) {
        begin("train", NULL, 0);  // Ends the step before.
        work(1000 + number);
        on_threads(2, backward);
        on_threads(1, own_request);
    }
    on_threads(1, end_step);
    work(2);
    pop();
    work(NONE);
}

static void many(long kernels_each) {
    for (number = 0; number < 300; number++) {
        begin(NULL, NULL, 0);
        for (long i = 0; i < kernels_each; i++) work(1000 + number);
        end_step(NULL);
    }
}

static void light(void) { many(1); }
static void heavy(void) { many(8); }

static rocm_otel_request served(uint64_t which, uint8_t flags, const char *phase, double weight) {
    rocm_otel_context context = request(which);
    rocm_otel_request part = {.flags = flags, .phase = phase, .weight = weight};
    memcpy(part.trace_id, context.trace_id, 16);
    memcpy(part.span_id, context.span_id, 8);
    return part;
}

// 2,000 steps serve three requests, the last of them unsampled. Step 1,234 is slow.
static void serving(void) {
    CHECK(hipDeviceSynchronize());
    for (number = 0; number < 2000; number++) {
        rocm_otel_request batch[] = {
            served(1, ROCM_OTEL_SAMPLED, number == 0 ? "prefill" : "decode", 0),
            served(2, ROCM_OTEL_SAMPLED, NULL, 3),
            served(3, 0, "decode", 4),
        };
        begin("batch", batch, 3);
        work(1000);
        if (number == 1234) sleep_ms(500);
        if (number % 50 == 49) CHECK(hipDeviceSynchronize());
        CHECK(rocm_otel_end_step());
    }
    for (int i = 1; i <= 3; i++) end(i);
}

static void crowded(void) {
    static rocm_otel_request batch[1500];
    for (int i = 0; i < 1500; i++) batch[i] = served(2000 + i, ROCM_OTEL_SAMPLED, NULL, 1);
    work(NONE);
    begin("crowded", batch, 1500);
    work(1000);
    end_step(NULL);
}

// Each of its requests is in a phase of its own.
static void many_phases(void) {
    static rocm_otel_request batch[200];
    static char phases[200][4];
    for (int i = 0; i < 200; i++) sprintf(phases[i], "%d", i), batch[i] = served(2000 + i, ROCM_OTEL_SAMPLED, phases[i], 1);
    work(NONE);
    begin("phases", batch, 200);
    work(1000);
    end_step(NULL);
}

// So many requests are open at once, and each has a kernel in each of two rounds.
static void many_open(void) {
    for (int round = 1; round <= 2; round++)
        for (int which = 1; which <= 20000; which++) {
            push(which), work(NONE), pop();
            if (round == 2) end(which);
            if (which % 1000 == 0) CHECK(hipDeviceSynchronize());
        }
}

int main(int argc, char **argv) {
    RUN_IF_NAMED(threads)
    RUN_IF_NAMED(light)
    RUN_IF_NAMED(heavy)
    RUN_IF_NAMED(serving)
    RUN_IF_NAMED(crowded)
    RUN_IF_NAMED(many_phases)
    RUN_IF_NAMED(many_open)
    return 2;
}
