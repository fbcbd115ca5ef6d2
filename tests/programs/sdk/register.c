// Stands in for rocprofiler-register, which the distributions' HIP and ROCr are built without. Preloaded, it
// loads the SDK when the variables ask for one, and hands it their tables of functions, as they would.
//
// REGISTER_WITHOUT=hip keeps HIP's table back. REGISTER_HIP_VERSION makes HIP claim another version.
#include <dlfcn.h>
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void hand_over(const char *name, void **tables, uint64_t count) {
    static int (*set_table)(const char *, uint64_t, uint64_t, void **, uint64_t);
    const char *tools = getenv("ROCP_TOOL_LIBRARIES"), *without = getenv("REGISTER_WITHOUT");
    if (!(tools && *tools) && !dlsym(RTLD_DEFAULT, "rocprofiler_configure")) return;
    if (without && strstr(without, name)) return;
    if (!set_table) {
        const char *file = getenv("ROCPROFILER_REGISTER_LIBRARY");
        void *sdk = dlopen(file ? file : "librocprofiler-sdk.so", RTLD_LAZY | RTLD_GLOBAL);
        if (!sdk || !(set_table = dlsym(sdk, "rocprofiler_set_api_table"))) {
            warnx("register: %s", dlerror());
            abort();
        }
    }
    set_table(name, 60000, 0, tables, count);
}

// The table is not exported. Each function that goes through it begins by calling one that returns it.
static void **table_behind(const uint8_t *function) {
    const uint8_t *call = memchr(function, 0xe8, 48);
    if (!call) errx(1, "register: the function does not go through a table");
    int32_t distance;
    memcpy(&distance, call + 1, sizeof distance);
    return ((void **(*)(void))(call + 5 + distance))();
}

static int claimed_version(int *version) {
    *version = atoi(getenv("REGISTER_HIP_VERSION"));
    return 0;
}

// RCCL keeps the table in a static variable, so the call that returns it follows a guard.
static void hand_over_rccl(const char *file) {
    const uint8_t *function = dlsym(dlopen(file, RTLD_LAZY), "ncclGroupStart");
    void **table = table_behind((const uint8_t *)memmem(function, 64, "\x85\xc0\x74", 3) + 4);
    hand_over("rccl", (void **)&table, 1);
}

// A preloaded library's constructor runs after HIP's and before the program's.
__attribute__((constructor)) static void hand_over_hip(void) {
    const uint8_t *function = dlsym(RTLD_DEFAULT, "hipFree");
    if (!function) return (void)dlerror();
    void **table = table_behind(function);
    if (getenv("REGISTER_HIP_VERSION")) table[1 + 326] = claimed_version;
    hand_over("hip", (void **)&table, 1);
    if (getenv("RCCL_LIBRARY")) hand_over_rccl(getenv("RCCL_LIBRARY"));
}

// ROCr calls its tools in this order, and register before any.
const uint32_t HSA_AMD_TOOL_PRIORITY = 0;

_Bool OnLoad(void *table, uint64_t version, uint64_t failed, const char *const *names) {
    hand_over("hsa", &table, 1);
    return 1;
}

static uint64_t next_range(void) {
    static uint64_t last = 40;
    return ++last;
}

static int nothing(void) { return 0; }

// ROCTx's functions as librocprofiler-sdk-roctx has them: mark, push, pop, start and stop.
void **register_roctx(void) {
    static void *core[] = {(void *)56, nothing, nothing, nothing, next_range, nothing, nothing};
    static void *control[] = {(void *)24, nothing, nothing}, *names[] = {(void *)40, nothing, nothing, nothing, nothing};
    hand_over("roctx", (void *[]){core, control, names}, 3);
    return core + 1;
}
