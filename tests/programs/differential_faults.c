// A preload that injects the fault that FAULT names into a program's launches, for the differential test to find.
#include <string.h>

#include "hip.h"
#include "hip_slot.h"

static tracer_t volatile *slot;
static tracer_t tracer;

__attribute__((constructor)) static void find_slot_before_hip_starts(void) { slot = find_slot(); }

// Lengthens each kernel's record, or withholds it.
static int spoil(uint32_t domain, uint32_t operation, void *data) {
    struct { record_t head; uint64_t begin, end; } *record = data;
    if (domain == DOMAIN_OPS && operation == 0 && data > RECORD_FOLLOWS) {
        if (!strcmp(getenv("FAULT"), "record_withheld")) return 0;
        record->end += 100;
    }
    return tracer(domain, operation, data);
}

hipError_t hipLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                           hipStream_t stream) {
    __typeof__(&hipLaunchKernel) real = DYNAMIC(RTLD_NEXT, hipLaunchKernel);
    const char *fault = getenv("FAULT");
    if (!strcmp(fault, "crash")) abort();
    if (!strcmp(fault, "launch_twice")) CHECK(real(stub, grid, block, arguments, shared_bytes, stream));
    if (!strncmp(fault, "record_", 7) && (tracer = *slot)) *slot = spoil;
    hipError_t status = real(stub, grid, block, arguments, shared_bytes, stream);
    if (!strcmp(fault, "last_error")) hipSetDevice(99);
    return status;
}
