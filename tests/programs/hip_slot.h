// HIP's tracer callback, and a way to read the one slot that holds it, for which HIP has no getter.
#pragma once
#include <link.h>
#include <string.h>

#include "hip.h"

typedef int (*tracer_t)(uint32_t domain, uint32_t operation, void *data);
typedef void (*phase_t)(uint32_t operation, void *data);
void hipRegisterTracerCallback(tracer_t tracer);
const char *hipApiName(uint32_t operation);

enum { DOMAIN_OPS = 2, DOMAIN_API = 3, TRACE = 0, DECLINE = -1 };
#define RECORD_FOLLOWS ((void *)1)

// The `data` of a call and of a finished operation, in every tested release.
typedef struct { uint64_t correlation; char arguments[1512]; uint64_t user[2]; phase_t enter, exit; } call_t;
typedef struct { uint32_t domain, kind, operation; uint64_t correlation; } record_t;

static inline int slot_marker(uint32_t domain, uint32_t operation, void *data) { return DECLINE; }

// Registers a marker, sees which word of this segment changes to it, and puts back what that word held.
static inline tracer_t *slot_among(tracer_t *words, size_t count) {
    tracer_t *before = memcpy(malloc(count * sizeof *words), words, count * sizeof *words), *slot = NULL;
    hipRegisterTracerCallback(slot_marker);
    for (size_t i = 0; i < count && !slot; i++)
        if (words[i] == slot_marker) slot = &words[i];
    if (slot) hipRegisterTracerCallback(before[slot - words]);
    free(before);
    return slot;
}

static inline int search_for_slot(struct dl_phdr_info *object, size_t size, void *found) {
    if (!strstr(object->dlpi_name, "libamdhip64")) return 0;
    // A zeroed variable is in the last segment that is loaded.
    const ElfW(Phdr) *last = NULL;
    for (int i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == PT_LOAD) last = &object->dlpi_phdr[i];
    uintptr_t start = object->dlpi_addr + last->p_vaddr, aligned = (start + 7) / 8 * 8;
    *(tracer_t **)found = slot_among((tracer_t *)aligned, (start + last->p_memsz - aligned) / 8);
    return 1;
}

// Call it before HIP starts, while no tracer can notice the marker.
static inline tracer_t volatile *find_slot(void) {
    tracer_t *slot = NULL;
    dl_iterate_phdr(search_for_slot, &slot);
    EXPECT(slot != NULL, 1);
    return slot;
}
