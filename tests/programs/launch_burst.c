// launch_burst THREADS LAUNCHES: each thread launches on a stream of its own, the GPUs taken in turn.
//
// No two launches have the same grid, and neighbours differ widely. Each thread prints its id and number.
#include <pthread.h>
#include <unistd.h>

#include "hip.h"

REGISTER_KERNELS_AT_START

enum { STRIDE = 7919 };
static long threads, launches;
static int gpus;

static void *work(void *argument) {
    long thread = (long)argument;
    hipStream_t stream;
    CHECK(hipSetDevice(thread % gpus));
    CHECK(hipStreamCreate(&stream));
    for (long i = 0; i < launches; i++) {
        long number = thread * launches + i;
        CHECK(launch(number % KERNEL_COUNT, 1001 + number * STRIDE % (threads * launches), stream));
    }
    CHECK(hipStreamSynchronize(stream));
    printf("%d %ld\n", gettid(), thread);
    return NULL;
}

int main(int argc, char **argv) {
    threads = number_argument(argc, argv, 1, 1);
    launches = number_argument(argc, argv, 2, 10);
    CHECK(hipGetDeviceCount(&gpus));
    pthread_t workers[threads];
    for (long i = 0; i < threads; i++) CHECK(pthread_create(&workers[i], NULL, work, (void *)i));
    for (long i = 0; i < threads; i++) CHECK(pthread_join(workers[i], NULL));
    pause_before_exit();
}
