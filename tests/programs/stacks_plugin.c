// A library that launches from the function NAME, and that calls back for a program in Python.
#include "stacks.h"

#ifndef NAME
#define NAME first
#endif

static FRAME void NAME(void) { LAUNCH; }

FRAME void run_plugin(hipFunction_t function) {
    gemm = function;
    NAME();
}

FRAME void call_back(void (*function)(void)) { function(); }

hipFunction_t find_gemm(void) { return load_gemm(), gemm; }
