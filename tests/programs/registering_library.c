// A library that registers its kernels from its constructor, as GPU-aware MPI and Python's extensions do.
#include "hip.h"

REGISTER_KERNELS_AT_START

void run_first_kernel(void) {
    CHECK(launch(GEMM, 1001, NULL));
    CHECK(hipDeviceSynchronize());
}
