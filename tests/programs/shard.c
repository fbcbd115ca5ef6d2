// One of several processes that work on the same numbered requests, as the shards of a model do. Each line of
// input is answered once its work has been exported.
//
//   serve FIRST LAST         a kernel for each of these requests
//   fail NUMBER              a call that fails, in this request
//   stall NUMBER             waits, in this request, for a kernel that the test holds
//   pace FIRST LAST MILLIS   20 kernels and a copy for each, with a pause after it
#include "requests.h"

REGISTER_KERNELS_AT_START

enum { STALLED_BLOCKS = 2, PACED_KERNELS = 20 };

static void finish_request(long number) {
    CHECK(hipDeviceSynchronize());
    pop(), end(number);
}

static void execute(const char *line) {
    static char prompt[4096];
    static void *buffer;
    long first, last, pause;
    if (sscanf(line, "serve %ld %ld", &first, &last) == 2) {
        for (long number = first; number <= last; number++) push(number), work(number), finish_request(number);
    } else if (sscanf(line, "fail %ld", &first) == 1) {
        void *address;
        push(first);
        EXPECT(hipMalloc(&address, 1ul << 50), hipErrorOutOfMemory);
        finish_request(first);
    } else if (sscanf(line, "stall %ld", &first) == 1) {
        push(first);
        CHECK(launch(GEMM, STALLED_BLOCKS, NULL));
        finish_request(first);
    } else {
        EXPECT(sscanf(line, "pace %ld %ld %ld", &first, &last, &pause), 3);
        if (!buffer) CHECK(hipMalloc(&buffer, sizeof prompt));
        for (long number = first; number <= last; number++) {
            push(number);
            CHECK(hipMemcpyAsync(buffer, prompt, sizeof prompt, hipMemcpyHostToDevice, NULL));
            for (int i = 0; i < PACED_KERNELS; i++) CHECK(launch(i % KERNEL_COUNT, blocks_of(NONE) + 2 * i, NULL));
            finish_request(number);
            sleep_ms(pause);
        }
    }
    CHECK(rocm_otel_flush(100000));
}

int main(void) {
    CHECK(hipDeviceSynchronize());
    for (const char *line; (line = print_and_wait("ready"));) execute(line);
    pause_before_exit();
}
