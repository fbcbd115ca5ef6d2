// Requests and steps that are not sampled, of which some are worth having. A workgroup must take 1 µs.
#include "requests.h"
#include "scenarios.h"

REGISTER_KERNELS_AT_START

enum { UNITS = 100, KERNELS = 8, SLOW = 70, FAILED = 80 };

static void work_of(int number) {
    for (int i = 0; i < KERNELS; i++) CHECK(launch(i ? GEMM : SOFTMAX, number == SLOW && !i ? 600001 : 501, NULL));
    if (number == FAILED) EXPECT(hipSetDevice(99) != hipSuccess, 1);
    CHECK(hipStreamSynchronize(NULL));
}

static void run_steps(int first, int end) {
    for (int number = first; number < end; number++) {
        CHECK(rocm_otel_begin_step(&(rocm_otel_step){sizeof(rocm_otel_step), "batch", number}));
        work_of(number);
        CHECK(rocm_otel_end_step());
    }
}

static void steps(void) { run_steps(0, UNITS); }

static void requests(void) {
    for (int number = 1; number <= UNITS; number++) {
        push(number);
        work_of(number);
        pop(), end(number);
    }
}

// Request N is alone in five steps.
static void batched(void) {
    for (int number = 1, step = 0; number <= UNITS; number++) {
        rocm_otel_context context = request(number);
        rocm_otel_request part = {.flags = ROCM_OTEL_SAMPLED, .phase = "decode", .weight = 1};
        memcpy(part.trace_id, context.trace_id, 16), memcpy(part.span_id, context.span_id, 8);
        for (int i = 0; i < 5; i++) {
            CHECK(rocm_otel_begin_step(&(rocm_otel_step){sizeof(rocm_otel_step), "batch", step++, &part, 1, sizeof part}));
            CHECK(launch(SOFTMAX, number == SLOW && i == 3 ? 600001 : 501, NULL));
            CHECK(launch(GEMM, 3501, NULL));
            CHECK(hipStreamSynchronize(NULL));
            CHECK(rocm_otel_end_step());
        }
        CHECK(rocm_otel_end_request(&part, sizeof part));
    }
}

// Runs as many steps as each line of input says, after a pause.
static void on_demand(void) {
    int next = 1000;
    for (const char *line; (line = print_and_wait("ready")); next += atoi(line)) {
        sleep_ms(3000);
        run_steps(next, next + atoi(line));
        sleep_ms(500);
    }
}

// Steps of 1,000 launches each. It waits after a fifth of them, and after all.
static void endless(void) {
    for (int number = 0; number < 500; number++) {
        CHECK(rocm_otel_begin_step(&(rocm_otel_step){sizeof(rocm_otel_step), "batch", number}));
        for (int i = 0; i < 1000; i++) CHECK(launch(GEMM, 1, NULL));
        CHECK(hipStreamSynchronize(NULL));
        CHECK(rocm_otel_end_step());
        if (number % 400 == 99) {
            CHECK(rocm_otel_flush(60000));
            print_and_wait("ready");
        }
    }
}

// Two ranks that never wait for each other. Only rank 1 has the slow step.
static void ranks(void) {
    int rank = atoi(scenario_arguments[0]);
    CHECK(rocm_otel_set_rank(rank, rank, 2));
    run_steps(1000, 1060);
    print_and_wait("ready");
    CHECK(rocm_otel_begin_step(&(rocm_otel_step){sizeof(rocm_otel_step), "batch", 5000}));
    work_of(rank ? SLOW : 0);
    CHECK(rocm_otel_end_step());
    print_and_wait("ready");
}

SCENARIO_MAIN(SCENARIO(steps), SCENARIO(requests), SCENARIO(batched), SCENARIO(on_demand), SCENARIO(endless),
              SCENARIO(ranks))
