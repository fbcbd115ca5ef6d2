// Counts what the launching thread does in the steady state, in all and inside the tracer's callbacks.
//
// usage: steady_state WARM_UP_BLOCKS BLOCKS STEPPED_LAUNCHES
//
// It counts the allocations and system calls of BLOCKS blocks, each a thousand launches and a synchronisation.
// Then it single-steps the callbacks of more launches, since a lock that is free shows only as an instruction.
// It prints `name count` lines, or `skip: reason`.
#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <ucontext.h>
#include <unistd.h>

#include "hip_slot.h"

REGISTER_KERNELS_AT_START

enum { BLOCK = 1000, TRAP_FLAG = 0x100 };
enum { SET_SYSCALL_USER_DISPATCH = 59, ALLOW = 0, INTERCEPT = 1 };

typedef struct { long allocations, system_calls; } counts_t;
static __thread volatile counts_t in_all, in_tracer;
static __thread volatile int depth, stepping;
static volatile long callbacks, instructions, atomics, locks;
static volatile char selector = ALLOW;

// Allocations

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

static void *counted(void *memory) {
    in_all.allocations++;
    in_tracer.allocations += depth > 0;
    return memory;
}

void *malloc(size_t size) { return counted(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }
void *realloc(void *old, size_t size) { return counted(__libc_realloc(old, size)); }
void *aligned_alloc(size_t alignment, size_t size) { return counted(__libc_memalign(alignment, size)); }
int posix_memalign(void **out, size_t alignment, size_t size) { return (*out = aligned_alloc(alignment, size)) ? 0 : ENOMEM; }

// System calls and instructions

// Linux has held a system call back. Run it again, and trap after it to intercept the next one.
static void on_system_call(int signal, siginfo_t *call, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    in_all.system_calls++;
    in_tracer.system_calls += depth > 0;
    selector = ALLOW;
    registers[REG_RAX] = call->si_syscall;
    registers[REG_RIP] -= 2;
    registers[REG_EFL] |= TRAP_FLAG;
}

// Taking a lock needs an atomic exchange, compare-and-exchange or bit test. Atomic sums are counted apart.
static void classify(const unsigned char *code) {
    int locked = 0;
    for (; *code == 0xf0 || *code == 0x66 || *code == 0x64 || (*code & 0xf0) == 0x40; code++) locked |= *code == 0xf0;
    int exchange = (code[0] & 0xfe) == 0x86 && code[1] < 0xc0;
    int two_bytes_but_no_sum = locked && code[0] == 0x0f && (code[1] & 0xfe) != 0xc0;
    instructions++;
    atomics += locked || exchange;
    locks += exchange || two_bytes_but_no_sum;
}

static void on_trap(int signal, siginfo_t *trap, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (stepping && depth > 0) return classify((const unsigned char *)registers[REG_RIP]);
    registers[REG_EFL] &= ~TRAP_FLAG;
    if (!stepping) selector = INTERCEPT;
}

static int watch_system_calls(void) {
    struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO};
    sigaction(SIGTRAP, &action, NULL);
    action.sa_sigaction = on_system_call;
    sigaction(SIGSYS, &action, NULL);
    // Returning from a handler is a system call too, which must pass.
    sigaction(SIGSYS, NULL, &action);
    return prctl(SET_SYSCALL_USER_DISPATCH, 1, action.sa_restorer, 16, &selector) == 0;
}

// The tracer, wrapped

static tracer_t tracer;
static __thread phase_t tracer_enter, tracer_exit;

__attribute__((noinline)) static void go_in(void) {
    if (depth++ == 0 && stepping) __asm__ volatile("pushfq; orq $0x100, (%%rsp); popfq" ::: "memory", "cc");
}

static void wrapped_enter(uint32_t operation, void *data) { go_in(), tracer_enter(operation, data), depth--; }
static void wrapped_exit(uint32_t operation, void *data) { go_in(), tracer_exit(operation, data), depth--; }

static int wrapped(uint32_t domain, uint32_t operation, void *data) {
    go_in();
    int answer = tracer(domain, operation, data);
    depth--;
    if (domain == DOMAIN_API && answer == TRACE) {
        call_t *call = data;
        callbacks++;
        if (call->enter) tracer_enter = call->enter, call->enter = wrapped_enter;
        if (call->exit) tracer_exit = call->exit, call->exit = wrapped_exit;
    }
    return answer;
}

// The measurement

static void launch_some(long count) {
    for (long i = 0; i < count; i++) CHECK(launch(i % KERNEL_COUNT, 4, NULL));
}

// The counters must see a stand-in tracer that does each of the things that they look for.
static void check_counters(void) {
    static int word;
    depth++, selector = INTERCEPT;
    void *volatile memory = malloc(1);
    getppid(), getppid();
    depth--, selector = ALLOW;
    free(memory);
    stepping = 1, go_in();
    __sync_val_compare_and_swap(&word, 0, 1), __sync_fetch_and_add(&word, 1);
    depth--, stepping = 0;
    EXPECT(in_tracer.allocations == 1 && in_tracer.system_calls == 2 && locks == 1 && atomics == 2, 1);
    in_tracer = (counts_t){0}, instructions = atomics = locks = 0;
}

static int clock_needs_system_call(void) {
    struct timespec now;
    long before = in_all.system_calls;
    selector = INTERCEPT, clock_gettime(CLOCK_BOOTTIME, &now), selector = ALLOW;
    return in_all.system_calls > before;
}

int main(int argc, char **argv) {
    long warm_up_blocks = number_argument(argc, argv, 1, 1), blocks = number_argument(argc, argv, 2, 1);
    long stepped = number_argument(argc, argv, 3, 0);
    if (!watch_system_calls()) return puts("skip: this Linux can't intercept a thread's system calls"), 0;
    if (clock_needs_system_call()) return puts("skip: reading this machine's clock is a system call"), 0;
    check_counters();

    tracer_t volatile *slot = find_slot();
    for (int i = 0; i < warm_up_blocks; i++) {
        launch_some(BLOCK);
        CHECK(hipDeviceSynchronize());
    }
    if ((tracer = *slot)) hipRegisterTracerCallback(wrapped);

    counts_t launching = {0};
    long clean_blocks = 0;
    for (long i = 0; i < blocks; i++) {
        counts_t all = in_all, own = in_tracer;
        selector = INTERCEPT;
        launch_some(BLOCK);
        launching.allocations += in_all.allocations - all.allocations;
        launching.system_calls += in_all.system_calls - all.system_calls;
        CHECK(hipDeviceSynchronize());
        selector = ALLOW;
        clean_blocks += in_tracer.allocations == own.allocations && in_tracer.system_calls == own.system_calls;
    }
    printf("launches %ld\nfollowed_calls %ld\nclean_blocks %ld\n", blocks * BLOCK, callbacks, clean_blocks);
    printf("allocations %ld\nsystem_calls %ld\n", launching.allocations, launching.system_calls);
    printf("tracer_allocations %ld\ntracer_system_calls %ld\n", in_tracer.allocations, in_tracer.system_calls);

    stepping = 1;
    launch_some(stepped);
    stepping = 0;
    CHECK(hipDeviceSynchronize());
    printf("instructions %ld\natomics %ld\nlocks %ld\n", instructions, atomics, locks);
    pause_before_exit();
}
