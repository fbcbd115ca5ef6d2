// countless_names CODE_OBJECT COPIES: as a compiler at run time does, loads a copy of `long_names.hip` under
// new names, launches each of its kernels once and unloads it, so many times. Then it makes a call that fails.
#include <err.h>
#include <string.h>

#include "hip.h"

enum { KERNELS = 100, MAX_CODE = 8 << 20, PREFIX = 7 };

int main(int argc, char **argv) {
    static char code[MAX_CODE];
    FILE *file = fopen(argv[1], "r");
    if (!file) err(1, "%s", argv[1]);
    size_t size = fread(code, 1, sizeof code, file);
    char old[16] = "copy000", new[16];
    for (int copy = 0; copy < number_argument(argc, argv, 2, 1); copy++) {
        snprintf(new, sizeof new, "made%03d", copy);
        for (char *at = code; (at = memmem(at, code + size - at, old, PREFIX)); at += PREFIX) memcpy(at, new, PREFIX);
        strcpy(old, new);
        hipModule_t module;
        CHECK(hipModuleLoadData(&module, code));
        for (int i = 0; i < KERNELS; i++) {
            char name[2048], *end = name + sprintf(name, "%s_%02d", new, i);
            for (int part = 0; part < 100; part++) end = stpcpy(end, "_tile_128x64");
            hipFunction_t function;
            CHECK(hipModuleGetFunction(&function, module, name));
            CHECK(hipModuleLaunchKernel(function, 1001, 1, 1, BLOCK_SIZE, 1, 1, 0, NULL, kernel_arguments(), NULL));
        }
        CHECK(hipDeviceSynchronize());
        CHECK(hipModuleUnload(module));
    }
    void *memory;
    if (hipMalloc(&memory, (size_t)1 << 60) == 0) errx(1, "an impossible allocation succeeded");
    pause_before_exit();
}
