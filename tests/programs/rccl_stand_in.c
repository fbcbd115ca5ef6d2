// Stands in for the RCCL of ROCm 10, which no package has. It launches kernels on the real HIP, and its ranks
// exchange nothing. What it has of that RCCL:
//
// - Exported functions go through a table, which it hands to rocprofiler-register if built with REGISTER.
// - A small collective outside a group takes the DDA path: a kernel of its own, no event and no number.
// - All-to-all has its new names, to which the old ones lead.
// - It takes a list of plugins, and of each the newest interface from 8 down.
#include <string.h>

#include "rccl.h"

enum { DDA_BYTES = 64 << 10, MAX_PLUGINS = 4, MAX_TASKS = 16, GROUP = 1, COLLECTIVE = 2 };
typedef enum { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, OPERATIONS } operation_t;

static const char *const operations[] = {"AllReduce", "AllGather", "ReduceScatter", "AlltoAllPivot"};
static const char *const dda_kernels[] = {"ddaAllReduceFlatIpc", "ddaAllGatherFabricLL128", "ddaReduceScatterFabricLL",
                                          "ddaAllToAllIpc"};

struct ncclComm {
    int rank, size, device;
    hipModule_t module;
    uint64_t numbers[OPERATIONS];
    // A lone plugin's context, or else the array of all.
    void *context;
};

typedef struct {
    const char *name;
    int (*init)(), (*start)(), (*stop)(), (*state)(), (*finalize)();
} profiler_t;

typedef struct {
    uint64_t type;
    void *parent;
    int rank;
    uint64_t number;
    const char *function;
    const void *from, *to;
    size_t count;
    int root;
    const char *data_type;
    uint8_t channels, warps;
    const char *algorithm, *protocol;
} event_t;

static struct { profiler_t *calls; int version, mask; } plugins[MAX_PLUGINS];
static int plugin_count = -1;

static void load_plugin(const char *file) {
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    for (int version = 8; library && version >= 4; version--) {
        char symbol[32];
        sprintf(symbol, "ncclProfiler_v%d", version);
        if ((plugins[plugin_count].calls = dlsym(library, symbol))) {
            plugins[plugin_count++].version = version;
            return;
        }
    }
}

static void load_plugins(void) {
    const char *given = getenv("NCCL_PROFILER_PLUGIN");
    char list[4096], *rest = strcpy(list, given && *given ? given : "librccl-profiler.so");
    for (plugin_count = 0; rest;) load_plugin(strsep(&rest, ","));
}

static void **context_of(ncclComm_t comm, int plugin) {
    return plugin_count == 1 ? &comm->context : (void **)comm->context + plugin;
}

static ncclComm_t create(uint64_t hash, int size, int rank) {
    ncclComm_t comm = calloc(1, sizeof *comm);
    comm->rank = rank, comm->size = size;
    CHECK(hipGetDevice(&comm->device));
    CHECK(hipModuleLoad(&comm->module, RCCL_KERNELS));
    if (plugin_count < 0) load_plugins();
    if (plugin_count > 1) comm->context = calloc(plugin_count, sizeof(void *));
    for (int i = 0; i < plugin_count; i++) {
        int (*init)() = plugins[i].calls->init, *mask = &plugins[i].mask;
        CHECK(plugins[i].version == 4 ? init(context_of(comm, i), mask, "", hash, 1, size, rank, NULL)
                                      : init(context_of(comm, i), hash, mask, "", 1, size, rank, NULL));
    }
    return comm;
}

static ncclResult_t init_rank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
    uint64_t hash;
    memcpy(&hash, &id, sizeof hash);
    return *comm = create(hash, size, rank), ncclSuccess;
}

static ncclResult_t init_all(ncclComm_t *comms, int size, const int *devices) {
    for (int rank = 0; rank < size; rank++) {
        CHECK(hipSetDevice(rank));
        comms[rank] = create(getpid(), size, rank);
    }
    return ncclSuccess;
}

