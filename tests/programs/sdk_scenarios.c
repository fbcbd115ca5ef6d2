// What only matters with rocprofiler-sdk in the process.
#include <unistd.h>

#include "scenarios.h"

REGISTER_KERNELS_AT_START

// Calls ROCTx through its table, as a program does that has looked its functions up.
static void markers(void) {
    struct {
        void (*mark)(const char *);
        int (*push)(const char *), (*pop)(void);
        uint64_t (*start)(const char *);
        void (*stop)(uint64_t);
    } *roctx = ((void *(*)(void))dlsym(RTLD_DEFAULT, "register_roctx"))();
    CHECK(hipInit(0));
    uint64_t range = roctx->start("started");
    roctx->push("outer");
    roctx->push("inner");
    CHECK(launch(GEMM, 1001, NULL));
    roctx->pop();
    roctx->mark("a mark");
    CHECK(hipDeviceSynchronize());
    roctx->pop();
    roctx->stop(range);
}

static void unawaited(void) {
    for (int i = 1; i <= 20; i++) CHECK(launch(GEMM, 1000 + i, NULL));
}

static void thread_names(void) {
    char command[64];
    snprintf(command, sizeof command, "cat /proc/%d/task/*/comm", getpid());
    EXPECT(system(command), 0);
}

static void late_tool(void) {
    CHECK(hipInit(0));
    if (!dlopen(scenario_arguments[0], RTLD_LAZY)) errx(1, "%s", dlerror());
}

// Starts another copy of the SDK, as a library that has brought its own would.
static void second_sdk(void) {
    CHECK(launch(GEMM, 1001, NULL));
    void *sdk = dlopen(scenario_arguments[0], RTLD_LAZY | RTLD_LOCAL), *table = NULL;
    int (*set_table)(const char *, uint64_t, uint64_t, void **, uint64_t) = dlsym(sdk, "rocprofiler_set_api_table");
    set_table("rocdecode", 0, 0, &table, 1);
    CHECK(launch(GEMM, 1002, NULL));
    CHECK(hipDeviceSynchronize());
}

SCENARIO_MAIN(SCENARIO(markers), SCENARIO(unawaited), SCENARIO(thread_names), SCENARIO(late_tool), SCENARIO(second_sdk))
