// Executes commands, for the tests of sampling, metrics and control. Each argument is a command, and so is each line of
// input, which is answered with a number. `execute` lists the commands.
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>

#include "hip.h"

REGISTER_KERNELS_AT_START

// Kernel k has this many workgroups, and 1,000 more for each k, which tells it apart in the ledger.
enum { FIRST_BLOCKS = 1001, BUFFER_BYTES = 1 << 20, MAX_HELD = 64 };

static atomic_long calls, other_profiler_calls;
static void count_call(void) { calls++; }
#define CALL(call) CHECK((count_call(), call))

static hipStream_t stream;
static char *device_buffer, *host_buffer;
static hipGraphExec_t exec;
static hipGraphNode_t first_node;
static struct { void *address; char kind[16]; } held[MAX_HELD];
static int held_count;

static unsigned blocks_of(kernel_t kernel) { return FIRST_BLOCKS + 1000 * kernel; }
static void run(kernel_t kernel) { CALL(launch(kernel, blocks_of(kernel), stream)); }
static void synchronize(void) { CALL(hipStreamSynchronize(stream)); }

// Stands in for a driver that stalls: this thread's next request to it takes that long.
static __thread long stall_ms;
int ioctl(int descriptor, unsigned long request, ...) {
    static int (*next)(int, unsigned long, ...);
    if (!next) next = dlsym(RTLD_NEXT, "ioctl");
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (stall_ms) sleep_ms(stall_ms);
    stall_ms = 0;
    return next(descriptor, request, argument);
}

static hipKernelNodeParams node_of(kernel_t kernel) {
    return (hipKernelNodeParams){.func = kernel_stub(kernel), .gridDim = {blocks_of(kernel), 1, 1},
                                 .blockDim = {BLOCK_SIZE, 1, 1}, .kernelParams = kernel_arguments()};
}

// One root and `branches` chains of `length` after it, all of the first three kernels.
static void build_graph(long branches, long length) {
    hipGraph_t graph;
    CALL(hipGraphCreate(&graph, 0));
    hipKernelNodeParams kernel = node_of(SCALE);
    CALL(hipGraphAddKernelNode(&first_node, graph, NULL, 0, &kernel));
    for (long branch = 0; branch < branches; branch++) {
        hipGraphNode_t last = first_node;
        for (long i = 0; i < length; i++) {
            hipGraphNode_t after = last;
            kernel = node_of((branch + i) % 3);
            CALL(hipGraphAddKernelNode(&last, graph, &after, 1, &kernel));
        }
    }
    CALL(hipGraphInstantiate(&exec, graph, NULL, NULL, 0));
}

