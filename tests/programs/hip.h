// What every test program includes: HIP's API, the test kernels, and small helpers.
//
// The harness defines HIP_LIBRARY, the path of this release's libamdhip64, and its HIP_MAJOR and HIP_MINOR.
#pragma once
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "hip_api.h"

// Ends the program unless `call` returns `wanted`. It makes no HIP call of its own.
#define EXPECT(call, wanted)                                                                     \
    do {                                                                                         \
        int status_ = (call);                                                                    \
        if (status_ != (wanted)) {                                                               \
            fprintf(stderr, "%s:%d: %s returned %d\n", __FILE__, __LINE__, #call, status_);      \
            exit(1);                                                                             \
        }                                                                                        \
    } while (0)
#define CHECK(call) EXPECT(call, hipSuccess)

// A function of a HIP that was opened with dlopen: CHECK(DYNAMIC(hip, hipSetDevice)(0)).
#define DYNAMIC(library, name) ((__typeof__(&name))dlsym(library, #name))

// The number in argv[index], or `otherwise` where there are fewer arguments.
static inline long number_argument(int argc, char **argv, int index, long otherwise) {
    return index < argc ? strtol(argv[index], NULL, 0) : otherwise;
}

static inline void sleep_ms(long milliseconds) {
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000};
    while (nanosleep(&left, &left)) {}
}

// HIP 7.2, even untraced, can abort if its destructors run while its completion thread still frees the
// commands of a burst. Call this between a burst and exit.
static inline void pause_before_exit(void) {
    if (HIP_MAJOR >= 7) sleep_ms(200);
}

// Prints `line` and waits for the test's answer, which it returns with its newline; null at end of input.
static inline const char *print_and_wait(const char *line) {
    static char answer[256];
    puts(line);
    fflush(stdout);
    return fgets(answer, sizeof answer, stdin);
}

// The file that lets kernels with the grid VGPU_STALL_GRID end.
static inline const char *release_file(void) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/release", getenv("VGPU_STATE_DIR"));
    return path;
}
static inline void release_stall(void) { CHECK(fclose(fopen(release_file(), "w"))); }
static inline void renew_stall(void) { CHECK(remove(release_file())); }

#include "hip_kernels.h"

// Launches a GEMM of 1001 blocks through a HIP that was opened with dlopen.
static inline void launch_gemm_through(void *hip) {
    hipModule_t module;
    hipFunction_t gemm;
    CHECK(DYNAMIC(hip, hipModuleLoadData)(&module, kernel_code));
    CHECK(DYNAMIC(hip, hipModuleGetFunction)(&gemm, module, kernel_symbols[GEMM]));
    CHECK(DYNAMIC(hip, hipModuleLaunchKernel)(gemm, 1001, 1, 1, BLOCK_SIZE, 1, 1, 0, NULL, kernel_arguments(), NULL));
}

static inline void run_gemm_through(void *hip) {
    launch_gemm_through(hip);
    CHECK(DYNAMIC(hip, hipDeviceSynchronize)());
}
