// wheel_host SCOPE FOLDER [PROFILER]: loads the libraries in FOLDER as `import torch` does those of AMD's wheels,
// with local or global scope, and launches a kernel inside a ROCTx range. Then it does the same in a child.
//
// PROFILER is PyTorch's, which is loaded after them. KINETO_EAGER has it start the SDK before the first call.
// Without it, WHEEL_SDK=unloaded leaves the SDK alone. WHEEL_EXITS_EARLY has it exit as soon as it has launched.
#include <err.h>
#include <limits.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hip.h"

static void *open_in(const char *folder, const char *name, int scope) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    void *library = dlopen(path, RTLD_NOW | scope);
    if (!library && !access(path, F_OK)) errx(1, "%s", dlerror());
    return library;
}

int main(int argc, char **argv) {
    if (argc < 3) errx(2, "usage: wheel_host SCOPE FOLDER [PROFILER]");
    int scope = !strcmp(argv[1], "global") ? RTLD_GLOBAL : RTLD_LOCAL;
    void *hip = open_in(argv[2], "libamdhip64.so.7", scope), *roctx = open_in(argv[2], "libroctx64.so.4", scope);
    if (!getenv("WHEEL_SDK")) open_in(argv[2], "librocprofiler-sdk.so.1", scope);
    // A math library registers its kernels as it loads.
    ((void (*)(void))dlsym(RTLD_DEFAULT, "register_compiler"))();
    void *profiler = argc > 3 ? dlopen(argv[3], RTLD_NOW | (getenv("KINETO_EAGER") ? RTLD_LOCAL : RTLD_GLOBAL)) : NULL;
    if (getenv("KINETO_EAGER")) ((void (*)(void))dlsym(profiler, "kineto_init"))();

    ((void (*)(void *))dlsym(RTLD_DEFAULT, "register_hip"))(hip);
    CHECK(DYNAMIC(hip, hipInit)(0));
    if (profiler) ((void (*)(void))dlsym(profiler, "kineto_init"))();
    // The bridge finds a library that is loaded late at the worker's next tick, or at a flush.
    int (*flush)(unsigned) = dlsym(RTLD_DEFAULT, "rocm_otel_flush");
    if (flush) flush(60000);
    if (roctx) ((int (*)(const char *))dlsym(roctx, "roctxRangePushA"))("forward");
    if (getenv("WHEEL_EXITS_EARLY")) launch_gemm_through(hip), exit(0);
    run_gemm_through(hip);
    if (roctx) ((int (*)(void))dlsym(roctx, "roctxRangePop"))();
    if (profiler) printf("profiled %d\n", ((int (*)(void))dlsym(profiler, "kineto_launches"))());
    fflush(stdout);

    if (!getenv("IS_CHILD")) {
        pid_t child;
        int status;
        setenv("IS_CHILD", "1", 1);
        CHECK(posix_spawn(&child, argv[0], NULL, NULL, argv, environ));
        EXPECT(waitpid(child, &status, 0) == child && status == 0, 1);
    }
    pause_before_exit();
}
