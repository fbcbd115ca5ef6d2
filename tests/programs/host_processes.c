// A host that forks, execs and exits at awkward moments.
#include <link.h>
#include <spawn.h>

#include "host.h"

REGISTER_KERNELS_AT_START

static _Atomic int stop;

static void *keep_launching(void *unused) {
    for (unsigned blocks = 1001; !stop; blocks++) run_kernel(blocks), sleep_ms(1);
    return NULL;
}

static void *keep_using_api(void *unused) {
    for (uint64_t number = 1; !stop; number++) use_api(number), usleep(2000);
    return NULL;
}

static int is_child;

// HIP's own destructors hang or abort in a forked child, traced or not. So a child's `exit` stops short of them,
// after the library's handlers, and runs that library's destructors by hand.
static void spare_hip(void) {
    if (!is_child) return;
    Dl_info unused;
    struct link_map *library;
    if (dladdr1(dlsym(RTLD_DEFAULT, "rocm_otel_flush"), &unused, (void **)&library, RTLD_DL_LINKMAP)) {
        ElfW(Addr) entries[DT_NUM] = {0};
        for (ElfW(Dyn) *entry = library->l_ld; entry->d_tag; entry++)
            if (entry->d_tag < DT_NUM) entries[entry->d_tag] = entry->d_un.d_val;
        void (**destructors)(void) = (void *)(library->l_addr + entries[DT_FINI_ARRAY]);
        for (size_t left = entries[DT_FINI_ARRAYSZ] / sizeof *destructors; left; left--) destructors[left - 1]();
    }
    _exit(0);
}

// The libraries that a test preloads may need this program's own glibc.
static void become_true(void) {
    execle("/bin/true", "true", NULL, (char *[]){NULL});
    _exit(1);
}

// A busy parent forks 200 times. Each child uses the loader and the API, and ends in one of three ways.
static void forks(void) {
    atexit(spare_hip);
    run_kernel(1000 + 1000000);
    pthread_t threads[] = {start_thread(keep_launching), start_thread(keep_using_api)};
    int ends[3][2] = {0};
    for (int i = 0; i < 200; i++) {
        pid_t child = fork();
        if (!child) {
            is_child = 1, alarm(30);
            dlclose(dlopen("libresolv.so.2", RTLD_NOW));
            use_api(1), rocm_otel_set_detail("all"), rocm_otel_flush(60000);
            if (i % 3 == 0) exit(0);
            if (i % 3 == 1) _exit(0);
            become_true();
        }
        ends[i % 3][status_of(child) != 0]++;
    }
    stop = 1;
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < 3; i++) printf("%d ended well, %d badly\n", ends[i][0], ends[i][1]);
}

// Runs a kernel, and children that run one too: by `posix_spawn` and by `system`. Then it becomes one.
static void spawns(void) {
    char path[4096] = {0}, command[4200], *words[] = {path, "one_kernel", "1002", NULL};
    pid_t child;
    EXPECT(readlink("/proc/self/exe", path, sizeof path - 1) > 0, 1);
    run_kernel(1001);
    CHECK(posix_spawn(&child, path, NULL, NULL, words, environ));
    CHECK(status_of(child));
    sprintf(command, "'%s' one_kernel 1003", path);
    CHECK(system(command));
    CHECK(rocm_otel_flush(60000));
    words[2] = "1004";
    execv(path, words);
    exit(1);
}

static void one_kernel(void) { run_kernel(atoi(scenario_arguments[0])); }

// One start and exit, with a fork on the way. Its argument varies the work, the fork and the way out.
static void cycle(void) {
    int number = atoi(scenario_arguments[0]), devices;
    if (number % 5 == 0 && !fork()) exit(0);
    atexit(spare_hip);
    if (number % 4 == 0) CHECK(hipGetDeviceCount(&devices));
    else run_kernel(1001);
    pid_t child = fork();
    is_child = !child;
    if (!child && number % 3 == 1) exit(0);
    if (!child && number % 3 == 2) _exit(0);
    if (!child) become_true();
    CHECK(status_of(child));
    if (number % 4 == 1) run_kernel(1002);
    exit(0);
}

// 10,000 kernels, and the exit at once: with an argument, without waiting for them.
static void burst(void) {
    for (unsigned i = 0; i < 10000; i++) CHECK(launch(GEMM, 1001 + i, NULL));
    if (!scenario_arguments[0]) CHECK(hipDeviceSynchronize());
    exit(0);
}

static void *exit_3(void *unused) {
    run_kernel(1002);
    pause_before_exit();
    exit(3);
}

static void exit_from_a_thread(void) {
    run_kernel(1001);
    pthread_join(start_thread(exit_3), NULL);
}

static void exit_now(int signal) { exit(4); }

// The signal comes while the thread is in the library, as likely as not.
static void exit_from_a_handler(void) {
    run_kernel(1001);
    sleep_ms(200);
    signal(SIGUSR1, exit_now);
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR1, ._sigev_un._tid = gettid()};
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer));
    CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 20000000}, NULL));
    for (;;) push(1), pop(), rocm_otel_end_step();
}

SCENARIO_MAIN(SCENARIO(forks), SCENARIO(spawns), SCENARIO(one_kernel), SCENARIO(cycle), SCENARIO(burst),
              SCENARIO(exit_from_a_thread), SCENARIO(exit_from_a_handler))
