// A host that ends without its exit handlers.
#include "host.h"

REGISTER_KERNELS_AT_START

// Leaves a request, a range and a step open, each with 20 kernels that it does not wait for.
static void leave_work(void) {
    rocm_otel_begin_step(&(rocm_otel_step){sizeof(rocm_otel_step), "step"});
    for (int i = 0; i < 20; i++) work(NONE);
    push(1);
    rocm_otel_push_range("range");
    for (int i = 0; i < 20; i++) work(1);
}

static void raise_again(int number) { signal(number, SIG_DFL), raise(number); }

// Ends in the way that its argument names. A new program prints its arguments and a variable.
static void ends(void) {
#define WORDS "sh", "-c", "echo $0 $* $WORD", "a", "b", "c", "d", "e", "f", NULL
#define WAY(function, ...) if (!strcmp(scenario_arguments[0], #function)) function(__VA_ARGS__);
    char *words[] = {WORDS}, *variables[] = {"WORD=given", NULL};
    // The libraries that a test preloads may need this program's own glibc.
    unsetenv("LD_PRELOAD"), setenv("WORD", "inherited", 1);
    int (*execveat)(int, const char *, char **, char **, int) = dlsym(RTLD_DEFAULT, "execveat");
    leave_work();
    WAY(_exit, 0) WAY(_Exit, 3) WAY(quick_exit, 4)
    WAY(execve, "/bin/sh", words, variables) WAY(execv, "/bin/sh", words) WAY(execvp, "sh", words)
    WAY(execvpe, "sh", words, variables) WAY(fexecve, open("/bin/sh", O_RDONLY), words, variables)
    WAY(execveat, AT_FDCWD, "/bin/sh", words, variables, 0)
    WAY(execl, "/bin/sh", WORDS) WAY(execlp, "sh", WORDS) WAY(execle, "/bin/sh", WORDS, variables)
    CHECK(hipDeviceSynchronize());
    WAY(kill, getpid(), SIGKILL) WAY(killpg, getpgrp(), SIGTERM)
    signal(SIGINT, raise_again);
    WAY(raise, SIGINT)
    errx(2, "it has not ended");
}

static void note(int signal) {}

// Nothing here ends the process, so all of its 140 kernels are to be traced.
static void keeps_running(void) {
    leave_work();
    pid_t child = vfork();
    if (!child) _exit(5);
    EXPECT(WEXITSTATUS(status_of(child)), 5);
    if (!(child = vfork())) execle("/bin/true", "true", NULL, (char *[]){NULL}), _exit(1);
    CHECK(status_of(child));
    EXPECT(execl("/no/such/file", "1", "2", "3", "4", "5", "6", "7", NULL) == -1 && errno == ENOENT, 1);
    EXPECT(execlp("no-such-program", "1", NULL) == -1 && errno == ENOENT, 1);

    signal(SIGTERM, note), signal(SIGINT, SIG_IGN);
    errno = EDOM;
    CHECK(kill(getpid(), SIGTERM) | kill(getpid(), SIGINT));
    EXPECT(kill(getpid(), 0) == 0 && errno == EDOM, 1);
    for (int i = 0; i < 100; i++) work(1);
    CHECK(hipDeviceSynchronize());
    CHECK(rocm_otel_end_step());
}

// It takes SIGTERM from a child by `sigwait`, in the middle of a request, and then one from itself.
static void waits_for_signals(void) {
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, SIGTERM);
    CHECK(sigprocmask(SIG_BLOCK, &set, NULL));
    push(1);
    work(1);
    pid_t child = fork();
    if (!child) sleep_ms(200), _exit(kill(getppid(), SIGTERM));
    EXPECT(sigwaitinfo(&set, NULL), SIGTERM);
    CHECK(status_of(child));
    work(1);
    pop();
    CHECK(hipDeviceSynchronize());
    CHECK(kill(getpid(), SIGTERM));
    EXPECT(sigwaitinfo(&set, NULL), SIGTERM);
    work(NONE);
}

static void leave_now(int signal) { _exit(4); }

// The signal finds the thread in HIP, in the library or in the allocator, with their locks.
static void ends_in_a_handler(void) {
    run_kernel(1001);
    signal(SIGUSR1, leave_now);
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR1, ._sigev_un._tid = gettid()};
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer));
    CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 20000000}, NULL));
    for (uint64_t number = 1;; number++) use_api(number), work(NONE);
}

// For each line of input, serves that many requests of five kernels, and never reports that they have ended.
static void serves(void) {
    uint64_t number = 0;
    CHECK(hipFree(NULL));
    for (const char *line; (line = print_and_wait("ready"));)
        for (int left = atoi(line); left; left--) {
            push(++number);
            for (int i = 0; i < 5; i++) work(number);
            CHECK(hipDeviceSynchronize());
            pop();
        }
}

SCENARIO_MAIN(SCENARIO(ends), SCENARIO(keeps_running), SCENARIO(waits_for_signals), SCENARIO(ends_in_a_handler),
              SCENARIO(serves))
