// Another of ROCr's tools, for HSA_TOOLS_LIB. It prints a line at the end of each allocation of scratch memory.
#include <stdbool.h>
#include <stdio.h>

// Each table is a version of two words, then pointers.
enum { TOOLS_TABLE = 2 + 4, ALLOCATION_END = 2 + 1 };

static int allocated(void *event) { return puts("allocated") < 0; }

bool OnLoad(void ***tables) {
    tables[TOOLS_TABLE][ALLOCATION_END] = allocated;
    return true;
}
