// For a build with a sanitizer. Each scenario runs ten kernels, and some then make a mistake.
//
// With OWN_DEFAULTS it has default options for AddressSanitizer.
#include "host.h"

REGISTER_KERNELS_AT_START

#ifdef OWN_DEFAULTS
const char *__asan_default_options(void) { return "detect_leaks=0:exitcode=43"; }
#endif

static void *run_five(void *unused) {
    use_api(1);
    for (int i = 0; i < 5; i++) run_kernel(1001);
    return NULL;
}

static void correct(void) {
    run_five(NULL);
    CHECK(pthread_join(start_thread(run_five), NULL));
    CHECK(rocm_otel_flush(60000));
    // This replaces the list of variables that the library has made.
    CHECK(setenv("DONE", "1", 1));
    CHECK(unsetenv("NCCL_PROFILER_PLUGIN"));
}

static void overflow(void) {
    correct();
    volatile char *volatile block = malloc(8);
    block[8] = 1;
}

static void *lose_a_block(void *unused) {
    void *volatile block = malloc(4321);
    return block = NULL, block;
}

static void leak(void) {
    correct();
    CHECK(pthread_join(start_thread(lose_a_block), NULL));
}

SCENARIO_MAIN(SCENARIO(correct), SCENARIO(overflow), SCENARIO(leak))
