// Preloaded, it gives rocprofiler-register the tables of HIP, ROCr, RCCL and ROCTx, as AMD's builds of them do.
//
// REGISTER_WITHOUT=hip keeps HIP's table back.
#include <dlfcn.h>
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int rocprofiler_register_library_api_table(const char *, void *, uint32_t, void **, uint64_t, uint64_t *);

static void hand_over(const char *name, void **tables, uint64_t count) {
    const char *without = getenv("REGISTER_WITHOUT");
    if (!without || !strstr(without, name)) rocprofiler_register_library_api_table(name, hand_over, 60000, tables, count, &(uint64_t){0});
}

// The table is not exported. Each function that goes through it begins by calling one that returns it.
static void **table_behind(const uint8_t *function) {
    const uint8_t *call = memchr(function, 0xe8, 48);
    if (!call) errx(1, "register: the function does not go through a table");
    int32_t distance;
    memcpy(&distance, call + 1, sizeof distance);
    return ((void **(*)(void))(call + 5 + distance))();
}

// RCCL keeps the table in a static variable, so the call that returns it follows a guard.
static void hand_over_rccl(const char *file) {
    const uint8_t *function = dlsym(dlopen(file, RTLD_LAZY), "ncclGroupStart");
    void **table = table_behind((const uint8_t *)memmem(function, 64, "\x85\xc0\x74", 3) + 4);
    hand_over("rccl", (void **)&table, 1);
}

// For a HIP that is opened late. AMD's does this as its first library registers kernels.
void register_compiler(void) {
    static void *table[] = {(void *)8};
    hand_over("hip_compiler", (void *[]){table}, 1);
}

// And this in its first call.
void register_hip(void *library) { hand_over("hip", (void *[]){table_behind(dlsym(library, "hipFree"))}, 1); }

// A preloaded library's constructor runs after HIP's and before the program's.
__attribute__((constructor)) static void register_linked(void) {
    if (!dlsym(RTLD_DEFAULT, "hipFree")) return (void)dlerror();
    register_hip(RTLD_DEFAULT);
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
