// Watches ROCr through its tables: code, queues, copies, allocations and scratch.
#pragma once
#include "calls.hpp"
#include "counters.hpp"

// ROCr's own functions, by their places in its tables.
static void *core[128], *amd[64];
template <class Result = int, class... Parameters> static Result call(void *function, Parameters... arguments) {
    return ((Result(*)(Parameters...))function)(arguments...);
}
enum { AGENT_INFO = 6, QUEUE_CREATE = 7, SIGNAL_CREATE = 37, SIGNAL_DESTROY = 38, SIGNAL_SUBTRACT = 67 };
enum { EXECUTABLE_DESTROY = 84, EXECUTABLE_FREEZE = 86, SYMBOL_INFO = 93, ITERATE_SYMBOLS = 94 };
enum { PROFILE_QUEUE = 2, PROFILE_COPIES = 3, DISPATCH_TIME = 4, COPY_TIME = 5, ASYNC_HANDLER = 7, POOL_INFO = 11 };
enum { POOL_ALLOCATE = 13, POOL_FREE = 14, COPY = 15, COPY_ON_ENGINE = 16, INTERCEPT_CREATE = 37, INTERCEPT_REGISTER = 38 };

static u64 agent_of(u64 hsa_agent) {
    u32 node = 0;
    call(core[AGENT_INFO], hsa_agent, 0xA004, &node);
    return FIRST_AGENT + node;
}

static std::atomic<int> in_flight;

// A signal of the stand-in's own, and a handler that ROCr's thread runs when the signal completes.
template <class Work> static u64 await(Work *work) {
    in_flight++;
    call(core[SIGNAL_CREATE], int64_t{1}, 0, nullptr, &work->signal);
    bool (*finished)(int64_t, Work *) = [](int64_t, Work *work) {
        work->finish();
        call(core[SIGNAL_DESTROY], work->signal);
        delete work;
        in_flight--;
        return false;
    };
    call(amd[ASYNC_HANDLER], work->signal, 2, int64_t{1}, finished, work);
    return work->signal;
}

// A kernel's id is the index of its latest entry here, from 1.
static u64 kernel_objects[4096];
static std::atomic<u64> kernel_count;

static u64 kernel_id(u64 object) {
    u64 id = kernel_count;
    while (id && kernel_objects[id - 1] != object) id--;
    return id;
}

static int tell_of_symbol(u64, u64 symbol, void *phase) {
    u32 kind = 0;
    u64 object, agent;
    char name[4096] = "";
    call(core[SYMBOL_INFO], symbol, 0, &kind);
    if (kind != 1) return 0;
    call(core[SYMBOL_INFO], symbol, 2, name), call(core[SYMBOL_INFO], symbol, 20, &agent), call(core[SYMBOL_INFO], symbol, 22, &object);
    if ((size_t)phase == ENTER) kernel_objects[kernel_count++] = object;
    Bytes<88> code;
    Bytes<FROM_06 ? 88 : 72> kernel;
    Traced(CODE, 1).tell(Phase((size_t)phase), &code.put(0, sizeof code).put(16, agent_of(agent)));
    Traced(CODE, 2).tell(Phase((size_t)phase), &kernel.put(0, sizeof kernel).put(8, kernel_id(object)).put(24, &name));
    return 0;
}

static int freeze(u64 executable, const char *options) {
    int status = call(core[EXECUTABLE_FREEZE], executable, options);
    if (!status) call(core[ITERATE_SYMBOLS], executable, tell_of_symbol, size_t{ENTER});
    return status;
}

static int destroy_executable(u64 executable) {
    if (stage == RUNNING) call(core[ITERATE_SYMBOLS], executable, tell_of_symbol, size_t{EXIT});
    return call(core[EXECUTABLE_DESTROY], executable);
}

struct Queue { u64 hsa_agent, agent, id; };
static Queue queues[256];
static std::atomic<size_t> queue_count;

struct Dispatch {
    Claim claim;
    DispatchInfo info;
    Context *counting;
    u64 hsa_agent, signal, config, word;

    CountingData counting_data() const { return CountingData().put(0, sizeof(CountingData)).put(V04 ? 24 : 40, info); }

    void report(u64 start, u64 end) {
        Bytes<184> record;
        claim.report(DISPATCHES, 2, record.put(56, info), start, end);
    }

    void finish() {
        u64 times[2];
        call(amd[DISPATCH_TIME], hsa_agent, signal, times);
        if (!has_fault("no_times")) report(times[0], times[1]);
        CounterRecord records[2 * OFFERED_COUNT];
        size_t count = read_counters(config, info.get<u32>(60) / 64, records);
        if (config) counting->dispatches.report(counting_data(), records, count, word, counting->dispatches.report_data);
    }
};

