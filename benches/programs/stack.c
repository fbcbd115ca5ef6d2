// usage: stack LIBRARY KIND DEPTH
//
// Has the library of benches/stacks time a stack of DEPTH functions, which have no frame pointers.
#include "bench.h"

static void (*time_stack)(size_t kind, size_t depth);

static __attribute__((noinline, optimize("no-optimize-sibling-calls"))) void descend(long left, long kind, long depth) {
    left > 1 ? descend(left - 1, kind, depth) : time_stack(kind, depth);
}

int main(int argc, char **argv) {
    EXPECT(argc, 4);
    time_stack = dlsym(dlopen(argv[1], RTLD_NOW), "time_stack");
    // `main` is a frame too.
    descend(atol(argv[3]) - 1, atol(argv[2]), atol(argv[3]));
}
