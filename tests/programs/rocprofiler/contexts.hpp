// Contexts, buffers and the lock, with the rules that a tool has to keep.
#pragma once
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <ctime>

#include "abi.hpp"

#define API extern "C" __attribute__((visibility("default")))

// Aborts on a misuse that the real SDK would answer with a crash, a hang or silent loss.
static void require(bool kept, const char *rule) {
    if (kept) return;
    fprintf(stderr, "stand-in SDK: %s\n", rule);
    abort();
}

// `permission`, `busy` or `no_times`. It is read at the start, since a host may change its environment at any time.
static const char *const given_fault = strdup(getenv("STAND_IN_FAULT") ?: "");

static bool has_fault(const char *fault) { return !strcmp(given_fault, fault); }

static u32 version() { return getenv("STAND_IN_VERSION") ? atoi(getenv("STAND_IN_VERSION")) : SDK_VERSION; }

static u64 now() {
    timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

struct Locked {
    pthread_mutex_t *mutex;
    explicit Locked(pthread_mutex_t &mutex) : mutex(&mutex) { pthread_mutex_lock(&mutex); }
    ~Locked() { pthread_mutex_unlock(mutex); }
};

enum Stage { FRESH, INITIALISING, RUNNING, FINALISING, DESTROYED };
static std::atomic<Stage> stage;
static void require_alive() { require(stage != DESTROYED, "it was called after it had finalised"); }

struct Header { u32 category, kind; void *payload; };

struct Buffer {
    u64 context;
    size_t capacity, watermark, used, count;
    void (*deliver)(u64, u64, Header **, size_t, void *, u64);
    void *data;
    unsigned char *bytes;
    Header *headers, **pointers;
    pthread_mutex_t mutex;
};

struct Context {
    std::atomic<bool> active;
    struct { void (*call)(CallbackRecord, u64 *, void *); void *data; bool operations[512]; } callbacks[KINDS];
    Buffer *buffered[KINDS];
    int (*request)(u64, u64, u32, u32, u64, u64 *, void *);
    void *request_data;
    bool requested[KINDS];
    struct {
        void (*choose)(CountingData, u64 *, u64 *, void *);
        void (*report)(CountingData, CounterRecord *, size_t, u64, void *);
        void *choose_data, *report_data;
    } dispatches;
    struct { void (*supply)(u64, u64, Status (*)(u64, u64), void *); void *data; Buffer *buffer; u64 agent, config, waves; } device;
};

// Ids are offset, as the SDK's are, so that none can be taken for an index.
constexpr u64 FIRST_ID = 700, MAX_OBJECTS = 32;
static Context contexts[MAX_OBJECTS];
static Buffer buffers[MAX_OBJECTS];
static u64 context_count, buffer_count;
static thread_local bool delivering;

#define EACH_CONTEXT(context) for (Context *context = contexts; context < contexts + context_count; context++)
static u64 id_of(const Context *context) { return FIRST_ID + (context - contexts); }
static Buffer *buffer_of(u64 id) { return id - FIRST_ID < buffer_count ? buffers + (id - FIRST_ID) : nullptr; }

#define WITH_CONTEXT(id)                                             \
    require_alive();                                                 \
    if (id - FIRST_ID >= context_count) return CONTEXT_NOT_FOUND;    \
    Context *context = contexts + (id - FIRST_ID)
#define WHILE_UNLOCKED if (stage != INITIALISING) return CONFIGURATION_LOCKED

// The buffer is locked. Its records are overwritten afterwards, since they last only for the callback.
static void deliver(Buffer *buffer) {
    if (!buffer->count) return;
    delivering = true;
    buffer->deliver(buffer->context, FIRST_ID + (buffer - buffers), buffer->pointers, buffer->count, buffer->data, 0);
    delivering = false;
    memset(buffer->bytes, 0xdd, buffer->used);
    buffer->used = buffer->count = 0;
}

// There is no timer: only the watermark and a flush deliver.
template <size_t SIZE> static void emplace(Buffer *buffer, Category category, u32 kind, const Bytes<SIZE> &record) {
    Locked locked(buffer->mutex);
    if (buffer->used + SIZE > buffer->capacity) deliver(buffer);
    buffer->headers[buffer->count] = {category, kind, memcpy(buffer->bytes + buffer->used, &record, SIZE)};
    buffer->pointers[buffer->count] = buffer->headers + buffer->count;
    buffer->count++;
    if ((buffer->used += SIZE) >= buffer->watermark) deliver(buffer);
}

API Status rocprofiler_create_context(u64 *id) {
    WHILE_UNLOCKED;
    require(*id == 0 && context_count < MAX_OBJECTS, "a context's id must begin as zero");
    *id = FIRST_ID + context_count++;
    return SUCCESS;
}

API Status rocprofiler_context_is_active(u64 id, int *answer) { WITH_CONTEXT(id); *answer = context->active; return SUCCESS; }
API Status rocprofiler_context_is_valid(u64 id, int *answer) { WITH_CONTEXT(id); *answer = !!context; return SUCCESS; }

API Status rocprofiler_stop_context(u64 id) {
    WITH_CONTEXT(id);
    return context->active.exchange(false) ? SUCCESS : CONTEXT_NOT_FOUND;
}

API Status rocprofiler_create_buffer(u64 id, size_t bytes, size_t watermark, u32 policy, decltype(Buffer::deliver) deliver,
                                     void *data, u64 *made) {
    WHILE_UNLOCKED;
    require(policy == 2, "a buffer that discards throws, or loses records uncounted");
    require(*made == 0 && buffer_count < MAX_OBJECTS, "a buffer's id must begin as zero");
    buffers[buffer_count] = {id, bytes, watermark, 0, 0, deliver, data, new unsigned char[bytes], new Header[bytes / 32],
                             new Header *[bytes / 32], PTHREAD_MUTEX_INITIALIZER};
    *made = FIRST_ID + buffer_count++;
    return SUCCESS;
}

API Status rocprofiler_create_callback_thread(u64 *thread) { WHILE_UNLOCKED; *thread = FIRST_ID; return SUCCESS; }
API Status rocprofiler_assign_callback_thread(u64 buffer, u64) { WHILE_UNLOCKED; return buffer_of(buffer) ? SUCCESS : BUFFER_NOT_FOUND; }

API Status rocprofiler_flush_buffer(u64 id) {
    require_alive();
    require(!delivering, "a flush from a buffer's callback never returns");
    if (!buffer_of(id)) return BUFFER_NOT_FOUND;
    Locked locked(buffer_of(id)->mutex);
    deliver(buffer_of(id));
    return SUCCESS;
}

API Status rocprofiler_configure_callback_tracing_service(u64 id, u32 kind, const u32 *operations, size_t count,
                                                          void (*call)(CallbackRecord, u64 *, void *), void *data) {
    WHILE_UNLOCKED;
    WITH_CONTEXT(id);
    if (kind >= KINDS || !CALLBACK_KINDS[kind]) return KIND_NOT_FOUND;
    auto &service = context->callbacks[kind];
    if (service.call) return SERVICE_ALREADY_CONFIGURED;
    require(kind != SCRATCH || !count, "a list of scratch operations makes the SDK abort");
    service.call = call, service.data = data;
    memset(service.operations, count == 0, sizeof service.operations);
    for (size_t i = 0; i < count; i++) service.operations[operations[i]] = true;
    return SUCCESS;
}

API Status rocprofiler_configure_buffer_tracing_service(u64 id, u32 kind, const u32 *, size_t, u64 buffer) {
    WHILE_UNLOCKED;
    WITH_CONTEXT(id);
    if (!buffer_kind_name(kind)) return KIND_NOT_FOUND;
    if (context->buffered[kind]) return SERVICE_ALREADY_CONFIGURED;
    require(buffer_of(buffer) && buffer_of(buffer)->context == id, "a buffer gets only its own context's records");
    context->buffered[kind] = buffer_of(buffer);
    return SUCCESS;
}

API Status rocprofiler_configure_external_correlation_id_request_service(u64 id, const u32 *kinds, size_t count,
                                                                         decltype(Context::request) request, void *data) {
    WITH_CONTEXT(id);
    if (context->request) return SERVICE_ALREADY_CONFIGURED;
    context->request = request, context->request_data = data;
    for (size_t i = 0; i < count; i++) context->requested[kinds[i]] = true;
    return SUCCESS;
}

static std::atomic<u64> last_serial;

// The callbacks of one operation. A context that got the enter callback also gets the exit callback, even if it has
// been stopped in between.
struct Traced {
    CallbackKind kind;
    u32 operation, count = 0;
    u64 serial = 0;
    struct { Context *context; u64 word; } hearers[4];

    Traced(CallbackKind kind, u32 operation) : kind(kind), operation(operation) {
        if (stage == RUNNING) EACH_CONTEXT(context)
            if (context->callbacks[kind].operations[operation] && context->active) hearers[count++] = {context, 0};
        if (count) serial = ++last_serial;
    }

    void tell(Phase phase, void *payload) {
        static thread_local u64 thread = gettid();
        for (u32 i = 0; i < count; i++) {
            CallbackRecord record;
            record.put(0, id_of(hearers[i].context)).put(8, thread).put(16, serial);
            record.put<u32>(32 + ANCESTOR, kind).put(36 + ANCESTOR, operation).put<u32>(40 + ANCESTOR, phase).put(48 + ANCESTOR, payload);
            auto &service = hearers[i].context->callbacks[kind];
            service.call(record, &hearers[i].word, service.data);
        }
    }
};

// The context that wants the record of some work that is being submitted, and its external correlation id.
struct Claim {
    Buffer *buffer = nullptr;
    u64 external = 0, thread = 0;

    Claim() = default;
    explicit Claim(BufferKind kind) {
        static thread_local u64 own = gettid();
        thread = own;
        if (stage == RUNNING) EACH_CONTEXT(context) {
            if (!context->buffered[kind] || !context->active) continue;
            buffer = context->buffered[kind];
            // The two kinds that can be asked about have the numbers of their records.
            if (context->requested[kind]) context->request(thread, id_of(context), kind, 1, last_serial, &external, context->request_data);
        }
    }

    template <size_t SIZE> void report(BufferKind kind, u32 operation, Bytes<SIZE> &record, u64 start, u64 end, size_t shift = 0) {
        record.put(0, u64{SIZE}).put(8, u32{kind}).put(12, operation).put(24, external);
        record.put(32 + shift, thread).put(40 + shift, start).put(48 + shift, end);
        if (buffer) emplace(buffer, TRACING, kind, record);
    }
};