using Packet = Bytes<64>;
static thread_local DispatchInfo last_dispatch_info;

static DispatchInfo describe(const Packet &packet, const Queue &queue) {
    static std::atomic<u64> last_dispatch;
    DispatchInfo info;
    info.put<u64>(0, 72).put(8, queue.agent).put(16, queue.id).put(24, kernel_id(packet.get<u64>(32))).put(32, ++last_dispatch);
    for (int i = 0; i < 3; i++) info.put<u32>(48 + 4 * i, packet.get<uint16_t>(4 + 2 * i)).put(60 + 4 * i, packet.get<u32>(12 + 4 * i));
    return last_dispatch_info = info.put(40, packet.get<u32>(24)).put(44, packet.get<u32>(28));
}

// A watched kernel gets a signal of its own, and the one that it had goes to a barrier after it.
static void intercept(const Packet *packets, u64 count, u64, Queue *queue, void (*write)(const Packet *, u64)) {
    Packet *written = new Packet[2 * count], *next = written;
    for (const Packet *packet = packets; packet < packets + count; packet++) {
        *next++ = *packet;
        if (packet->at[0] != 2) continue;
        waves_run[queue->agent - FIRST_AGENT] += packet->get<u32>(12) / 64;
        Dispatch dispatch{Claim(DISPATCHES), describe(*packet, *queue), nullptr, queue->hsa_agent, 0, 0, 0};
        if (stage == RUNNING) EACH_CONTEXT(context) if (context->dispatches.choose && context->active) {
            dispatch.counting = context;
            context->dispatches.choose(dispatch.counting_data(), &dispatch.config, &dispatch.word, context->dispatches.choose_data);
            require(!dispatch.config || dispatch.config >> 32 == queue->agent, "a configuration is for one agent");
        }
        if (!dispatch.claim.buffer && !dispatch.counting) continue;
        next[-1].put(56, await(new Dispatch(dispatch)));
        if (u64 own = packet->get<u64>(56)) next++->put<uint16_t>(0, 3 | 1 << 8).put(56, own);
    }
    write(written, next - written);
    delete[] written;
}

static int create_queue(u64 agent, u32 size, u32 type, void *callback, void *data, u32 private_bytes, u32 group_bytes,
                        Bytes<40> **made) {
    int status = call(amd[INTERCEPT_CREATE], agent, size, type, callback, data, private_bytes, group_bytes, made);
    if (status) return status;
    Queue *queue = &(queues[queue_count++] = {agent, agent_of(agent), (*made)->get<u64>(32)});
    call(amd[PROFILE_QUEUE], *made, 1);
    return call(amd[INTERCEPT_REGISTER], *made, intercept, queue);
}

struct Copy {
    Claim claim;
    u64 to, from, bytes, own, signal;

    void finish() {
        u64 times[2];
        Bytes<V1 ? 96 : 80> record;
        u32 direction = 1 + is_gpu(to) + 2 * is_gpu(from);
        if (!call(amd[COPY_TIME], signal, times)) claim.report(COPIES, direction, record.put(56, to).put(64, from).put(72, bytes), times[0], times[1]);
        // HIP reads the times from its own signal, where ROCr keeps them at these places.
        memcpy((char *)own + 32, (char *)signal + 32, 16);
        call<void>(core[SIGNAL_SUBTRACT], own, int64_t{1});
    }
};

template <int WHICH, class... Rest>
static int copy(void *to, u64 to_agent, void *from, u64 from_agent, size_t bytes, u32 waits, void *signals, u64 signal, Rest... rest) {
    Claim claim(COPIES);
    if (claim.buffer) signal = await(new Copy{claim, agent_of(to_agent), agent_of(from_agent), bytes, signal, 0});
    int status = call(amd[WHICH], to, to_agent, from, from_agent, bytes, waits, signals, signal, rest...);
    if (status && claim.buffer) in_flight--;
    return status;
}

static void report_allocation(u32 operation, u64 agent, void *address, size_t bytes, u64 start) {
    Bytes<80 + ANCESTOR> record;
    record.put(56 + ANCESTOR, agent).put(64 + ANCESTOR, address).put(72 + ANCESTOR, bytes);
    Claim(ALLOCATIONS).report(ALLOCATIONS, operation, record, start, now(), ANCESTOR);
}

