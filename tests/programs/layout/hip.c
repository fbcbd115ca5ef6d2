// A stand-in for a future HIP, whose tracer protocol these macros vary. It has no GPU, and aborts when a
// tracer writes outside a call's data.
//
// API_BYTES       the size of the part that holds the arguments
// ID_AT           where the correlation id is: 0 or 8
// USER_WORDS      how many words come between that part and the two functions
// TAIL            which functions follow, in which order
// ERRORS          how the last error is kept
// MALLOC_SHIFT    how far hipMalloc's arguments have moved, and LAUNCH_SHIFT those of the launch
// FAULT           what happens when a tracer accepts a call
//
// It also has the functions and records that AMD's source has gained since 7.2.
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { USUAL, SWAPPED, SPACED, NO_EXIT, THIRD_FUNCTION, STAMPED };
enum { OVERWRITTEN, PERSISTENT, PERSISTENT_ONLY };
enum { NONE, CRASH, SPIN, SLEEP, DEADLOCK, ABORT, EXIT, SCRIBBLE };

typedef void phase_t(uint32_t, void *);
typedef struct {
    _Alignas(8) char api[API_BYTES];
    uint64_t user[USER_WORDS];
    phase_t *functions[2 + (TAIL == SPACED || TAIL == THIRD_FUNCTION)];
} data_t;
enum { ENTER_AT = TAIL == SWAPPED, EXIT_AT = TAIL == SWAPPED ? 0 : TAIL == SPACED ? 2 : 1 };

typedef struct { uint64_t before; uint32_t operation, is_traced; data_t data; uint64_t after[4]; } call_t;
static const uint64_t FENCE = 0xfe11cefe11cefe11;

static int (*tracer)(uint32_t, uint32_t, void *);
static __thread volatile uint64_t correlation_id;
static __thread int last_error, last_status;

#define FUNCTIONS(X)                                                                                             \
    X(hipPeekAtLastError) X(hipExtGetLastError) X(hipRuntimeGetVersion) X(hipGetDeviceCount) X(hipGetDevice)     \
    X(hipSetDevice) X(hipMalloc) X(hipMemcpy) X(hipModuleLaunchKernel) X(hipDeviceSynchronize) X(hipStreamQuery) \
    X(hipExecutionCtxStreamCreate) X(hipExecutionCtxRecordEvent) X(hipExecutionCtxSynchronize)                   \
    X(hipMemcpyWithAttributesAsync) X(hipMemcpy3DWithAttributesAsync) X(hipExtMemcpyBatchAsync)                  \
    X(hipStreamWaitValue32) X(hipGraphLaunch)
#define AS_ID(name) ID_##name,
enum { NO_ID, FUNCTIONS(AS_ID) };

const char *hipApiName(uint32_t id) {
#define AS_CASE(name) case ID_##name: return #name;
    switch (id) { FUNCTIONS(AS_CASE) }
    return "unknown";
}

void hipRegisterTracerCallback(void *callback) { tracer = callback; }
const char *hipGetErrorName(int status) { return status == 101 ? "hipErrorInvalidDevice" : "hipSuccess"; }
const char *hipKernelNameRef(void *function) { return function == (void *)1 ? "_Z4gemmIfLi128EEvPT_" : "scale"; }
int hipGetStreamDeviceId(void *stream) { return 0; }
int hsa_init(void) { return 0; }
static void start(void) { if (hsa_init()) abort(); }

static void misbehave(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    switch (FAULT) {
    case CRASH: *(volatile int *)8 = 0; break;
    case SPIN: for (;;) __asm__ volatile("");
    case SLEEP: for (;;) pause();
    case DEADLOCK: pthread_mutex_lock(&mutex), pthread_mutex_lock(&mutex); break;
    case ABORT: fputs("the stand-in aborts\n", stderr), abort();
    case EXIT: exit(3);
    case SCRIBBLE: close(creat("scribble", 0600)), memset(stdout, 0xff, sizeof *stdout), __builtin_trap();
    }
}

static inline int begin(call_t *call, uint32_t operation) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    call->operation = operation;
    call->before = call->after[0] = call->after[1] = call->after[2] = call->after[3] = FENCE;
    call->is_traced = tracer && tracer(3, operation, &call->data) == 0;
    if (!call->is_traced) return 0;
    misbehave();
    correlation_id = *(uint64_t *)(call->data.api + ID_AT);
    if (TAIL == STAMPED) ((uint64_t *)call->data.functions)[-1 - (USER_WORDS > 1)] = 1;
    return call->data.functions[ENTER_AT] != NULL;
}

static inline void end(call_t *call) {
    if (call->is_traced) {
        phase_t **functions = call->data.functions;
        if (TAIL != NO_EXIT && functions[EXIT_AT]) functions[EXIT_AT](call->operation, &call->data);
        if (TAIL == THIRD_FUNCTION && functions[sizeof call->data.functions / 8 - 1]) functions[sizeof call->data.functions / 8 - 1](call->operation, &call->data);
        correlation_id = 0;
    }
    for (int i = 0; i < 4; i++) if (call->before != FENCE || call->after[i] != FENCE) abort();
}

