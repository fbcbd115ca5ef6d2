// Not linked to HIP: opens it with local scope, or the copy that the argument names, and launches one kernel.
#include <err.h>

#include "hip.h"

int main(int argc, char **argv) {
    EXPECT(dlopen(HIP_LIBRARY, RTLD_NOW | RTLD_NOLOAD) == NULL, 1);
    void *hip = dlopen(argc > 1 ? argv[1] : HIP_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!hip) errx(1, "%s", dlerror());
    hipModule_t module;
    hipFunction_t gemm;
    CHECK(DYNAMIC(hip, hipModuleLoadData)(&module, kernel_code));
    CHECK(DYNAMIC(hip, hipModuleGetFunction)(&gemm, module, kernel_symbols[GEMM]));
    CHECK(DYNAMIC(hip, hipModuleLaunchKernel)(gemm, 1001, 1, 1, BLOCK_SIZE, 1, 1, 0, NULL, kernel_arguments(), NULL));
    CHECK(DYNAMIC(hip, hipDeviceSynchronize)());
    pause_before_exit();
}
