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

static u32 version() { return getenv("STAND_IN_VERSION") ? atoi(getenv("STAND_IN_VERSION")) : SDK_VERSION; }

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

static void configure(const char *file) {
    void *library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
    auto function = library ? (Tool *(*)(u32, const char *, u32, ClientId *))dlsym(library, "rocprofiler_configure") : nullptr;
    require(function, "a listed tool can't be loaded");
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

static void initialize() {
    stage = INITIALISING;
    atexit(finalize);
    name_calls(), name_hsa();
    // What follows the last colon is dropped, unless there is none.
    char *list = strdup(getenv("ROCP_TOOL_LIBRARIES") ?: "");
    if (char *last = strrchr(list, ':')) *last = 0;
    while (char *file = strsep(&list, ":")) if (*file) configure(file);
    for (size_t i = 0; i < tool_count; i++) tools[i].initialize(nullptr, tools[i].data);
    stage = RUNNING;
}

API int rocprofiler_set_api_table(const char *name, u64 version, u64 instance, void **tables, u64 count) {
    if (stage == FRESH) initialize();
    int table = 0;
    if (!strcmp(name, "hsa")) table = 1, watch_hsa((void ***)*tables);
    if (!strcmp(name, "hip")) table = 2, wrap_hip((void **)*tables);
    if (!strcmp(name, "roctx")) table = 8, wrap_markers((void **)*tables);
    if (!strcmp(name, "rccl")) table = 64, wrap_rccl((void **)*tables);
    for (size_t i = 0; i < watcher_count; i++)
        if (table_watchers[i].wanted & table) table_watchers[i].call(table, version, instance, tables, count, table_watchers[i].data);
    return 0;
}
