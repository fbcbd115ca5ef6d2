// Starts ROCr, and only then opens HIP. It leaves its kernel's record for the exit to collect.
#include "hip.h"

int hsa_init(void);

int main(void) {
    CHECK(hsa_init());
    void *hip = dlopen(HIP_LIBRARY, RTLD_NOW);
    hipModule_t module;
    hipFunction_t gemm;
    CHECK(DYNAMIC(hip, hipModuleLoadData)(&module, kernel_code));
    CHECK(DYNAMIC(hip, hipModuleGetFunction)(&gemm, module, kernel_symbols[GEMM]));
    CHECK(DYNAMIC(hip, hipModuleLaunchKernel)(gemm, 1001, 1, 1, BLOCK_SIZE, 1, 1, 0, NULL, kernel_arguments(), NULL));
}
