// Another profiler takes HIP's slot and gives it up, over and over, while kernels are in flight.
#include "hip_slot.h"
#include "host.h"

REGISTER_KERNELS_AT_START

static _Atomic int stop, calls_seen;

static int count_calls(uint32_t domain, uint32_t operation, void *data) {
    calls_seen += domain == DOMAIN_API;
    return DECLINE;
}

static void *keep_launching(void *unused) {
    while (!stop) {
        for (int i = 0; i < 20; i++) CHECK(launch(GEMM, 1001, NULL));
        CHECK(hipDeviceSynchronize());
    }
    return NULL;
}

static void come_and_go(void) {
    run_kernel(1001);
    pthread_t thread = start_thread(keep_launching);
    for (int round = 0; round < 20; round++) {
        calls_seen = 0;
        hipRegisterTracerCallback(count_calls);
        while (calls_seen < 100) sleep_ms(1);
        hipRegisterTracerCallback(NULL);
        sleep_ms(5);
    }
    tell_and_wait("profiled");
    stop = 1;
    pthread_join(thread, NULL);
}

PLAY_ONE_OF(SCENE(come_and_go))
