// A host with signal handlers of its own.
#include "host.h"

REGISTER_KERNELS_AT_START

static struct sigaction previous;

static void restore_and_raise(int signal) {
    EXPECT(write(1, "handled\n", 8), 8);
    sigaction(signal, &previous, NULL);
    raise(signal);
}

// Handles a signal as Python and LLVM do, and waits for it or aborts.
static void reraise(void) {
    int signal = atoi(scenario_arguments[0]);
    run_kernel(1001);
    sigaction(signal, &(struct sigaction){.sa_handler = restore_and_raise}, &previous);
    puts(previous.sa_handler == SIG_DFL ? "ready" : "another handler"), fflush(stdout);
    if (signal == SIGABRT) abort();
    for (;;) pause();
}

static volatile sig_atomic_t was_signalled;
static void note(int signal) { was_signalled = 1; }

// A server whose worker has a child that ignores signals, and lives until its input ends. The worker uses the GPU. The
// server and the worker shut down cleanly when they are signalled.
static void child_ignores_signals(void) {
    signal(SIGINT, note), signal(SIGTERM, note);
    pid_t worker = fork();
    if (worker) {
        printf("the worker ended with %d\n", status_of(worker));
        return;
    }
    run_kernel(1001);
    if (!fork()) {
        signal(SIGINT, SIG_IGN), signal(SIGTERM, SIG_IGN);
        EXPECT(write(1, "ready\n", 6), 6);
        for (char byte; read(0, &byte, 1) > 0;) {}
        _exit(0);
    }
    while (!was_signalled) sleep_ms(5);
}

// Neither blocks nor handles any signal, and idles until the test answers.
static void rest(void) {
    run_kernel(1001);
    print_and_wait("resting");
}

// Works under frequent signals, whose handler does not restart system calls.
static void interrupted(void) {
    run_kernel(1001);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = note}, NULL);
    ualarm(500, 500);
    for (unsigned i = 0; i < 300; i++) run_kernel(1002 + i);
    CHECK(rocm_otel_flush(60000));
}

// A kernel faults, after so many that none is timed. Another thread has finished its work.
static void *finish_work(void *unused) {
    hipStream_t stream = new_stream(hipStreamNonBlocking);
    CHECK(launch(SCALE, 1001, stream));
    CHECK(hipStreamSynchronize(stream));
    return NULL;
}

// The kernel that faults has never been launched before. It is named by its "stub", or is a module's "function".
static void first_launch_faults(void) {
    kernels_t module = load_kernels();
    run_kernel(1001);
    print_and_wait("started");
    if (strcmp(scenario_arguments[0], "stub")) CHECK(launch_from_module(&module, ATTENTION, 3001, NULL));
    else CHECK(launch(ATTENTION, 3001, NULL));
    CHECK(hipDeviceSynchronize());
}

static void memory_fault(void) {
    hipStream_t stream = new_stream(hipStreamNonBlocking);
    CHECK(launch(ATTENTION, 1001, stream));
    print_and_wait("started");
    pthread_join(start_thread(finish_work), NULL);
    for (int i = 0; i < 5000; i++) CHECK(launch(i % 2 ? GEMM : SOFTMAX, 1, stream));
    CHECK(hipStreamSynchronize(stream));
    CHECK(launch(SOFTMAX, 2001, stream));
    CHECK(launch(ATTENTION, 3001, stream));
    puts("launched"), fflush(stdout);
    CHECK(hipStreamSynchronize(stream));
}

// Learns of the fault from a poll, in a launch that is too common to be timed.
static void polled_fault(void) {
    hipStream_t stream = new_stream(hipStreamNonBlocking);
    CHECK(launch(ATTENTION, 1, stream));
    print_and_wait("started");
    for (int i = 0; i < 5000; i++) CHECK(launch(ATTENTION, 1, stream));
    CHECK(hipStreamSynchronize(stream));
    CHECK(launch(ATTENTION, 3001, stream));
    int status;
    while ((status = hipStreamQuery(stream)) == hipErrorNotReady) continue;
    CHECK(status);
}

SCENARIO_MAIN(SCENARIO(reraise), SCENARIO(child_ignores_signals), SCENARIO(rest), SCENARIO(interrupted),
              SCENARIO(first_launch_faults), SCENARIO(memory_fault), SCENARIO(polled_fault))
