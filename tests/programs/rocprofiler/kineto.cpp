// Meets the SDK as PyTorch's profiler does: it exports a tool, forces it on an SDK that has not started, and
// otherwise takes it to have been found. It traces all of HIP's calls, and counts the launches.
#include <dlfcn.h>

#include <atomic>
#include <cstdlib>

#include "abi.hpp"

#define API extern "C" __attribute__((visibility("default")))

static void *sdk = dlopen(getenv("KINETO_SDK"), RTLD_LAZY | RTLD_NOLOAD);
static std::atomic<int> launches;

template <class... Parameters> static int call(const char *name, Parameters... arguments) {
    return ((int (*)(Parameters...))dlsym(sdk, name))(arguments...);
}

static void on_call(CallbackRecord record, u64 *, void *) {
    constexpr u32 MODULE_LAUNCH_KERNEL = 308;
    launches += record.get<u32>(36 + ANCESTOR) == MODULE_LAUNCH_KERNEL && record.get<u32>(40 + ANCESTOR) == EXIT;
}

static int initialize(void *, void *) {
    u64 context = 0;
    call("rocprofiler_create_context", &context);
    call("rocprofiler_configure_callback_tracing_service", context, u32{HIP}, nullptr, size_t{0}, on_call, nullptr);
    return call("rocprofiler_start_context", context);
}

API void *rocprofiler_configure(u32, const char *, u32, void *) {
    static struct { size_t size; int (*initialize)(void *, void *); void (*finalize)(void *); void *data; } tool = {
        sizeof tool, initialize, [](void *) {}, nullptr};
    return &tool;
}

API void kineto_init() {
    int status = 0;
    call("rocprofiler_is_initialized", &status);
    if (!status) call("rocprofiler_force_configure", rocprofiler_configure);
}

API int kineto_launches() { return launches; }
