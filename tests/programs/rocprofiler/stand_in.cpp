// A stand-in for librocprofiler-sdk.so, of the generation that SDK_VERSION names. It traces the real HIP and
// ROCr through their tables, as the SDK does, and aborts when a tool breaks one of the SDK's rules.
//
// This file has its life: finding the tools, initialising them, and finalising. STAND_IN_VERSION makes it
// claim another version.
#include <dlfcn.h>

#include "hsa.hpp"
#include "replay.hpp"

struct Tool { size_t size; int (*initialize)(void *, void *); void (*finalize)(void *); void *data; };
static Tool tools[8];
static size_t tool_count;
static struct { void (*call)(u32, u64, u64, void **, u64, void *); int wanted; void *data; } table_watchers[8];
static size_t watcher_count;

API Status rocprofiler_get_version(u32 *major, u32 *minor, u32 *patch) {
    *major = version() / 10000, *minor = version() / 100 % 100, *patch = version() % 100;
    return SUCCESS;
}

API const char *rocprofiler_get_status_name(u32 status) {
#define AS_CASE(name, number) case name: return "ROCPROFILER_STATUS_ERROR_" #name;
    switch (status) { STATUSES(AS_CASE) }
    return nullptr;
}

API const char *rocprofiler_get_status_string(u32) { return "The stand-in refuses"; }

static Status give_name(const char *name, const char **text, u64 *length, Status otherwise) {
    if (!name) return otherwise;
    *text = name, *length = strlen(name);
    return SUCCESS;
}

API Status rocprofiler_query_callback_tracing_kind_name(u32 kind, const char **text, u64 *length) {
    return give_name(kind < KINDS ? CALLBACK_KINDS[kind] : nullptr, text, length, KIND_NOT_FOUND);
}

API Status rocprofiler_query_buffer_tracing_kind_name(u32 kind, const char **text, u64 *length) {
    return give_name(buffer_kind_name(kind), text, length, KIND_NOT_FOUND);
}

API Status rocprofiler_query_callback_tracing_kind_operation_name(u32 kind, u32 operation, const char **text, u64 *length) {
    return give_name(operation_names[kind][operation], text, length, OPERATION_NOT_FOUND);
}

API Status rocprofiler_iterate_callback_tracing_kind_operations(u32 kind, int (*visit)(u32, u32, void *), void *data) {
    for (u32 operation = 0; operation < 512; operation++)
        if (operation_names[kind][operation] && visit(kind, operation, data)) break;
    return SUCCESS;
}

API Status rocprofiler_at_intercept_table_registration(void (*call)(u32, u64, u64, void **, u64, void *), int wanted, void *data) {
    WHILE_UNLOCKED;
    table_watchers[watcher_count++] = {call, wanted, data};
    return SUCCESS;
}

using Configure = Tool *(u32, const char *, u32, ClientId *);

static void configure(Configure *function) {
    static Configure *called[8];
    Configure **place = called;
    while (*place && *place != function) place++;
    if (!function || *place) return;
    *place = function;
    ClientId client;
    if (V1) client.put(0, sizeof client);
    client.put<u32>(sizeof client - 8, 1234);
    Tool *tool = function(version(), "a literal of the stand-in's", tool_count, &client);
    require(client.get<u32>(sizeof client - 8) == 1234 && (!V1 || client.get<u64>(0) == 24), "the tool's name is in the wrong place");
    if (tool) tools[tool_count++] = *tool;
}

// It waits for the work in flight, stops the contexts, and flushes nothing.
static void finalize() {
    stage = FINALISING;
    while (in_flight) usleep(100);
    EACH_CONTEXT(context) context->active = false;
    for (size_t i = 0; i < tool_count; i++) tools[i].finalize(tools[i].data);
    stage = DESTROYED;
}

// From 1.1 it tells register, and so every child process, which copy it is. Another path is fatal, even a link.
static void claim_variable() {
    Dl_info own;
    dladdr((void *)claim_variable, &own);
    const char *named = getenv("ROCPROFILER_REGISTER_LIBRARY");
    require(!named || !strcmp(named, own.dli_fname), "ROCPROFILER_REGISTER_LIBRARY names another copy");
    setenv("ROCPROFILER_REGISTER_LIBRARY", own.dli_fname, 1);
}

static void initialize_tools(size_t first) {
    for (size_t i = first; i < tool_count; i++) tools[i].initialize(nullptr, tools[i].data);
    stage = RUNNING;
}

static void initialize(Configure *forced) {
    stage = INITIALISING;
    if (version() >= 10100) claim_variable();
    atexit(finalize);
    name_calls(), name_hsa();
    configure(forced);
    // What follows the last colon is dropped, unless there is none.
    char *list = strdup(getenv("ROCP_TOOL_LIBRARIES") ?: "");
    if (char *last = strrchr(list, ':')) *last = 0;
    while (char *file = strsep(&list, ":")) {
        if (!*file) continue;
        void *library = dlopen(file, RTLD_LAZY | RTLD_LOCAL), *function = library ? dlsym(library, "rocprofiler_configure") : nullptr;
        require(function, "a listed tool can't be loaded");
        configure((Configure *)function);
    }
    configure((Configure *)dlsym(RTLD_DEFAULT, "rocprofiler_configure"));
    dlerror();
    initialize_tools(0);
}

API Status rocprofiler_is_initialized(int *status) { return *status = stage == FRESH ? 0 : stage == INITIALISING ? -1 : 1, SUCCESS; }

// From 1.3 it fetches the tables that were registered before, and from 1.3.2 it takes a tool at any time.
API Status rocprofiler_force_configure(Configure *function) {
    if (stage == FRESH) {
        setenv("ROCPROFILER_REGISTER_FORCE_LOAD", "1", 1);
        initialize(function);
    } else if (stage == RUNNING && version() >= 10302) {
        size_t first = tool_count;
        stage = INITIALISING;
        configure(function), initialize_tools(first);
    } else {
        return CONFIGURATION_LOCKED;
    }
    if (version() >= 10300) ((int (*)())dlsym(RTLD_DEFAULT, "rocprofiler_register_invoke_all_registrations"))();
    return SUCCESS;
}

API int rocprofiler_set_api_table(const char *name, u64 version, u64 instance, void **tables, u64 count) {
    if (stage == FRESH) initialize(nullptr);
    int table = 0;
    if (!strcmp(name, "hsa")) table = 1, setenv("HSA_TOOLS_ROCPROFILER_V1_TOOLS", "0", 0), watch_hsa((void ***)*tables);
    if (!strcmp(name, "hip")) table = 2, wrap_hip((void **)*tables);
    if (!strcmp(name, "roctx")) table = 8, wrap_markers((void **)*tables);
    if (!strcmp(name, "rccl")) table = 64, wrap_rccl((void **)*tables);
    for (size_t i = 0; i < watcher_count; i++)
        if (table_watchers[i].wanted & table) table_watchers[i].call(table, version, instance, tables, count, table_watchers[i].data);
    return 0;
}
