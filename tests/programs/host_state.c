// A host that does as it likes with its descriptors, threads, environment and limits.
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "host.h"

REGISTER_KERNELS_AT_START

enum { DESCRIPTORS = 1024 };

// Whether a descriptor is one that the library may keep: a socket, or a device's lock.
static int is_kept_kind(int number) {
    char link[32], target[4096] = {0};
    sprintf(link, "/proc/self/fd/%d", number);
    return readlink(link, target, sizeof target - 1) > 0 && (strstr(target, "socket:") || strstr(target, "vendor"));
}

// Puts a socket of its own, with a byte to read, in the place of each such descriptor. Nobody else may
// read, write or close them, here or in a child.
static void reuse_descriptors(void) {
    int pair[2], taken[DESCRIPTORS], count = 0;
    char byte;
    run_kernel(1001);
    print_and_wait("running");
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair));
    EXPECT(write(pair[1], "x", 1), 1);
    for (int number = 3; number < DESCRIPTORS; number++)
        if (number != pair[0] && number != pair[1] && is_kept_kind(number)) taken[count++] = dup2(pair[0], number);
    fprintf(stderr, "took %d\n", count);
    pid_t child = fork();
    if (child) run_kernel(1002), print_and_wait("reused");
    for (int i = 0; i < count; i++) EXPECT(recv(taken[i], &byte, 1, MSG_PEEK), 1);
    if (!child) _exit(0);
    CHECK(status_of(child));
    EXPECT(read(pair[1], &byte, 1), -1);
    puts("untouched");
}

// Closes its standard streams once HIP has its own descriptors, and expects to get their numbers back.
static void closed_streams(void) {
    int out = dup(1), lowest[3];
    run_kernel(1001);
    for (int number = 0; number < 3; number++) close(number);
    run_kernel(1002);
    CHECK(rocm_otel_flush(60000));
    // A file of the library's may be open for a moment.
    for (int number = 0, tries = 0; number < 3 && tries < 100; tries++) {
        lowest[number] = open("/dev/null", O_RDWR);
        if (lowest[number] == number) number++;
        else close(lowest[number]), sleep_ms(10);
    }
    dprintf(out, "%d %d %d\n", lowest[0], lowest[1], lowest[2]);
}

// Started without a standard error, so that its results get that number.
static void results_on_fd_2(void) {
    EXPECT(open("results", O_CREAT | O_WRONLY, 0600), 2);
    run_kernel(1001);
    EXPECT(write(2, "42\n", 3), 3);
}

// Its standard error is a pipe that nobody reads any more, or with an argument one that is full.
static void bad_stderr(void) {
    int ends[2];
    CHECK(pipe2(ends, O_NONBLOCK));
    if (scenario_arguments[0]) while (write(ends[1], "x", 1) > 0) {}
    else close(ends[0]);
    int kept = dup(2);
    dup2(ends[1], 2), fcntl(2, F_SETFL, 0);
    run_kernel(1001);
    dup2(kept, 2);
}

// Has no descriptor left for a while.
static void out_of_descriptors(void) {
    struct rlimit limit;
    run_kernel(1001);
    CHECK(getrlimit(RLIMIT_NOFILE, &limit));
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}));
    run_kernel(1002), sleep_ms(1500);
    CHECK(setrlimit(RLIMIT_NOFILE, &limit));
    run_kernel(1003);
}

// Counts the descriptors that a program which it starts inherits.
static void inherited(void) {
    run_kernel(1001);
    CHECK(rocm_otel_flush(60000));
    CHECK(system("ls /proc/self/fd | wc -l"));
}

// Changes its directory and its environment as soon as HIP has started, and keeps at it.
static void changes_environment(void) {
    CHECK(hipInit(0));
    CHECK(chdir("/"));
    run_kernel(1001);
    for (int round = 0; round < 300; round++) {
        clearenv();
        for (int i = 0; i < 300; i++) setenv(traceparent(i), "1", 1);
        sleep_ms(2);
    }
    run_kernel(1002);
}

static void *use_once(void *unused) {
    static _Atomic unsigned blocks = 1002;
    run_kernel(blocks++);
    return NULL;
}

// 300 threads, one after the other, with stacks of 128 KiB as musl and many thread pools give.
static void small_threads(void) {
    pthread_attr_t small;
    run_kernel(1001);
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 128 << 10);
    for (int i = 0; i < 300; i++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, &small, use_once, NULL));
        pthread_join(thread, NULL);
    }
}

static void *call_while_cancelled(void *unused) {
    int device;
    pthread_cancel(pthread_self());
    CHECK(hipGetDevice(&device));
    use_api(1);
    CHECK(rocm_otel_flush(60000));
    EXPECT(syscall(SYS_write, 1, "reached\n", 8), 8);
    pthread_testcancel();
    return NULL;
}

static void cancelled(void) {
    void *result;
    run_kernel(1001);
    pthread_join(start_thread(call_while_cancelled), &result);
    EXPECT(result == PTHREAD_CANCELED, 1);
}

static void *check_errno(void *unused) {
    int device, changed = 0;
    for (int i = 0; i < 3000; i++) {
        errno = EDOM;
        CHECK(hipGetDevice(&device));
        use_api(1 + i);
        if (i % 1000 == 0) rocm_otel_flush(60000), rocm_otel_set_detail("none such");
        changed += errno != EDOM;
        // Now and then HIP itself sets it as it waits.
        errno = EDOM;
        CHECK(launch(GEMM, 1001, NULL));
        changed += errno != EDOM && errno != EAGAIN && errno != ETIMEDOUT;
    }
    printf("errno changed %d times\n", changed);
    return NULL;
}

static void keeps_errno(void) {
    run_kernel(1001);
    pthread_join(start_thread(check_errno), NULL);
    CHECK(hipDeviceSynchronize());
}

// Keeps working after the test has injected a fault into the library.
static void after_fault(void) {
    run_kernel(1001);
    print_and_wait("running");
    CHECK(fclose(fopen("broken", "w")));
    for (int i = 0; i < 50; i++) rocm_otel_flush(1000), use_api(1), run_kernel(1002 + i);
    print_and_wait("carried on");
}

SCENARIO_MAIN(SCENARIO(reuse_descriptors), SCENARIO(closed_streams), SCENARIO(results_on_fd_2), SCENARIO(bad_stderr),
              SCENARIO(out_of_descriptors), SCENARIO(inherited), SCENARIO(changes_environment), SCENARIO(small_threads),
              SCENARIO(cancelled), SCENARIO(keeps_errno), SCENARIO(after_fault))
