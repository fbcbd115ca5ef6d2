// A preload that checks that a replay leaves no packet without a doorbell. The virtual GPU polls its queues, and would run such
// a packet, but a real one would not. It prints how many replays it has checked.
#include <dlfcn.h>

#include "hip.h"

#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

typedef struct { uint32_t type, features; void *ring; uint64_t doorbell; } queue_t;

enum { MAX_QUEUES = 64 };

// For each queue, the index after the last that this thread has reserved, and has rung for.
static __thread struct { uint64_t doorbell, reserved, rung; } queues[MAX_QUEUES];
static int checked;

__attribute__((destructor)) static void end(void) { printf("checked %d\n", checked); }

uint64_t hsa_queue_add_write_index_screlease(queue_t *queue, uint64_t count) {
    uint64_t first = NEXT(hsa_queue_add_write_index_screlease)(queue, count);
    int i = 0;
    while (queues[i].doorbell && queues[i].doorbell != queue->doorbell) i++;
    queues[i].doorbell = queue->doorbell, queues[i].reserved = first + count;
    return first;
}

void hsa_signal_store_screlease(uint64_t signal, int64_t value) {
    for (int i = 0; i < MAX_QUEUES; i++)
        if (queues[i].doorbell == signal) queues[i].rung = value + 1;
    NEXT(hsa_signal_store_screlease)(signal, value);
}

int hipGraphLaunch(hipGraphExec_t exec, hipStream_t stream) {
    int status = NEXT(hipGraphLaunch)(exec, stream);
    for (int i = 0; i < MAX_QUEUES; i++) EXPECT(queues[i].rung == queues[i].reserved, 1);
    checked += queues[0].rung > 0;
    return status;
}
