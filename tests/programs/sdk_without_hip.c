// Uses ROCr alone: allocates 3 MiB and 1 MiB on a GPU, frees the second, fails once, and runs a kernel.
#include <stdint.h>
#include <stdlib.h>

typedef struct { uint32_t type, features; void *ring; uint64_t doorbell; } queue_t;
typedef struct {
    uint16_t header, setup, workgroup[3], reserved;
    uint32_t grid[3], private_bytes, group_bytes;
    uint64_t kernel, arguments, reserved_too, signal;
} packet_t;

int hsa_init(void), hsa_iterate_agents(int (*)(uint64_t, void *), void *), hsa_agent_get_info(uint64_t, int, void *);
int hsa_amd_agent_iterate_memory_pools(uint64_t, int (*)(uint64_t, void *), void *);
int hsa_amd_memory_pool_allocate(uint64_t, size_t, uint32_t, void **), hsa_amd_memory_pool_free(void *);
int hsa_queue_create(uint64_t, uint32_t, uint32_t, void *, void *, uint32_t, uint32_t, queue_t **);
int hsa_signal_create(int64_t, uint32_t, void *, uint64_t *);
uint64_t hsa_queue_add_write_index_relaxed(queue_t *, uint64_t);
void hsa_signal_store_screlease(uint64_t, int64_t);
int64_t hsa_signal_wait_scacquire(uint64_t, int, int64_t, uint64_t, int);

enum { BREAK = 1, DEVICE = 17, GPU = 1, DISPATCH = 2, LESS = 2 };

static int take(uint64_t handle, void *found) {
    *(uint64_t *)found = handle;
    return BREAK;
}

static int take_gpu(uint64_t agent, void *found) {
    int device;
    hsa_agent_get_info(agent, DEVICE, &device);
    return device == GPU ? take(agent, found) : 0;
}

int main(void) {
    uint64_t gpu, pool, done;
    void *kept, *freed;
    queue_t *queue;
    if (hsa_init()) return 1;
    hsa_iterate_agents(take_gpu, &gpu);
    hsa_amd_agent_iterate_memory_pools(gpu, take, &pool);
    if (hsa_amd_memory_pool_allocate(pool, 3 << 20, 0, &kept) || hsa_amd_memory_pool_allocate(pool, 1 << 20, 0, &freed)) return 2;
    if (hsa_amd_memory_pool_free(freed) || !hsa_amd_memory_pool_allocate(pool, 0, 0, &freed)) return 3;
    if (hsa_queue_create(gpu, 64, 0, NULL, NULL, 0, 0, &queue) || hsa_signal_create(1, 0, NULL, &done)) return 4;
    hsa_queue_add_write_index_relaxed(queue, 1);
    *(packet_t *)queue->ring = (packet_t){DISPATCH, 1, {64, 1, 1}, 0, {4096, 1, 1}, .signal = done};
    hsa_signal_store_screlease(queue->doorbell, 0);
    while (hsa_signal_wait_scacquire(done, LESS, 1, UINT64_MAX, 0)) {}
}