// Captures `kernels` launches, and a copy within the device if `bytes` is not 0.
static void capture_graph(long kernels, long bytes) {
    hipGraph_t graph;
    CALL(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    for (long i = 0; i < kernels; i++) run(i % 3);
    if (bytes) CALL(hipMemcpyAsync(device_buffer, device_buffer + bytes, bytes, hipMemcpyDeviceToDevice, stream));
    CALL(hipStreamEndCapture(stream, &graph));
    CALL(hipGraphInstantiate(&exec, graph, NULL, NULL, 0));
}

static void copy(hipMemcpyKind kind, long bytes) {
    char *to = kind == hipMemcpyDeviceToHost ? host_buffer : device_buffer;
    int from_host = kind == hipMemcpyHostToDevice || kind == hipMemcpyDefault;
    CALL(hipMemcpyAsync(to, from_host ? host_buffer : device_buffer + BUFFER_BYTES / 2, bytes, kind, stream));
}

static void allocate(const char *kind, long bytes) {
    void **address = &held[held_count].address;
    snprintf(held[held_count++].kind, sizeof held->kind, "%.15s", kind);
    if (!strcmp(kind, "device")) CALL(hipMalloc(address, bytes));
    else if (!strcmp(kind, "host")) CALL(hipHostMalloc(address, bytes, 0));
    else if (!strcmp(kind, "managed")) CALL(hipMallocManaged(address, bytes, 1));
    else if (!strcmp(kind, "async")) CALL(hipMallocAsync(address, bytes, stream));
    else {
        hipMemPool_t pool;
        hipMemPoolProps properties = {.allocType = hipMemAllocationTypePinned, .location = {hipMemLocationTypeDevice, 0}};
        CALL(hipMemPoolCreate(&pool, &properties));
        CALL(hipMallocFromPoolAsync(address, bytes, pool, stream));
    }
}

static void free_last(void) {
    void *address = held[--held_count].address;
    const char *kind = held[held_count].kind;
    if (!strcmp(kind, "host")) CALL(hipHostFree(address));
    else if (!strcmp(kind, "async") || !strcmp(kind, "pool")) CALL(hipFreeAsync(address, stream));
    else CALL(hipFree(address));
}

static void *allocate_on_thread(void *bytes) {
    allocate("device", (long)bytes);
    return NULL;
}

static void *launch_on_thread(void *count) {
    hipStream_t own;
    CALL(hipStreamCreate(&own));
    for (long i = 0; i < (long)count; i++) CALL(launch(i % KERNEL_COUNT, blocks_of(i % KERNEL_COUNT), own));
    CALL(hipStreamSynchronize(own));
    CALL(hipStreamDestroy(own));
    return NULL;
}

static void on_threads(long count, void *(*body)(void *), long argument) {
    pthread_t threads[count];
    for (long i = 0; i < count; i++) CHECK(pthread_create(&threads[i], NULL, body, (void *)argument));
    for (long i = 0; i < count; i++) CHECK(pthread_join(threads[i], NULL));
}

// Another profiler's callback, which counts its calls and declines them all.
static int other_profiler(uint32_t domain, uint32_t operation, void *data) {
    other_profiler_calls++;
    return -1;
}

static long execute(const char *line) {
    char word[32];
    long a, b;
    int device;
#define IS(format, count, ...) (sscanf(line, format, __VA_ARGS__) == count)
#define TIMES(count) for (long i = 0; i < (count); i++)
    if (IS("launch %ld %ld", 2, &a, &b)) {  // kernel a, b times, without waiting
        TIMES(b) run(a);
    } else if (IS("mixed %ld", 1, &a)) {  // a launches of all kernels, the first ones more often
        TIMES(a) {
            run(__builtin_ctzl((i + 1) | 1 << (KERNEL_COUNT - 1)));
            if (i % 100 == 99) synchronize();
        }
        synchronize();
    } else if (IS("units %ld %ld", 2, &a, &b)) {  // a units of b launches; the grid numbers the unit
        static unsigned unit;
        TIMES(a) {
            unit++;
            TIMES(b) CALL(launch(i % KERNEL_COUNT, unit, stream));
            synchronize();
        }
    } else if (IS("cycle %ld %ld", 2, &a, &b)) {  // a rounds of one unit for each kernel, then b ms of rest
        // Waiting for an idle stream ends a unit too, and takes no time on a loaded machine.
        static hipStream_t idle;
        if (!idle) CALL(hipStreamCreate(&idle));
        TIMES(a) {
            TIMES(KERNEL_COUNT) { run(i); CALL(hipStreamSynchronize(idle)); }
            sleep_ms(b);
        }
        synchronize();
    } else if (IS("beat %ld %ld", 2, &a, &b)) {  // a launches of one kernel, each b-th with the largest grid
        TIMES(a) {
            CALL(launch(SCALE, blocks_of(i % b ? SCALE : ELEMENTWISE), stream));
            if (i % 1000 == 999) synchronize();
        }
        synchronize();
    } else if (IS("long %ld", 1, &a)) {  // one kernel of a workgroups, without waiting
        CALL(launch(GEMM, a, stream));
    } else if (IS("threads %ld %ld", 2, &a, &b)) {
        on_threads(a, launch_on_thread, b);
    } else if (IS("graph %ld %ld", 2, &a, &b)) {
        build_graph(a, b);
    } else if (IS("record %ld %ld", 2, &a, &b)) {
        capture_graph(a, b);
    } else if (IS("update %ld", 1, &a)) {  // the graph's root becomes kernel a
        hipKernelNodeParams kernel = node_of(a);
        CALL(hipGraphExecKernelNodeSetParams(exec, first_node, &kernel));
    } else if (IS("replay %ld", 1, &a)) {
        TIMES(a) { CALL(hipGraphLaunch(exec, stream)); if (i % 50 == 49) synchronize(); }
        synchronize();
    } else if (IS("interleave %ld %ld", 2, &a, &b)) {  // a times: a launch, a copy and b replays, without waiting
        TIMES(a) {
            run(ATTENTION);
            copy(hipMemcpyDefault, 4096);
            TIMES(b) CALL(hipGraphLaunch(exec, stream));
        }
    } else if (IS("copy %d %ld %ld", 3, &device, &a, &b)) {  // a hipMemcpyKind, a bytes, b times
        TIMES(b) { copy(device, a); if (i % 20 == 19) synchronize(); }
        synchronize();
    } else if (IS("fill %ld", 1, &a)) {
        TIMES(a) CALL(hipMemsetAsync(device_buffer, 0, 4096, stream));
        synchronize();
    } else if (IS("allocate %31s %ld", 2, word, &a)) {
        allocate(word, a);
    } else if (IS("free %ld", 1, &a)) {  // the last a allocations
        TIMES(a) free_last();
    } else if (IS("handoff %ld %ld", 2, &a, &b)) {  // a times: a thread allocates b bytes, and this one frees them
        TIMES(a) { on_threads(1, allocate_on_thread, b); free_last(); }
    } else if (IS("fail %ld", 1, &a)) {
        void *address;
        TIMES(a) EXPECT((count_call(), hipMalloc(&address, 1ul << 50)), hipErrorOutOfMemory);
    } else if (IS("misfire %ld", 1, &a)) {  // launches that HIP refuses
        TIMES(a) EXPECT((count_call(), launch(SCALE, 0, stream) != hipSuccess), 1);
    } else if (IS("stall %ld", 1, &a)) {
        stall_ms = a;
    } else if (IS("query %ld", 1, &a)) {
        TIMES(a) CALL(hipGetDevice(&device));
    } else if (IS("detail %31s", 1, word)) {
        return ((int (*)(const char *))dlsym(RTLD_DEFAULT, "rocm_otel_set_detail"))(strcmp(word, "null") ? word : NULL);
    } else if (IS("flush %ld", 1, &a)) {
        return ((int (*)(uint32_t))dlsym(RTLD_DEFAULT, "rocm_otel_flush"))(a);
    } else if (IS("%31s", 1, word)) {
        hipModule_t module;
        if (!strcmp(word, "start")) {
            CALL(hipInit(0));
            CALL(hipStreamCreate(&stream));
            CALL(hipMalloc((void **)&device_buffer, BUFFER_BYTES));
            CALL(hipHostMalloc((void **)&host_buffer, BUFFER_BYTES, 0));
        } else if (!strcmp(word, "sync")) synchronize();
        else if (!strcmp(word, "destroy")) CALL(hipGraphExecDestroy(exec));
        else if (!strcmp(word, "load")) CALL(hipModuleLoadData(&module, kernel_code));
        else if (!strcmp(word, "other_profiler")) ((void (*)(void *))dlsym(RTLD_DEFAULT, "hipRegisterTracerCallback"))(other_profiler);
        else if (!strcmp(word, "other_profiler_calls")) return other_profiler_calls;
        else if (!strcmp(word, "calls")) return calls;
        else { fprintf(stderr, "unknown command: %s\n", line); exit(2); }
    }
    return 0;
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) CHECK(execute(argv[i]));
    char line[256];
    while (fgets(line, sizeof line, stdin)) {
        printf("%ld\n", execute(line));
        fflush(stdout);
    }
    printf("%ld\n", (long)calls);
    pause_before_exit();
}
