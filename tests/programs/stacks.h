// Launches whose size tells where they were made: each has `FIRST_BLOCKS` workgroups more than the number of its line.
#pragma once
#include "hip.h"

enum { FIRST_BLOCKS = 1000 };

// A frame of its own, which no tail call replaces.
#define FRAME __attribute__((noinline, optimize("no-optimize-sibling-calls")))

static hipFunction_t gemm;

static inline void load_gemm(void) { gemm = load_kernels().functions[GEMM]; }

#define LAUNCH_ON(stream) \
    CHECK(hipModuleLaunchKernel(gemm, FIRST_BLOCKS + __LINE__, 1, 1, BLOCK_SIZE, 1, 1, 0, stream, kernel_arguments(), NULL))
#define LAUNCH LAUNCH_ON(NULL)
