// The bridge redirects a few of HIP's calls into ROCr. These undo that for the blocks of other tracers, which would
// otherwise pay a part of the bridge's cost.
#pragma once
#include <link.h>
#include <string.h>
#include <sys/mman.h>

#include "hip.h"

enum { MAX_REDIRECTED = 16 };

// HIP's global offset table lies in its RELRO segment.
static struct { void **words, **at_start; size_t count; } relro;
static struct { void **entry, *original, *replacement; } redirected[MAX_REDIRECTED];
static int redirected_count;

static int find_relro(struct dl_phdr_info *object, size_t size, void *unused) {
    if (!strstr(object->dlpi_name, "libamdhip64")) return 0;
    for (int i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == PT_GNU_RELRO) {
            relro.words = (void **)((object->dlpi_addr + object->dlpi_phdr[i].p_vaddr) & ~4095ul);
            relro.count = (object->dlpi_addr + object->dlpi_phdr[i].p_vaddr + object->dlpi_phdr[i].p_memsz -
                           (uintptr_t)relro.words) / sizeof(void *);
        }
    return 1;
}

// Call it before HIP starts.
static void remember_imports(void) {
    dl_iterate_phdr(find_relro, NULL);
    size_t bytes = relro.count * sizeof(void *);
    relro.at_start = memcpy(malloc(bytes), relro.words, bytes);
}

// Call it once HIP has started.
static void find_redirected_imports(void) {
    for (size_t i = 0; i < relro.count; i++)
        if (relro.words[i] != relro.at_start[i]) {
            EXPECT(redirected_count < MAX_REDIRECTED, 1);
            redirected[redirected_count++] = (__typeof__(*redirected)){&relro.words[i], relro.at_start[i], relro.words[i]};
        }
    EXPECT(redirected_count > 0, 1);
    CHECK(mprotect(relro.words, relro.count * sizeof(void *), PROT_READ | PROT_WRITE));
}

static void redirect_imports(int to_bridge) {
    for (int i = 0; i < redirected_count; i++)
        *redirected[i].entry = to_bridge ? redirected[i].replacement : redirected[i].original;
}