#define TRACE(name, shift, members, ...)                                           \
    call_t call __attribute__((cleanup(end)));                                     \
    if (begin(&call, ID_##name)) {                                                 \
        struct { members; } arguments = {__VA_ARGS__};                             \
        memcpy(call.data.api + 16 + (shift), &arguments, sizeof arguments);        \
        call.data.functions[ENTER_AT](ID_##name, &call.data);                      \
    }
#define TRACE_PLAIN(name) TRACE(name, 0, char none, 0)

static int finish(int status) {
    if (status || ERRORS == OVERWRITTEN) last_error = status;
    return last_status = status;
}

int hipPeekAtLastError(void) { TRACE_PLAIN(hipPeekAtLastError) return finish(last_error); }
int hipRuntimeGetVersion(int *version) { TRACE_PLAIN(hipRuntimeGetVersion) return *version = VERSION, finish(0); }
int hipGetDeviceCount(int *count) { TRACE_PLAIN(hipGetDeviceCount) return *count = 1, finish(0); }
int hipGetDevice(int *device) { TRACE_PLAIN(hipGetDevice) return *device = 0, finish(0); }
int hipDeviceSynchronize(void) { TRACE_PLAIN(hipDeviceSynchronize) return finish(0); }
int hipSetDevice(int device) { TRACE(hipSetDevice, 0, int device, device) return finish(device ? 101 : 0); }
int hipStreamQuery(void *stream) { TRACE(hipStreamQuery, 0, void *stream, stream) return finish(0); }

int hipExtGetLastError(void) {
    TRACE_PLAIN(hipExtGetLastError)
    int status = ERRORS == PERSISTENT_ONLY ? last_error : last_status;
    return last_status = 0, status;
}

int hipMalloc(void **address, size_t bytes) {
    TRACE(hipMalloc, MALLOC_SHIFT, void **address; void *value; size_t bytes, address, NULL, bytes)
    return *address = malloc(1), finish(0);
}

enum { DISPATCH, COPY, BARRIER };
enum { MARKER = 0, KERNEL = 0x11F0, TASK = 0x11F1, STREAM_WAIT = 0x4501, BATCH_COPY = 0x4504, BATCH_WRITE = 0x4599 };

static int is_timed(uint32_t operation) { return tracer && tracer(2, operation, NULL) == 0; }

static void report(uint32_t kind, uint32_t operation, const void *name_or_bytes) {
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    uint64_t now = time.tv_sec * 1000000000ull + time.tv_nsec;
    struct { uint32_t domain, kind, operation; uint64_t id, begin, end; int device; uint64_t queue; const void *name_or_bytes; }
        record = {2, kind, operation, correlation_id, now, now + 100, 1, 3, name_or_bytes};
    // A release whose record has gained a word at this offset.
    _Alignas(8) char longer[sizeof record + 8] = {0};
    const char *offset = getenv("RECORD_GAINS_WORD_AT");
    size_t kept = offset ? atoi(offset) : sizeof record;
    memcpy(longer, &record, kept), memcpy(longer + kept + 8, (char *)&record + kept, sizeof record - kept);
    tracer(2, operation, longer);
}

int hipModuleLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                          unsigned depth, unsigned shared, void *stream, void **parameters, void **extra) {
    TRACE(hipModuleLaunchKernel, LAUNCH_SHIFT, void *function; unsigned sizes[7]; void *stream, function,
          {x, y, z, width, height, depth, shared}, stream)
    if (is_timed(DISPATCH)) report(KERNEL, DISPATCH, hipKernelNameRef(function));
    return finish(0);
}

const char *hipGetCmdName(unsigned kind) {
    return kind == BATCH_COPY ? "BatchCopyBuffer" : kind == BATCH_WRITE ? "BatchWriteBuffer" : "Unknown command kind";
}

static int copy(uint32_t kind, size_t bytes) {
    if (is_timed(COPY)) report(kind, COPY, (void *)bytes);
    return finish(0);
}

int hipExecutionCtxStreamCreate(void **stream, void *context, unsigned flags, int priority) {
    TRACE(hipExecutionCtxStreamCreate, 0, void **stream; void *value; void *context, stream, NULL, context)
    return *stream = malloc(1), finish(0);
}

int hipExecutionCtxRecordEvent(void *context, void *event) {
    TRACE(hipExecutionCtxRecordEvent, 0, void *context; void *event, context, event)
    return finish(0);
}

int hipExecutionCtxSynchronize(void *context) { TRACE_PLAIN(hipExecutionCtxSynchronize) return finish(0); }

int hipMemcpyWithAttributesAsync(void *to, void *from, size_t bytes, void *attributes, void *stream) {
    TRACE(hipMemcpyWithAttributesAsync, 0, void *to; void *from; size_t bytes; void *attributes; int value[6]; void *stream,
          to, from, bytes, attributes, {0}, stream)
    return copy(BATCH_COPY, bytes);
}

// Its record has no size, so that only its arguments tell that.
int hipMemcpy3DWithAttributesAsync(void *operation, uint64_t flags, void *stream) {
    TRACE(hipMemcpy3DWithAttributesAsync, 0, void *operation; uint64_t value[14]; uint64_t flags; void *stream,
          operation, {0}, flags, stream)
    return copy(BATCH_COPY, 0);
}

int hipExtMemcpyBatchAsync(size_t total) { TRACE_PLAIN(hipExtMemcpyBatchAsync) return copy(BATCH_WRITE, total); }

// Says whether it was timed.
int hipStreamWaitValue32(void *stream) {
    TRACE(hipStreamWaitValue32, 0, void *stream, stream)
    int was_timed = is_timed(DISPATCH);
    if (was_timed) report(STREAM_WAIT, DISPATCH, NULL);
    return finish(0), was_timed;
}

// Three kernels, of which one has no name, among an event's marker and a barrier. No packet shows them.
int hipGraphLaunch(void *graph, void *stream) {
    TRACE(hipGraphLaunch, 0, void *graph; void *stream, graph, stream)
    if (!is_timed(DISPATCH)) return finish(0);
    report(MARKER, BARRIER, NULL);
    report(TASK, DISPATCH, "void gemm<float, 128>(float*)");
    report(TASK, BARRIER, NULL);
    report(TASK, DISPATCH, "<unknown>");
    report(TASK, DISPATCH, "void gemm<float, 128>(float*)");
    return finish(0);
}
