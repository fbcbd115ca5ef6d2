// For the benchmark: launches that stop short of HIP, so that only the tool's own work is left to measure.
#pragma once
#include "hsa.hpp"

static u64 records_made;

static hipError_t pretend_to_launch(const void *, dim3, dim3, void **, size_t, hipStream_t) {
    Dispatch dispatch{Claim(DISPATCHES), last_dispatch_info, nullptr, 0, 0, 0, 0};
    records_made += 1 + !!dispatch.claim.buffer;
    if (u64 start = dispatch.claim.buffer ? now() + 1000 : 0) dispatch.report(start, start + 5000);
    return hipSuccess;
}

// From now on, each launch gives the records of the last real one. Returns how many there have been.
API u64 stand_in_pretend() {
    Wrapper<HIP, 214, decltype(hipLaunchKernel)>::real = pretend_to_launch;
    for (u64 i = 0; i < buffer_count; i++) rocprofiler_flush_buffer(FIRST_ID + i);
    return records_made;
}

// Exchanges the tool's callbacks with ones that do nothing, or back.
API void stand_in_exchange() {
    static decltype(Context::request) requests[MAX_OBJECTS];
    static decltype(Buffer::deliver) delivers[MAX_OBJECTS];
    static void (*calls[MAX_OBJECTS])(CallbackRecord, u64 *, void *);
    auto exchange = [](auto &own, auto &kept, auto nothing) {
        auto next = kept ? kept : nothing;
        kept = own, own = next;
    };
    for (u64 i = 0; i < context_count; i++) {
        exchange(contexts[i].request, requests[i], +[](u64, u64, u32, u32, u64, u64 *, void *) { return 0; });
        exchange(contexts[i].callbacks[HIP].call, calls[i], +[](CallbackRecord, u64 *, void *) {});
    }
    for (u64 i = 0; i < buffer_count; i++) {
        Locked locked(buffers[i].mutex);
        exchange(buffers[i].deliver, delivers[i], +[](u64, u64, Header **, size_t, void *, u64) {});
    }
}
