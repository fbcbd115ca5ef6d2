// Wraps the functions in the runtimes' tables, so that their calls are reported.
#pragma once
#include "../hip_api.h"
#include "contexts.hpp"

// What the test programs call. A function's operation is its place in HIP's table.
#define HIP_FUNCTIONS(X) \
    X(hipDeviceGetDefaultMemPool, 44) X(hipDeviceGetPCIBusId, 50) X(hipDeviceReset, 60) \
    X(hipDeviceSynchronize, 66) X(hipEventCreate, 76) X(hipEventCreateWithFlags, 77) X(hipEventDestroy, 78) \
    X(hipEventElapsedTime, 79) X(hipEventQuery, 80) X(hipEventRecord, 81) X(hipEventSynchronize, 82) \
    X(hipExtLaunchKernel, 84) X(hipExtMallocWithFlags, 86) X(hipFree, 90) X(hipFreeAsync, 92) \
    X(hipGetDevice, 102) X(hipGetDeviceCount, 103) X(hipGetLastError, 109) X(hipGraphAddKernelNode, 124) \
    X(hipGraphAddMemcpyNode1D, 128) X(hipGraphCreate, 134) X(hipGraphDestroy, 136) X(hipGraphExecDestroy, 143) \
    X(hipGraphExecKernelNodeSetParams, 147) X(hipGraphExecUpdate, 153) X(hipGraphGetNodes, 155) \
    X(hipGraphInstantiate, 159) X(hipGraphInstantiateWithFlags, 160) X(hipGraphLaunch, 166) X(hipHostFree, 194) \
    X(hipHostMalloc, 197) X(hipHostRegister, 198) X(hipHostUnregister, 199) X(hipInit, 202) \
    X(hipLaunchHostFunc, 213) X(hipLaunchKernel, 214) X(hipMalloc, 215) X(hipMallocAsync, 219) \
    X(hipMallocFromPoolAsync, 220) X(hipMallocManaged, 222) X(hipMallocPitch, 224) X(hipMemGetInfo, 236) \
    X(hipMemPoolCreate, 240) X(hipMemPoolDestroy, 241) X(hipMemPoolTrimTo, 250) X(hipMemcpy, 259) \
    X(hipMemcpy2D, 260) X(hipMemcpy2DAsync, 261) X(hipMemcpyAsync, 268) X(hipMemcpyDtoD, 270) \
    X(hipMemcpyDtoDAsync, 271) X(hipMemcpyDtoH, 272) X(hipMemcpyDtoHAsync, 273) X(hipMemcpyFromSymbol, 275) \
    X(hipMemcpyFromSymbolAsync, 276) X(hipMemcpyHtoD, 278) X(hipMemcpyHtoDAsync, 279) X(hipMemcpyPeer, 282) \
    X(hipMemcpyPeerAsync, 283) X(hipMemcpyToSymbol, 285) X(hipMemcpyToSymbolAsync, 286) \
    X(hipMemcpyWithStream, 287) X(hipMemset, 288) X(hipMemset2D, 289) X(hipMemset2DAsync, 290) \
    X(hipMemsetAsync, 293) X(hipMemsetD16, 294) X(hipMemsetD32, 296) X(hipMemsetD32Async, 297) \
    X(hipMemsetD8, 298) X(hipModuleGetFunction, 303) X(hipModuleLaunchKernel, 308) X(hipModuleLoad, 309) \
    X(hipModuleLoadData, 310) X(hipModuleUnload, 316) X(hipPeekAtLastError, 320) X(hipRuntimeGetVersion, 326) \
    X(hipSetDevice, 327) X(hipStreamAddCallback, 331) X(hipStreamBeginCapture, 333) X(hipStreamCreate, 334) \
    X(hipStreamCreateWithFlags, 335) X(hipStreamCreateWithPriority, 336) X(hipStreamDestroy, 337) \
    X(hipStreamEndCapture, 338) X(hipStreamIsCapturing, 344) X(hipStreamQuery, 345) X(hipStreamSynchronize, 346) \
    X(hipStreamWaitEvent, 348) X(hipExtModuleLaunchKernel, 388) X(hipExtGetLastError, 439)

