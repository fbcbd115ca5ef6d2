// A loop that declares no steps. The arguments are its passes, the workgroups of its softmax, a pass in which the host
// sleeps, and a pass with a long gemm.
#include "hip.h"

REGISTER_KERNELS_AT_START

int main(int argc, char **argv) {
    long passes = number_argument(argc, argv, 1, 40), blocks = number_argument(argc, argv, 2, 101);
    long sleeping = number_argument(argc, argv, 3, -1), heavy = number_argument(argc, argv, 4, -1);
    hipStream_t stream;
    CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    for (long pass = 0; pass < passes; pass++) {
        if (pass == sleeping) sleep_ms(1000);
        CHECK(launch(GEMM, pass == heavy ? 50001 : 201, stream));
        CHECK(launch(SOFTMAX, blocks, stream));
        CHECK(launch(SCALE, 51, stream));
        CHECK(hipStreamSynchronize(stream));
    }
    pause_before_exit();
}