static ncclResult_t destroy(ncclComm_t comm) {
    for (int i = 0; i < plugin_count; i++) CHECK(plugins[i].calls->finalize(*context_of(comm, i)));
    return ncclSuccess;
}

typedef struct {
    operation_t operation;
    size_t count;
    ncclComm_t comm;
    hipStream_t stream;
} task_t;

static __thread task_t tasks[MAX_TASKS];
static __thread int task_count, depth;

static void launch_for(task_t task, const char *symbol) {
    hipFunction_t kernel;
    CHECK(hipSetDevice(task.comm->device));
    CHECK(hipModuleGetFunction(&kernel, task.comm->module, symbol));
    CHECK(hipModuleLaunchKernel(kernel, 1001, 1, 1, BLOCK_SIZE, 1, 1, 0, task.stream, kernel_arguments(), NULL));
}

static void run_plan(task_t task) {
    launch_for(task, "_Z23ncclDevKernel_Generic_4Pf");
    for (int i = 0; i < plugin_count; i++) {
        void *context = *context_of(task.comm, i), *group = NULL, *own = NULL;
        if (!(plugins[i].mask & COLLECTIVE)) continue;
        CHECK(plugins[i].calls->start(context, &group, &(event_t){GROUP}));
        event_t event = {COLLECTIVE, group, task.comm->rank, task.comm->numbers[task.operation], operations[task.operation],
                         .count = task.count, .data_type = "ncclFloat32", .algorithm = "RING", .protocol = "LL"};
        CHECK(plugins[i].calls->start(context, &own, &event));
        if (own) CHECK(plugins[i].calls->stop(own));
        if (group) CHECK(plugins[i].calls->stop(group));
    }
    task.comm->numbers[task.operation]++;
}

static ncclResult_t group_start(void) { return depth++, ncclSuccess; }

static ncclResult_t group_end(void) {
    if (--depth) return ncclSuccess;
    for (int i = 0; i < task_count; i++) run_plan(tasks[i]);
    return task_count = 0, ncclSuccess;
}

static ncclResult_t submit(task_t task, ncclDataType_t type) {
    if (type != ncclFloat32) return ncclInvalidArgument;
    if (depth || task.count * sizeof(float) > DDA_BYTES) {
        CHECK(ncclGroupStart());
        tasks[task_count++] = task;
        return ncclGroupEnd();
    }
    char symbol[128];
    const char *name = dda_kernels[task.operation];
    sprintf(symbol, "_ZN3dda6common%zu%sIfLi8EEEvPT_", strlen(name), name);
    return launch_for(task, symbol), ncclSuccess;
}

#define BUFFERS const void *from, void *to, size_t count, ncclDataType_t type
#define ON_STREAM ncclComm_t comm, hipStream_t stream
#define UNEVEN const void *from, const size_t *counts, const size_t *offsets, void *to, const size_t *their_counts, \
               const size_t *their_offsets, ncclDataType_t type, ON_STREAM
#define SUBMIT(operation, count) submit((task_t){operation, count, comm, stream}, type)

static ncclResult_t reduce_all(BUFFERS, ncclRedOp_t op, ON_STREAM) { return SUBMIT(ALL_REDUCE, count); }
static ncclResult_t gather_all(BUFFERS, ON_STREAM) { return SUBMIT(ALL_GATHER, count); }
static ncclResult_t reduce_scatter(BUFFERS, ncclRedOp_t op, ON_STREAM) { return SUBMIT(REDUCE_SCATTER, count); }
static ncclResult_t exchange(BUFFERS, ON_STREAM) { return SUBMIT(ALL_TO_ALL, count); }
static ncclResult_t exchange_unevenly(UNEVEN) {
    return launch_for((task_t){.comm = comm, .stream = stream}, "_Z23ncclDevKernel_Generic_4Pf"), ncclSuccess;
}
static ncclResult_t get_version(int *version) { return *version = 23004, ncclSuccess; }
static ncclResult_t get_size(ncclComm_t comm, int *size) { return *size = comm->size, ncclSuccess; }
static ncclResult_t get_device(ncclComm_t comm, int *device) { return *device = comm->device, ncclSuccess; }
static ncclResult_t get_rank(ncclComm_t comm, int *rank) { return *rank = comm->rank, ncclSuccess; }
static ncclResult_t unsupported(void) { return ncclInvalidUsage; }

