// Stands in for rocprofiler-register, which the distributions' HIP and ROCr are built without. It loads the SDK
// when it sees a tool or a variable asks for that, aborts if it can't, and passes the runtimes' tables on.
//
// With KEEPS_TABLES it also has them for an SDK that starts later, as newer releases do.
#include <dlfcn.h>
#include <err.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS, NO_TOOLS, DEADLOCK };

typedef int set_table_t(const char *, uint64_t, uint64_t, void **, uint64_t);
static struct table { const char *name; void *parts[3]; uint64_t count; int is_propagated; } tables[16];
static int table_count, is_busy;

static const char *variable(const char *name) { return getenv(name) && *getenv(name) ? getenv(name) : NULL; }

static set_table_t *find_sdk(void) {
    static set_table_t *set_table;
    const char *file = variable("ROCPROFILER_REGISTER_LIBRARY"), *force = variable("ROCPROFILER_REGISTER_FORCE_LOAD");
    int is_forced = force ? atoi(force) : file || variable("ROCP_TOOL_LIBRARIES");
    if (!set_table && (is_forced || dlsym(RTLD_DEFAULT, "rocprofiler_configure")) &&
        !(set_table = dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table"))) {
        file = file ?: "librocprofiler-sdk.so";
        void *sdk = dlopen(file, RTLD_LAZY | RTLD_NOLOAD) ?: dlopen(file, RTLD_LAZY | RTLD_GLOBAL);
        if (!sdk || !(set_table = dlsym(sdk, "rocprofiler_set_api_table"))) {
            warnx("register: %s", dlerror());
            abort();
        }
    }
    dlerror();
    return set_table;
}

static int propagate(struct table *first, int again) {
    if (is_busy) return DEADLOCK;
    is_busy = 1;
    set_table_t *set_table = find_sdk();
    for (struct table *table = first; set_table && table < tables + table_count; table++)
        if (!table->is_propagated++ || again) set_table(table->name, 60000, 0, table->parts, table->count);
    is_busy = 0;
    return set_table ? SUCCESS : NO_TOOLS;
}

int rocprofiler_register_library_api_table(const char *name, void *import, uint32_t version, void **parts, uint64_t count, void *id) {
    struct table *table = &tables[table_count++];
    *table = (struct table){.name = name, .count = count};
    memcpy(table->parts, parts, count * sizeof *parts);
    return propagate(table, 0);
}

#ifdef KEEPS_TABLES
int rocprofiler_register_invoke_nonpropagated_registrations(void) { return propagate(tables, 0); }
int rocprofiler_register_invoke_all_registrations(void) { return propagate(tables, 1); }

int rocprofiler_register_iterate_registration_info(int (*visit)(void *, void *), void *data) {
    for (int i = 0; i < table_count; i++) {
        struct { size_t size; const char *name; uint32_t version; uint64_t count; } info = {sizeof info, tables[i].name, 60000, tables[i].count};
        if (visit(&info, data)) break;
    }
    return SUCCESS;
}
#endif