static int allocate(u64 pool, size_t bytes, u32 flags, void **address) {
    u64 start = now();
    u32 on_gpu = 0;
    int status = call(amd[POOL_ALLOCATE], pool, bytes, flags, address);
    // The pool's location. It is taken to be of the first CPU or GPU.
    call(amd[POOL_INFO], pool, 17, &on_gpu);
    if (!status) report_allocation(1, FIRST_AGENT + on_gpu, *address, bytes, start);
    return status;
}

static int release(void *address) {
    u64 start = now();
    int status = call(amd[POOL_FREE], address);
    report_allocation(3, 0, address, 0, start);
    return status;
}

// ROCr's six events are the starts and ends of an allocation, a free and a reclaim.
static int scratch_event(const Bytes<48> *event) {
    static thread_local Traced open[] = {{SCRATCH, 0}, {SCRATCH, 0}, {SCRATCH, 0}};
    u32 kind = event->get<u32>(0);
    Traced &traced = open[(kind - 1) / 2];
    if (kind % 2) traced = Traced(SCRATCH, (kind + 1) / 2);
    if (!traced.count) return 0;
    u64 id = event->get<Bytes<40> *>(8)->get<u64>(32);
    Bytes<56> payload;
    payload.put(0, sizeof payload).put(16, id).put(24, event->get<u32>(16)).put(28, kind);
    for (size_t i = 0; i < queue_count; i++) if (queues[i].id == id) payload.put(8, queues[i].agent);
    if (kind == 2) payload.put(40, event->get<u64>(32));
    traced.tell(kind % 2 ? ENTER : EXIT, &payload);
    return 0;
}

#define HSA_FUNCTIONS(X)                                                                             \
    X(hsa_queue_create, HSA_CORE, QUEUE_CREATE, decltype(create_queue)) X(hsa_queue_destroy, HSA_CORE, 9, int(void *)) \
    X(hsa_executable_freeze, HSA_CORE, EXECUTABLE_FREEZE, decltype(freeze))                          \
    X(hsa_signal_load_relaxed, HSA_CORE, 39, int64_t(u64))                                           \
    X(hsa_amd_memory_pool_allocate, HSA_AMD, POOL_ALLOCATE, decltype(allocate))                      \
    X(hsa_amd_memory_pool_free, HSA_AMD, POOL_FREE, decltype(release))

static void name_hsa() {
#define NAME(name, kind, operation, type) operation_names[kind][operation] = #name;
    HSA_FUNCTIONS(NAME)
#undef NAME
    operation_names[CODE][1] = V04 ? "LOAD" : "CODE_OBJECT_LOAD";
    operation_names[CODE][2] = V04 ? "DEVICE_KERNEL_SYMBOL_REGISTER" : "CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER";
    operation_names[SCRATCH][1] = "SCRATCH_MEMORY_ALLOC";
    operation_names[SCRATCH][2] = "SCRATCH_MEMORY_FREE";
    operation_names[SCRATCH][3] = "SCRATCH_MEMORY_ASYNC_RECLAIM";
}

// Each of ROCr's tables begins with two words of version.
static void watch_hsa(void ***root) {
    void **their_core = root[2] + 2, **their_amd = root[3] + 2, **tools = root[6] + 2;
    // For a tool that joins late, the tables go back to what they were, without the hooks of ROCr's own tools.
    if (has_hsa && version() >= 10302) memcpy(their_core, core, 125 * sizeof *core), memcpy(their_amd, amd, sizeof amd);
    memcpy(core, their_core, 125 * sizeof *core), memcpy(amd, their_amd, sizeof amd);
    has_hsa = true;
    their_core[EXECUTABLE_FREEZE] = (void *)freeze, their_core[EXECUTABLE_DESTROY] = (void *)destroy_executable;
    EACH_CONTEXT(context) {
        bool scratch = context->callbacks[SCRATCH].call;
        if (context->buffered[DISPATCHES] || context->dispatches.choose || context->device.supply || scratch)
            their_core[QUEUE_CREATE] = (void *)create_queue;
        if (context->buffered[COPIES]) {
            call(amd[PROFILE_COPIES], true);
            their_amd[COPY] = (void *)copy<COPY>, their_amd[COPY_ON_ENGINE] = (void *)copy<COPY_ON_ENGINE, u32, bool>;
        }
        if (FROM_06 && context->buffered[ALLOCATIONS]) their_amd[POOL_ALLOCATE] = (void *)allocate, their_amd[POOL_FREE] = (void *)release;
        for (int i = 0; scratch && i < 6; i++) tools[i] = (void *)scratch_event;
    }
#define WRAP(name, kind, operation, type) Wrapper<kind, operation, type>::install(kind == HSA_CORE ? their_core : their_amd);
    HSA_FUNCTIONS(WRAP)
#undef WRAP
}
