// Native stacks of every awkward kind.
#include "stacks.h"

#include <link.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "host.h"

static inline __attribute__((always_inline)) void inlined(void) { LAUNCH; }
static FRAME void inner(void) { LAUNCH; }
static FRAME void outer(void) {
    inner();
    inlined();
}

static FRAME void nested(void) {
    static char host[1 << 20];
    void *device;
    load_gemm();
    CHECK(hipMalloc(&device, sizeof host));
    // The later launches take the fast path under `--detail all`. One trace would not hold them all.
    for (int pass = 0; pass < 3; pass++) {
        rocm_otel_push_range("model"), rocm_otel_push_range("layer");
        for (int i = 0; i < 500; i++) outer();
        rocm_otel_pop_range(), rocm_otel_pop_range();
    }
    CHECK(hipMemcpy(device, host, sizeof host, hipMemcpyHostToDevice)); printf("copy %d\n", __LINE__);
    CHECK(hipMemset(device, 0, sizeof host)); printf("fill %d\n", __LINE__);
    CHECK(hipDeviceSynchronize()); printf("hipDeviceSynchronize %d\n", __LINE__);
}

static FRAME void descend(int depth) { depth ? descend(depth - 1) : inner(); }

static void recursion(void) {
    load_gemm();
    for (int depth = 0; depth < 30000; depth += 100) descend(depth);
    CHECK(hipDeviceSynchronize());
}

// Calls `inner` from generated code that has no unwind table, and leaves `frame_pointer` in rbp.
static FRAME void call_from_generated_code(const void *frame_pointer) {
    // push rbp; mov rbp, rsi; call rdi; pop rbp; ret
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xf5, 0xff, 0xd7, 0x5d, 0xc3};
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    CHECK(mprotect(page, 4096, PROT_READ | PROT_EXEC));
    ((void (*)(void (*)(void), const void *))page)(inner, frame_pointer);
    CHECK(munmap(page, 4096));
}

static void generated_code(void) {
    // Frame records that lead to themselves, to data and to nowhere.
    const void *records[6] = {records, records, &records[4], stdout, (void *)8, (void *)-1};
    const void *pointers[] = {NULL, (void *)8, (void *)-8, stdout, records, &records[2], (char *)records + 3};
    load_gemm();
    for (size_t i = 0; i < sizeof pointers / sizeof *pointers; i++) call_from_generated_code(pointers[i]);
    CHECK(hipDeviceSynchronize());
}

static FRAME void *launch_with_little_left(void *left) {
    pthread_attr_t attributes;
    char *bottom;
    size_t size;
    CHECK(pthread_getattr_np(pthread_self(), &attributes));
    CHECK(pthread_attr_getstack(&attributes, (void **)&bottom, &size));
    volatile char used[(char *)&size - bottom - (size_t)left];
    used[0] = 0;
    inner();
    return (void *)(long)used[0];
}

// Each thread takes its first stack, which needs the most room.
static void small_stacks(void) {
    load_gemm();
    inner();
    for (size_t left = 96 << 10; left >= 12 << 10; left -= 1 << 10) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, launch_with_little_left, (void *)left));
        CHECK(pthread_join(thread, NULL));
    }
    CHECK(hipDeviceSynchronize());
}

static void coroutine(void) {
    static char stack[256 << 10];
    ucontext_t caller, callee;
    load_gemm();
    CHECK(getcontext(&callee));
    callee.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack}, callee.uc_link = &caller;
    makecontext(&callee, inner, 0);
    CHECK(swapcontext(&caller, &callee));
    inner();
    CHECK(hipDeviceSynchronize());
}

static sem_t is_locked, may_unlock;

static int wait_in_loader(struct dl_phdr_info *object, size_t size, void *unused) {
    sem_post(&is_locked), sem_wait(&may_unlock);
    return 1;
}

static void *lock_loader(void *unused) { return dl_iterate_phdr(wait_in_loader, NULL), NULL; }

// In its first thousand calls, a thread asks the loader for new libraries, whether or not it takes stacks.
static void loader_locked(void) {
    load_gemm();
    for (int i = 0; i < 2000; i++) inlined();
    pthread_t thread = start_thread(lock_loader);
    sem_wait(&is_locked);
    descend(3);
    sem_post(&may_unlock);
    CHECK(pthread_join(thread, NULL));
    CHECK(hipDeviceSynchronize());
}

// Overwrites `plugin.so` with each argument in turn, and runs that. The last is overwritten as soon as it is unloaded.
static void plugins(void) {
    char command[4200];
    load_gemm();
    for (char **path = scenario_arguments; *path; path++) {
        snprintf(command, sizeof command, "cat '%s' > plugin.so", *path);
        CHECK(system(command));
        void *plugin = dlopen("./plugin.so", RTLD_NOW);
        void (*run)(hipFunction_t) = dlsym(plugin, "run_plugin");
        printf("%p\n", run);
        run(gemm);
        CHECK(hipDeviceSynchronize());
        if (path[1]) rocm_otel_flush(60000);
        CHECK(dlclose(plugin));
    }
    CHECK(truncate("plugin.so", 0));
}

// Twelve sites launch one kernel, and the rarer ones longer kernels. Sizes are `FIRST_BLOCKS` times the site's number.
#define SITE(number, period) \
    if (round % period == 0) CHECK(hipModuleLaunchKernel(gemm, FIRST_BLOCKS * number, 1, 1, BLOCK_SIZE, 1, 1, 0, NULL, kernel_arguments(), NULL)); \
    if (round == 0) printf("%d %d\n", __LINE__, number)

static FRAME void many_sites(void) {
    load_gemm();
    for (long round = 0; round < atol(scenario_arguments[0]); round++) {
        SITE(1, 1);
        SITE(2, 1);
        SITE(3, 1);
        SITE(4, 1);
        SITE(5, 1);
        SITE(6, 2);
        SITE(7, 2);
        SITE(8, 2);
        SITE(9, 2);
        SITE(10, 2);
        SITE(11, 64);
        SITE(12, 128);
        if (round % 64 == 0) CHECK(hipDeviceSynchronize());
    }
    CHECK(hipDeviceSynchronize());
}

SCENARIO_MAIN(SCENARIO(nested), SCENARIO(recursion), SCENARIO(generated_code), SCENARIO(small_stacks),
              SCENARIO(coroutine), SCENARIO(loader_locked), SCENARIO(plugins), SCENARIO(many_sites))
