// The kernels of kernels.hip, built into the program, to load as a module or register as hipcc's output does.
//
// The harness defines KERNELS_FILE, the path of their code object. Include hip.h, not this.
#pragma once

typedef enum { SCALE, SOFTMAX, GEMM, ATTENTION, ELEMENTWISE, KERNEL_COUNT } kernel_t;

static const char *const kernel_symbols[KERNEL_COUNT] = {
    [SCALE] = "scale",
    [SOFTMAX] = "_Z7softmaxPf",
    [GEMM] = "_Z4gemmIfLi128EEvPT_",
    [ATTENTION] = "_ZN5flash19flash_attention_fwdILi64ELb1EEEvPf",
    [ELEMENTWISE] = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIfEEEEvPf",
};

// The helpers launch workgroups of this size, so the ledger's grid_x is `blocks` times this.
enum { BLOCK_SIZE = 64 };

// A clang offload bundle: a count, then the offset, size and target of each entry.
__asm__(".pushsection .hip_fatbin, \"a\"\n"
        ".balign 4096\n"
        "kernel_bundle: .ascii \"__CLANG_OFFLOAD_BUNDLE__\"\n"
        ".quad 2\n"
        ".quad kernel_code - kernel_bundle, 0, 2f - 1f\n"
        "1: .ascii \"host-x86_64-unknown-linux-gnu-\"\n"
        "2: .quad kernel_code - kernel_bundle, 5f - kernel_code, 4f - 3f\n"
        "3: .ascii \"hipv4-amdgcn-amd-amdhsa--gfx90a\"\n"
        "4: .balign 4096\n"
        "kernel_code: .incbin \"" KERNELS_FILE "\"\n"
        "5: .popsection\n");
__attribute__((visibility("hidden"))) extern const char kernel_bundle[], kernel_code[];

// Arguments that suit every kernel.
static inline void **kernel_arguments(void) {
    static void *pointer, *arguments[] = {&pointer};
    return arguments;
}

typedef struct {
    hipModule_t module;
    hipFunction_t functions[KERNEL_COUNT];
} kernels_t;

// Loads the kernels as a module of the current device.
static inline kernels_t load_kernels(void) {
    kernels_t kernels;
    CHECK(hipModuleLoadData(&kernels.module, kernel_code));
    for (int i = 0; i < KERNEL_COUNT; i++)
        CHECK(hipModuleGetFunction(&kernels.functions[i], kernels.module, kernel_symbols[i]));
    return kernels;
}

static inline hipError_t launch_from_module(const kernels_t *kernels, kernel_t kernel, unsigned blocks,
                                            hipStream_t stream) {
    return hipModuleLaunchKernel(kernels->functions[kernel], blocks, 1, 1, BLOCK_SIZE, 1, 1, 0, stream,
                                 kernel_arguments(), NULL);
}

// The address by which HIP knows a registered kernel.
static inline const void *kernel_stub(kernel_t kernel) {
    static const void *stubs[KERNEL_COUNT];
    return &stubs[kernel];
}

// The address by which HIP knows the device variable `float table[256]`, for copies to and from a symbol.
static inline void *table_symbol(void) {
    static float table[256];
    return table;
}

// Registers the kernels for `launch` on every device, and returns what __hipUnregisterFatBinary takes.
static inline void **register_kernels(void) {
    static const struct {
        uint32_t magic, version;
        const void *bundle, *unused;
    } wrapper = {0x48495046, 1, kernel_bundle, NULL};
    void **modules = __hipRegisterFatBinary(&wrapper);
    for (int i = 0; i < KERNEL_COUNT; i++)
        __hipRegisterFunction(modules, kernel_stub(i), kernel_symbols[i], kernel_symbols[i], -1, NULL, NULL,
                              NULL, NULL, NULL);
    __hipRegisterVar(modules, table_symbol(), "table", "table", 0, 256 * sizeof(float), 0, 0);
    return modules;
}

// At file scope: registers the kernels before main and unregisters them at exit, as hipcc's output does.
#define REGISTER_KERNELS_AT_START                                                     \
    static void **kernel_modules;                                                     \
    static void kernels_at_exit(void) { __hipUnregisterFatBinary(kernel_modules); }   \
    __attribute__((constructor)) static void kernels_at_start(void) {                 \
        kernel_modules = register_kernels();                                          \
        atexit(kernels_at_exit);                                                      \
    }

// Launches a registered kernel with hipLaunchKernel.
static inline hipError_t launch(kernel_t kernel, unsigned blocks, hipStream_t stream) {
    return hipLaunchKernel(kernel_stub(kernel), (dim3){blocks, 1, 1}, (dim3){BLOCK_SIZE, 1, 1},
                           kernel_arguments(), 0, stream);
}
