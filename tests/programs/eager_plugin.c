// A library that uses HIP from its constructor, while the loader's lock is held.
#include "hip.h"

__attribute__((constructor)) static void start(void) {
    kernels_t kernels = load_kernels();
    CHECK(launch_from_module(&kernels, GEMM, 1001, NULL));
    CHECK(hipDeviceSynchronize());
}
