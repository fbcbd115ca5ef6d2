// Runs of identical launches, long enough for the fast path, with one seeded change between two runs.
//
// Each line of output describes one launch: its request, its device, a number for its stream, whether it is in a range,
// and whether it failed.
#include "requests.h"

REGISTER_KERNELS_AT_START

enum { DEVICES = 2, SETTLING = 1200, CHANGES = 500, RUN = 4 };

static hipStream_t streams[DEVICES][2];
static int numbers[DEVICES][2], last_number, device, which, in_range;
static uint64_t current;

static void one_launch(int fails) {
    dim3 grid = {blocks_of(current), 1, 1}, block = {fails ? 1 << 20 : BLOCK_SIZE, 1, 1};
    hipError_t status = hipLaunchKernel(kernel_stub(GEMM), grid, block, kernel_arguments(), 0, streams[device][which]);
    EXPECT(status != hipSuccess, fails);
    printf("%lu %d %d %d %d\n", current, device, numbers[device][which], in_range, fails);
}

// HIP tends to give the new stream the old one's handle.
static void renew_stream(void) {
    if (streams[device][1]) CHECK(hipStreamDestroy(streams[device][1]));
    CHECK(hipStreamCreate(&streams[device][1]));
    numbers[device][1] = ++last_number;
}

static void toggle_range(void) {
    CHECK((in_range = !in_range) ? rocm_otel_push_range("range") : rocm_otel_pop_range());
}

static void change_request(uint64_t next) {
    if (in_range) toggle_range();
    if (current != NONE) pop(), end(current);
    if ((current = next) != NONE) push(current);
}

int main(void) {
    for (device = DEVICES; device > 0;) {
        CHECK(hipSetDevice(--device));
        renew_stream();
    }
    for (int i = 0; i < SETTLING; i++) one_launch(0);
    srand48(1);
    for (int change = 1; change <= CHANGES; change++) {
        switch (lrand48() % 7) {
        case 0: CHECK(hipSetDevice(device = !device)); break;
        case 1: which = !which; break;
        case 2: renew_stream(); break;
        case 3: toggle_range(); break;
        case 4: change_request(change); break;
        case 5: change_request(NONE); break;
        case 6: one_launch(1); break;
        }
        for (int i = 0; i < RUN; i++) one_launch(0);
    }
    change_request(NONE);
    for (device = 0; device < DEVICES; device++) {
        CHECK(hipSetDevice(device));
        finish();
    }
}
