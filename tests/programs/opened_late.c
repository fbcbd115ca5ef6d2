// Not linked to HIP: opens it with local scope, or the copy that the argument names, and launches one kernel.
#include <err.h>

#include "hip.h"

int main(int argc, char **argv) {
    EXPECT(dlopen(HIP_LIBRARY, RTLD_NOW | RTLD_NOLOAD) == NULL, 1);
    void *hip = dlopen(argc > 1 ? argv[1] : HIP_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!hip) errx(1, "%s", dlerror());
    run_gemm_through(hip);
    pause_before_exit();
}
