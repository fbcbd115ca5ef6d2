// A preload that makes HIP send a timing query for each batch of a graph's packets, and not only for those that it
// times, as AMD's development branch does. It prints how many replays the tracer asked HIP to time.
#include <dlfcn.h>

#include "hip_slot.h"

static tracer_t volatile *slot;
static __thread int in_replay, is_timed;
static int timed_replays;

__attribute__((constructor)) static void begin(void) { slot = find_slot(); }
__attribute__((destructor)) static void end(void) { printf("%d\n", timed_replays); }

int hipGraphLaunch(hipGraphExec_t exec, hipStream_t stream) {
    in_replay = 1, is_timed = 0;
    int status = ((__typeof__(&hipGraphLaunch))dlsym(RTLD_NEXT, __func__))(exec, stream);
    in_replay = 0, timed_replays += is_timed;
    return status;
}

// HIP looks for room in the queue between reserving slots and ringing the doorbell.
uint64_t hsa_queue_load_read_index_scacquire(void *queue) {
    if (in_replay && *slot) is_timed |= (*slot)(DOMAIN_OPS, 0, NULL) == TRACE;
    return ((__typeof__(&hsa_queue_load_read_index_scacquire))dlsym(RTLD_NEXT, __func__))(queue);
}
