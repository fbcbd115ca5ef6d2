// layout_host SCENARIO LIBRARY: opens a HIP, and makes its first call in circumstances that make measuring hard.
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hip.h"

static void *hip;

static void note(void) { EXPECT(write(2, "the host has noticed\n", 21), 21); }
static void on_signal(int number) { note(), _exit(9); }
static void say_goodbye(void) { EXPECT(write(2, "goodbye\n", 8), 8); }

// Prints all that a program can see, with output still in its buffer at the first call.
static void print_process_state(void) {
    struct rlimit core;
    getrlimit(RLIMIT_CORE, &core), core.rlim_cur = core.rlim_max, setrlimit(RLIMIT_CORE, &core);
    pthread_atfork(note, note, note);
    atexit(say_goodbye);
    for (int *number = (int[]){SIGCHLD, SIGSEGV, SIGABRT, SIGILL, SIGSYS, SIGPROF, 0}; *number; number++) signal(*number, on_signal);
    puts("before");
    void *memory;
    printf("%d", DYNAMIC(hip, hipMalloc)(&memory, 4096));
    printf(" %d", DYNAMIC(hip, hipSetDevice)(99));
    printf(" %d", DYNAMIC(hip, hipPeekAtLastError)());
    printf(" %d", DYNAMIC(hip, hipModuleLaunchKernel)((hipFunction_t)&hip, 1001, 1, 1, BLOCK_SIZE, 1, 1, 0, NULL, NULL, NULL));
    printf(" %d", DYNAMIC(hip, hipDeviceSynchronize)());
    printf(" %d\n", DYNAMIC(hip, hipPeekAtLastError)());
    EXPECT(waitpid(-1, NULL, __WALL | WNOHANG) == -1 && errno == ECHILD, 1);
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    EXPECT(sigismember(&blocked, SIGINT), 0);
}

enum { THREADS = 16 };
static pthread_barrier_t barrier;
static volatile int is_done;

static void *allocate(void *unused) {
    void *memory;
    __typeof__(&hipMalloc) function = DYNAMIC(hip, hipMalloc);
    pthread_barrier_wait(&barrier);
    CHECK(function(&memory, 4096));
    return NULL;
}

static void *use_locks(void *unused) {
    while (!is_done) {
        void *volatile block = malloc(100000);
        free(block), fflush(NULL), dlclose(dlopen("libm.so.6", RTLD_NOW)), usleep(10);
    }
    return NULL;
}

// Threads with small stacks make their first calls together, while another takes the C library's locks.
static void concurrent_first_calls(void) {
    pthread_t threads[THREADS], other;
    pthread_attr_t small;
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 512 << 10);
    pthread_barrier_init(&barrier, NULL, THREADS);
    CHECK(pthread_create(&other, NULL, use_locks, NULL));
    for (int i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], &small, allocate, NULL));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    is_done = 1;
    pthread_join(other, NULL);
    run_gemm_through(hip);
}

// Answers with `action` a clone that has none of `flags`.
static void filter_clone(unsigned flags, unsigned action) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 16), BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, flags, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, action),      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, steps}));
}

// Goes on in a child, which has its parent's filter.
static void inherit(unsigned action) {
    int status;
    filter_clone(CLONE_THREAD | CSIGNAL, action);
    if (fork() > 0) wait(&status), _exit(status != 0);
}

int main(int argc, char **argv) {
    if (argc != 3) errx(2, "usage: layout_host SCENARIO LIBRARY");
    if (!strcmp(argv[1], "killing_filter")) filter_clone(CLONE_THREAD | CLONE_VFORK, SECCOMP_RET_KILL_PROCESS);
    if (!strcmp(argv[1], "refusing_filter")) inherit(SECCOMP_RET_ERRNO | EPERM);
    if (!strcmp(argv[1], "harmless_filter")) inherit(SECCOMP_RET_ALLOW);
    if (!(hip = dlopen(argv[2], RTLD_NOW))) errx(1, "%s", dlerror());
    if (!strcmp(argv[1], "print_process_state")) return print_process_state(), 0;
    !strcmp(argv[1], "concurrent_first_calls") ? concurrent_first_calls() : run_gemm_through(hip);
    pause_before_exit();
}
