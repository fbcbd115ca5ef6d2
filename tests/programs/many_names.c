// many_names CODE_OBJECT COPIES GPUS [ROUNDS]: loads copies of `long_names.hip` under different names, on the
// GPUs in turn, and then launches each kernel once a round, with a grid of its own. Later rounds have larger grids.
#include <err.h>
#include <string.h>

#include "hip.h"

enum { KERNELS = 100, MAX_CODE = 8 << 20 };

static char *renamed(const char *code, size_t size, int copy) {
    char *own = memcpy(malloc(size), code, size), prefix[16];
    snprintf(prefix, sizeof prefix, "copy%03d", copy);
    for (char *at = own; (at = memmem(at, own + size - at, "copy000", 7)); at += 7) memcpy(at, prefix, 7);
    return own;
}

int main(int argc, char **argv) {
    static char code[MAX_CODE];
    FILE *file = fopen(argv[1], "r");
    if (!file) err(1, "%s", argv[1]);
    size_t size = fread(code, 1, sizeof code, file);
    int copies = number_argument(argc, argv, 2, 1), gpus = number_argument(argc, argv, 3, 1);
    hipFunction_t *functions = calloc(copies * KERNELS, sizeof *functions);
    for (int copy = 0; copy < copies; copy++) {
        hipModule_t module;
        CHECK(hipSetDevice(copy % gpus));
        CHECK(hipModuleLoadData(&module, renamed(code, size, copy)));
        for (int i = 0; i < KERNELS; i++) {
            char name[2048], *end = name + sprintf(name, "copy%03d_%02d", copy, i);
            for (int part = 0; part < 100; part++) end = stpcpy(end, "_tile_128x64");
            CHECK(hipModuleGetFunction(&functions[copy * KERNELS + i], module, name));
        }
    }
    for (int pass = 0; pass < copies * number_argument(argc, argv, 4, 1); pass++) {
        int copy = pass % copies, round = pass / copies;
        CHECK(hipSetDevice(copy % gpus));
        for (int i = copy * KERNELS; i < (copy + 1) * KERNELS; i++)
            CHECK(hipModuleLaunchKernel(functions[i], 1001 + i + 100 * round, 1, 1, BLOCK_SIZE, 1, 1, 0, NULL, kernel_arguments(), NULL));
        CHECK(hipDeviceSynchronize());
    }
    pause_before_exit();
}