int rocprofiler_register_library_api_table(const char *name, uint32_t (*import)(void), uint32_t version, void **tables,
                                           uint64_t count, uint64_t *id);
uint32_t rocprofiler_register_import_rccl(void) { return 23004; }

static void *entry(int place) {
    enum { ENTRIES = 52 };
    static struct { uint64_t size; void *volatile entries[ENTRIES]; } table;
    void *const own[ENTRIES] = {
        gather_all, reduce_all, [7] = reduce_scatter, [13] = group_start, group_end, get_version, [17] = init_rank, init_all,
        [21] = destroy, [27] = get_size, get_device, get_rank, [41] = exchange, exchange_unevenly,
    };
    if (!table.size) {
        table.size = sizeof table;
        for (int i = 0; i < ENTRIES; i++) table.entries[i] = i == 2 || i == 3 ? NULL : own[i] ?: unsupported;
#ifdef REGISTER
        uint64_t id = 0;
        EXPECT(rocprofiler_register_library_api_table("rccl", rocprofiler_register_import_rccl, 23004, (void *[]){&table}, 1, &id), 0);
        EXPECT(id, 23004);
#endif
    }
    return table.entries[place];
}

#define THROUGH(place, function) ((__typeof__(&function))entry(place))

ncclResult_t ncclAllGather(BUFFERS, ON_STREAM) { return THROUGH(0, gather_all)(from, to, count, type, comm, stream); }
ncclResult_t ncclAllReduce(BUFFERS, ncclRedOp_t op, ON_STREAM) {
    return THROUGH(1, reduce_all)(from, to, count, type, op, comm, stream);
}
ncclResult_t ncclReduceScatter(BUFFERS, ncclRedOp_t op, ON_STREAM) {
    return THROUGH(7, reduce_scatter)(from, to, count, type, op, comm, stream);
}
ncclResult_t ncclAlltoAll(BUFFERS, ON_STREAM) { return THROUGH(41, exchange)(from, to, count, type, comm, stream); }
ncclResult_t ncclAllToAll(BUFFERS, ON_STREAM) { return THROUGH(41, exchange)(from, to, count, type, comm, stream); }
ncclResult_t ncclAlltoAllv(UNEVEN) {
    return THROUGH(42, exchange_unevenly)(from, counts, offsets, to, their_counts, their_offsets, type, comm, stream);
}
ncclResult_t ncclGroupStart(void) { return THROUGH(13, group_start)(); }
ncclResult_t ncclGroupEnd(void) { return THROUGH(14, group_end)(); }
ncclResult_t ncclGetVersion(int *version) { return THROUGH(15, get_version)(version); }
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
    return THROUGH(17, init_rank)(comm, size, id, rank);
}
ncclResult_t ncclCommInitAll(ncclComm_t *comms, int size, const int *devices) {
    return THROUGH(18, init_all)(comms, size, devices);
}
ncclResult_t ncclCommDestroy(ncclComm_t comm) { return THROUGH(21, destroy)(comm); }
ncclResult_t ncclCommCount(ncclComm_t comm, int *size) { return THROUGH(27, get_size)(comm, size); }
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device) { return THROUGH(28, get_device)(comm, device); }
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) { return THROUGH(29, get_rank)(comm, rank); }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    *id = (ncclUniqueId){0};
    return sprintf(id->bytes, "%d", getpid()), ncclSuccess;
}