static const char *operation_names[KINDS][512];

// A call's payload is its size, a structure of its parameters, and at its end the result.
template <CallbackKind KIND> constexpr size_t PAYLOAD_BYTES = KIND == HIP ? 120 : KIND == MARKER ? 32 : KIND == RCCL ? 168 : 96;
template <CallbackKind KIND> constexpr size_t RESULT_AT = KIND == HIP ? 96 : PAYLOAD_BYTES<KIND> - 8;

template <CallbackKind KIND, u32 OPERATION, class Function> struct Wrapper;
template <CallbackKind KIND, u32 OPERATION, class Result, class... Parameters>
struct Wrapper<KIND, OPERATION, Result(Parameters...)> {
    static inline Result (*real)(Parameters...);

    static Result call(Parameters... arguments) {
        Traced traced(KIND, OPERATION);
        if (!traced.count) return real(arguments...);
        Bytes<PAYLOAD_BYTES<KIND>> payload;
        payload.put(0, sizeof payload);
        [[maybe_unused]] size_t end = 8;
        ((end += -end % alignof(Parameters), payload.put(end, arguments), end += sizeof(Parameters)), ...);
        traced.tell(ENTER, &payload);
        Result result = real(arguments...);
        traced.tell(EXIT, &payload.put(RESULT_AT<KIND>, result));
        return result;
    }

    // As in the SDK, a function stays as it is unless some context lists it.
    static void install(void **functions) {
        EACH_CONTEXT(context) if (context->callbacks[KIND].operations[OPERATION] && !real) {
            real = (decltype(real))functions[OPERATION];
            functions[OPERATION] = (void *)call;
        }
    }
};

#define MARKER_FUNCTIONS(X)                                                                        \
    X(roctxMarkA, 0, int(const char *)) X(roctxRangePushA, 1, int(const char *)) X(roctxRangePop, 2, int()) \
    X(roctxRangeStartA, 3, u64(const char *)) X(roctxRangeStop, 4, int(u64))

struct UniqueId { char bytes[128]; };
#define RCCL_FUNCTIONS(X)                                                                                \
    X(ncclAllReduce, 1, int(void *, void *, size_t, int, int, void *, void *)) X(ncclGroupStart, 13, int()) \
    X(ncclGroupEnd, 14, int()) X(ncclCommInitRank, 17, int(void **, int, UniqueId, int))                 \
    X(ncclCommInitAll, 18, int(void **, int, int *)) X(ncclCommDestroy, 21, int(void *))

static void name_calls() {
#define NAME(name, operation, type) operation_names[RCCL][operation] = #name;
    RCCL_FUNCTIONS(NAME)
#undef NAME
#define NAME(name, operation) operation_names[HIP][operation] = #name;
    HIP_FUNCTIONS(NAME)
#undef NAME
#define NAME(name, operation, type) operation_names[MARKER][operation] = #name;
    MARKER_FUNCTIONS(NAME)
#undef NAME
}

// These tables begin with their size in bytes.
static void wrap_hip(void **table) {
#define WRAP(name, operation) \
    if (8 * (operation + 1) < (size_t)table[0]) Wrapper<HIP, operation, decltype(name)>::install(table + 1);
    HIP_FUNCTIONS(WRAP)
#undef WRAP
}

static void wrap_markers(void **table) {
#define WRAP(name, operation, type) Wrapper<MARKER, operation, type>::install(table + 1);
    MARKER_FUNCTIONS(WRAP)
#undef WRAP
}

static void wrap_rccl(void **table) {
#define WRAP(name, operation, type) Wrapper<RCCL, operation, type>::install(table + 1);
    RCCL_FUNCTIONS(WRAP)
#undef WRAP
}
