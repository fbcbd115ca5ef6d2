// A host that is not linked to HIP itself, and uses the dynamic loader.
#include "scenarios.h"

// The library of registering_library.c is linked or preloaded.
static void first_kernel(void) { ((void (*)(void))dlsym(RTLD_DEFAULT, "run_first_kernel"))(); }

// Opens HIP, uses it and closes it, while the library may still need to flush its streams.
static void close_hip(void) {
    void *hip = dlopen(HIP_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    run_gemm_through(hip);
    sleep_ms(200);
    CHECK(dlclose(hip));
    sleep_ms(2500);
    puts(dlerror() ? "an error is pending" : "no error is pending");
}

// Opens HIP as Python does, and marks a range if anything offers that.
static void open_hip(void) {
    int (*push)(const char *) = dlsym(RTLD_DEFAULT, "roctxRangePushA");
    if (push) push("range");
    run_gemm_through(dlopen(HIP_LIBRARY, RTLD_NOW | RTLD_LOCAL));
    print_and_wait("resting");
}

SCENARIO_MAIN(SCENARIO(first_kernel), SCENARIO(close_hip), SCENARIO(open_hip))
