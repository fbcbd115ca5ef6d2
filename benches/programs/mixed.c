// Launches a seeded mix of kernels: frequent short ones and rare long ones, each varying in length.
//
// usage: mixed CODE_OBJECT LAUNCHES, with VGPU_ITEM_PS=100
//
// Kernel n has grids of 2n + 1 modulo 64, by which the ledger tells it from the others and from HIP's own.
#include <math.h>

#include "bench.h"

enum { KERNELS = 32, ITEMS_A_MICROSECOND = 10000, LONG_STEP_ODDS = 20, LONG_STEP_FACTOR = 5 };

int main(int argc, char **argv) {
    EXPECT(argc, 3);
    hipModule_t module;
    hipFunction_t functions[KERNELS];
    double cumulative[KERNELS], total = 0;
    CHECK(hipModuleLoad(&module, argv[1]));
    for (int n = 0; n < KERNELS; n++) {
        char name[8];
        snprintf(name, sizeof name, "k%02o", n);
        CHECK(hipModuleGetFunction(&functions[n], module, name));
        cumulative[n] = total += pow(n + 1, -1.5);
    }

    srand48(1);
    for (long left = atol(argv[2]); left > 0;) {
        // All kernels of a few steps are longer, as in a prefill step among decode steps.
        double factor = lrand48() % LONG_STEP_ODDS ? 1 : LONG_STEP_FACTOR;
        for (long in_step = 100 + lrand48() % 400; in_step > 0 && left > 0; in_step--, left--) {
            int n = 0;
            for (double drawn = drand48() * total; cumulative[n] < drawn;) n++;
            double microseconds = 0.6 * (n + 1) * (1 + n % 3) * factor * (0.5 + drand48());
            unsigned grid = (unsigned)(microseconds * ITEMS_A_MICROSECOND) / 64 * 64 + 2 * n + 1;
            CHECK(hipModuleLaunchKernel(functions[n], grid, 1, 1, 1, 1, 1, 0, NULL, kernel_arguments(), NULL));
        }
        CHECK(hipDeviceSynchronize());
    }
    flush_bridge();
    pause_before_exit();
}
