// Exits with three enormous kernels queued. They are a module's, since unregistering kernels waits for them.
#include "hip.h"

int main(void) {
    kernels_t kernels = load_kernels();
    hipStream_t stream;
    CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    CHECK(launch_from_module(&kernels, GEMM, 1001, stream));
    CHECK(hipStreamSynchronize(stream));
    for (int i = 0; i < 3; i++) CHECK(launch_from_module(&kernels, GEMM, 1 << 24, stream));
}
