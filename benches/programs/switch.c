// A library that takes the bridge out of a server's worker, and puts it back. Load it before HIP starts.
#include "hip_slot.h"
#include "imports.h"

static tracer_t volatile *slot;
static tracer_t bridge;

__attribute__((constructor)) static void before_hip_starts(void) {
    slot = find_slot();
    remember_imports();
}

// The bridge watches the slot, and would take each empty one for a pause, after which it learns every graph anew. So
// its pointer to the slot is turned to a copy that never changes.
static int hide_slot(struct dl_phdr_info *object, size_t size, void *count) {
    if (!strstr(object->dlpi_name, "librocm_otel.so")) return 0;
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W)) continue;
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        for (uintptr_t at = (start + 7) / 8 * 8; at + 8 <= start + segment->p_memsz; at += 8)
            if (*(void **)at == slot) *(void **)at = &bridge, ++*(int *)count;
    }
    return 1;
}

// Call it once HIP has started.
void find_bridge(void) {
    int pointers = 0;
    EXPECT((bridge = *slot) != NULL, 1);
    find_redirected_imports();
    dl_iterate_phdr(hide_slot, &pointers);
    EXPECT(pointers, 1);
}

void use_bridge(int is_traced) {
    redirect_imports(is_traced);
    *slot = is_traced ? bridge : NULL;
}
