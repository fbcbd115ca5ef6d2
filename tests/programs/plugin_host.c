// plugin_host SCOPE LIBRARY: opens a HIP, or a plugin that uses one, with local, global or deep binding.
// Given a HIP, it launches a kernel. Then it prints every HIP runtime that is loaded.
#include <err.h>
#include <link.h>
#include <string.h>

#include "hip.h"

static int print_if_hip(struct dl_phdr_info *object, size_t size, void *unused) {
    if (strstr(object->dlpi_name, "libamdhip")) puts(object->dlpi_name);
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 3) errx(2, "usage: plugin_host SCOPE LIBRARY");
    int scope = !strcmp(argv[1], "deep") ? RTLD_DEEPBIND : !strcmp(argv[1], "global") ? RTLD_GLOBAL : RTLD_LOCAL;
    // Bound deeply, ROCr would pass the virtual GPU by. Opened first, it is still what HIP binds to directly.
    if (scope == RTLD_DEEPBIND && !dlopen("libhsa-runtime64.so.1", RTLD_NOW | RTLD_LOCAL)) errx(1, "%s", dlerror());
    void *hip = dlopen(argv[2], RTLD_NOW | scope);
    if (!hip) errx(1, "%s", dlerror());
    if (strstr(argv[2], "libamdhip")) run_gemm_through(hip);
    // Bound deeply, HIP 6.3 can leave an error pending even when it is not traced.
    if (scope != RTLD_DEEPBIND) EXPECT(dlerror() == NULL, 1);
    dl_iterate_phdr(print_if_hip, NULL);
    pause_before_exit();
}
