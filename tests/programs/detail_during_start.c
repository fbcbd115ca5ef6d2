// Sets the detail to its argument in the middle of the library's start, as another thread might, and launches a kernel.
#include <stdbool.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hip.h"
#include "rocm_otel.h"

REGISTER_KERNELS_AT_START

static const char *wanted;
static __thread bool has_read_settings;

char *getenv(const char *name) {
    has_read_settings |= !strcmp(name, "ROCM_OTEL_DETAIL");
    return DYNAMIC(RTLD_NEXT, getenv)(name);
}

// The library notes the process's id after it has settled on a detail, and before other threads can reach it.
pid_t getpid(void) {
    const char *detail = has_read_settings ? wanted : NULL;
    if (detail) {
        wanted = NULL;
        CHECK(rocm_otel_set_detail(detail));
    }
    return syscall(SYS_getpid);
}

int main(int argc, char **argv) {
    wanted = argv[1];
    CHECK(launch(GEMM, 1001, NULL));
    CHECK(hipDeviceSynchronize());
    EXPECT(wanted == NULL, true);
    pause_before_exit();
}
