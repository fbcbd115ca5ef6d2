// What a process does around its use of HIP: nothing, forks and exit handlers.
#include <dirent.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenarios.h"

REGISTER_KERNELS_AT_START

static void run_kernel(unsigned blocks) {
    CHECK(launch(GEMM, blocks, NULL));
    CHECK(hipDeviceSynchronize());
}

static void reap(void) {
    int status;
    while (wait(&status) > 0) EXPECT(status, 0);
}

// Prints how many threads and descriptors it has.
static void no_call(void) {
    const char *folders[] = {"/proc/self/task", "/proc/self/fd"};
    for (int i = 0; i < 2; i++) {
        DIR *folder = opendir(folders[i]);
        int count = 0;
        for (struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
        closedir(folder);
        printf("%d\n", count);
    }
}

static void late_handler(void) { run_kernel(1002); }
static void early_handler(void) { run_kernel(1003); }

// One handler is registered before HIP starts, and so runs after any that a tracer registers then.
static void exit_handlers(void) {
    atexit(early_handler);
    run_kernel(1001);
    atexit(late_handler);
}

// Three workers with the same random state, and their parent, each run a kernel.
static void forked_workers(void) {
    int child = 0;
    srand(1);
    while (child < 3 && fork()) child++;
    run_kernel(1001 + child);
    reap();
}

// A child that is forked after HIP has started ends at once, as a data loader does.
static void forked_late(void) {
    run_kernel(1001);
    if (!fork()) {
        sleep_ms(50);
        _exit(0);
    }
    reap();
    run_kernel(1002);
}

SCENARIO_MAIN(SCENARIO(no_call), SCENARIO(exit_handlers), SCENARIO(forked_workers), SCENARIO(forked_late))
