// What differs between the SDK's generations, by SDK_VERSION: 400, 500, 600 or 10000. Records are written
// byte by byte at the offsets that the SDK's headers give, and share nothing with rocprofiler-sys.
#pragma once
#include <cstdint>
#include <cstring>

using u32 = uint32_t;
using u64 = uint64_t;

constexpr bool V04 = SDK_VERSION < 500, FROM_06 = SDK_VERSION >= 600, V1 = SDK_VERSION >= 10000;

template <size_t SIZE> struct alignas(8) Bytes {
    unsigned char at[SIZE] = {};
    template <class T> Bytes &put(size_t offset, T value) {
        memcpy(at + offset, &value, sizeof value);
        return *this;
    }
    template <class T> T get(size_t offset) const {
        T value;
        memcpy(&value, at + offset, sizeof value);
        return value;
    }
};

// From 13 up, 0.4 has each status one lower.
#define STATUSES(X)                                                                                          \
    X(CONTEXT_NOT_FOUND, 2) X(BUFFER_NOT_FOUND, 3) X(KIND_NOT_FOUND, 4) X(OPERATION_NOT_FOUND, 5)             \
    X(COUNTER_NOT_FOUND, 8) X(CONTEXT_NOT_STARTED, 11) X(CONTEXT_CONFLICT, 12)                               \
    X(SERVICE_ALREADY_CONFIGURED, 15) X(CONFIGURATION_LOCKED, 16) X(INCOMPATIBLE_ABI, 18) X(FINALIZED, 21)   \
    X(HSA_NOT_LOADED, 22) X(AGENT_DISPATCH_CONFLICT, 31) X(EXCEEDS_HW_LIMIT, 38) X(PERMISSION_DENIED, 40)
#define AS_ENUMERATOR(name, number) name = number - (V04 && number > 13),
enum Status : u32 { SUCCESS, STATUSES(AS_ENUMERATOR) };

enum CallbackKind { HSA_CORE = 1, HSA_AMD = 2, HIP = 5, MARKER = 7, CODE = 10, SCRATCH = 11, RCCL = 14, KINDS = 33 };
constexpr const char *CALLBACK_KINDS[KINDS] = {
    "NONE", "HSA_CORE_API", "HSA_AMD_EXT_API", "HSA_IMAGE_EXT_API", "HSA_FINALIZE_EXT_API", "HIP_RUNTIME_API",
    "HIP_COMPILER_API", "MARKER_CORE_API", "MARKER_CONTROL_API", "MARKER_NAME_API", "CODE_OBJECT", "SCRATCH_MEMORY",
    "KERNEL_DISPATCH", "MEMORY_COPY", V04 ? nullptr : "RCCL_API"};

enum BufferKind { COPIES = 10, DISPATCHES = 11, ALLOCATIONS = V1 ? 16 : 17 };
constexpr const char *buffer_kind_name(u32 kind) {
    return kind == COPIES                   ? "MEMORY_COPY"
           : kind == DISPATCHES             ? "KERNEL_DISPATCH"
           : kind == (V1 ? 12 : 13)         ? "SCRATCH_MEMORY"
           : kind == ALLOCATIONS && FROM_06 ? "MEMORY_ALLOCATION"
                                            : nullptr;
}

enum Category { TRACING = 1, COUNTERS = 3 };
enum Phase { ENTER = 1, EXIT = 2 };

// Where a correlation id has an ancestor, what follows it lies this much further on.
constexpr size_t ANCESTOR = V1 ? 8 : 0;
constexpr size_t AGENT_BYTES = V1 ? 312 : FROM_06 ? 304 : 296;

using ClientId = Bytes<V1 ? 24 : 16>;
using CallbackRecord = Bytes<56 + ANCESTOR>;
using DispatchInfo = Bytes<128>;
using CountingData = Bytes<V04 ? 152 : 168>;
using CounterRecord = Bytes<V04 ? 32 : 40>;

#if SDK_VERSION < 500
#define COUNT_DISPATCHES rocprofiler_configure_callback_dispatch_profile_counting_service
#define COUNT_DEVICE rocprofiler_configure_agent_profile_counting_service
#define SAMPLE_DEVICE rocprofiler_sample_agent_profile_counting_service
#else
#define COUNT_DISPATCHES rocprofiler_configure_callback_dispatch_counting_service
#define COUNT_DEVICE rocprofiler_configure_device_counting_service
#define SAMPLE_DEVICE rocprofiler_sample_device_counting_service
#endif
#if SDK_VERSION < 10000
#define CREATE_CONFIG rocprofiler_create_profile_config
#else
#define CREATE_CONFIG rocprofiler_create_counter_config
#endif
