// A user's own RCCL profiler plugin, of version 3, 4 or 5, which prints the events that it gets. With FORWARD_TO_BRIDGE
// it exposes only the bridge's version 3, which RCCL 2.27 would otherwise skip. With REFUSES_4 it also has a version 4,
// which aborts.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    uint8_t type;
    void *parent;
    int rank;
#if VERSION == 3
    const char *name;
    uint64_t hash;
#endif
    uint64_t sequence;
    const char *function;
    const void *from, *to;
    size_t count;
} event_t;

enum { GROUP = 1, COLLECTIVE = 2 };
static int own_context, own_group;

#if VERSION >= 5
static int init(void **context, uint64_t id, int *mask) {
#else
static int init(void **context, int *mask) {
#endif
    *context = &own_context, *mask = COLLECTIVE;
    return puts("init") < 0;
}

static int start(void *context, void **handle, event_t *event) {
    if (context != &own_context) abort();
    if (event->type == GROUP) return *handle = &own_group, 0;
    if (event->type != COLLECTIVE || event->parent != &own_group) abort();
    *handle = strdup(event->function);
    return printf("rank %d %s %lu of %zu\n", event->rank, event->function, event->sequence, event->count) < 0;
}

static int stop(void *handle) {
    if (handle != &own_group) printf("stop %s\n", (char *)handle), free(handle);
    return 0;
}

static int state(void) { return 0; }

static int finalize(void *context) { return context != &own_context || puts("finalize") < 0; }

#define JOIN(name, version) name##version
#define TABLE(version) JOIN(ncclProfiler_v, version)
const void *TABLE(VERSION)[] = {"test", init, start, stop, state, finalize};

#ifdef REFUSES_4
const void *ncclProfiler_v4[] = {"test", abort, abort, abort, abort, abort};
#endif

#ifdef FORWARD_TO_BRIDGE
__attribute__((constructor)) static void forward_to_bridge(void) {
    // The bridge is in the global scope, and so it is also what the variable's own name would bind to.
    memcpy(dlsym(dlopen(getenv("NCCL_PROFILER_PLUGIN"), RTLD_NOW | RTLD_NOLOAD), "ncclProfiler_v3"),
           dlsym(RTLD_DEFAULT, "ncclProfiler_v3"), 6 * sizeof(void *));
}
#endif
