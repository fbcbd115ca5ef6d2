// The bytes that a differential test's script has copied, and that it holds.
#pragma once
#include <stdatomic.h>
#include <stdio.h>

enum { HELD_HOST, HELD_MANAGED, HELD_GPU };

// By hipMemcpyKind, and by the constants above with one place for each GPU.
static atomic_long copied_bytes[4], held_bytes[HELD_GPU + 4];
// Those of the replays of a graph in which a copy may have been switched off.
static atomic_long uncertain_bytes[4];
// Those of the replays of a graph whose last update has failed, and the number of their copies.
static atomic_long unknown_bytes[4], unknown_copies;
// What the graph that this thread is making copies, by hipMemcpyKind, and with how many nodes.
static __thread long bytes_in_graph[4], copies_in_graph;

static void print_row(const char *label, const atomic_long *numbers, int count) {
    printf("%s:", label);
    for (int i = 0; i < count; i++) printf(" %ld", numbers[i]);
    puts("");
}

static void print_totals(int gpus) {
    print_row("copied", copied_bytes, 4);
    print_row("perhaps copied", uncertain_bytes, 4);
    print_row("copied after a failed update", unknown_bytes, 4);
    print_row("copies after a failed update", &unknown_copies, 1);
    print_row("held", held_bytes, HELD_GPU + gpus);
}
