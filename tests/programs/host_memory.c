// A host that runs out of memory or threads for a while, and carries on.
//
// HIP does not survive a failing malloc. So either it is left alone meanwhile, or only the library's calls fail.
#include <link.h>
#include <malloc.h>
#include <sys/resource.h>

#include "host.h"

REGISTER_KERNELS_AT_START

static volatile int no_memory, no_threads;
static uintptr_t library_start, library_end;

static int note_library(struct dl_phdr_info *object, size_t size, void *unused) {
    for (int i = 0; i < object->dlpi_phnum && strstr(object->dlpi_name, "librocm_otel.so"); i++) {
        if (object->dlpi_phdr[i].p_type != PT_LOAD) continue;
        library_start = object->dlpi_addr;
        library_end = library_start + object->dlpi_phdr[i].p_vaddr + object->dlpi_phdr[i].p_memsz;
    }
    return 0;
}

__attribute__((constructor)) static void find_library(void) { dl_iterate_phdr(note_library, NULL); }

#define REFUSED(flag) (flag && (uintptr_t)__builtin_return_address(0) - library_start < library_end - library_start)
#define UNLESS_REFUSED(call) (REFUSED(no_memory) ? errno = ENOMEM, NULL : call)

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t), *__libc_memalign(size_t, size_t);

void *malloc(size_t size) { return UNLESS_REFUSED(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return UNLESS_REFUSED(__libc_calloc(count, size)); }
void *realloc(void *block, size_t size) { return UNLESS_REFUSED(__libc_realloc(block, size)); }
int posix_memalign(void **block, size_t align, size_t size) {
    return (*block = UNLESS_REFUSED(__libc_memalign(align, size))) ? 0 : ENOMEM;
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *), void *argument) {
    return REFUSED(no_threads) ? EAGAIN : DYNAMIC(RTLD_NEXT, pthread_create)(thread, attributes, body, argument);
}

static void run_kernels(int count, unsigned blocks) {
    for (int i = 0; i < count; i++) CHECK(launch(GEMM, blocks, NULL));
    CHECK(hipDeviceSynchronize());
}

// Exhausts the process's address space, and takes all that malloc still has. Returns the list of those blocks.
static void **exhaust(void) {
    struct rlimit limit;
    void **held = NULL, **block;
    CHECK(getrlimit(RLIMIT_AS, &limit));
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){0, limit.rlim_max}));
    for (size_t size = 1 << 20; size >= sizeof held; size = size > 1024 ? size / 2 : size - 8)
        while ((block = malloc(size))) *block = held, held = block;
    return held;
}

static void give_back(void **held) {
    struct rlimit limit;
    for (void **block; (block = held); free(block)) held = *block;
    CHECK(getrlimit(RLIMIT_AS, &limit));
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){limit.rlim_max, limit.rlim_max}));
}

static pthread_barrier_t barrier;

static void *use_api_at_barrier(void *unused) {
    pthread_barrier_wait(&barrier);
    use_api(2);
    return NULL;
}

// While it has no memory, it uses the API, also on a thread that is new to it and then ends, and forks.
static void exhausted(void) {
    mallopt(M_ARENA_MAX, 1);
    run_kernels(100, 1001);
    // HIP has then retired that work, and the API has been looked up.
    use_api(1), rocm_otel_flush(60000), sleep_ms(300);
    CHECK(pthread_barrier_init(&barrier, NULL, 2));
    pthread_t thread = start_thread(use_api_at_barrier);
    void **held = exhaust();
    pthread_barrier_wait(&barrier);
    CHECK(pthread_join(thread, NULL));
    for (int round = 0; round < 10; round++) use_api(3 + round), sleep_ms(100);
    rocm_otel_flush(100);
    pid_t child = fork();
    use_api(13);
    if (!child) _exit(0);
    CHECK(status_of(child));
    give_back(held);
    run_kernels(100, 1003);
    puts("carried on");
}

// It runs out while the records of ten kernels are still pending in HIP. They arrive without any call of its own.
static void with_pending_records(void) {
    mallopt(M_ARENA_MAX, 1);
    CHECK(launch(GEMM, 1001, NULL));
    print_and_wait("launched one");
    for (int i = 0; i < 10; i++) CHECK(launch(GEMM, 1003, NULL));
    sleep_ms(50);
    void **held = exhaust();
    sleep_ms(1000);
    give_back(held);
    print_and_wait("carried on");
}

// The library gets no memory before HIP starts, and again as the program exits.
static void at_both_ends(void) {
    mallopt(M_ARENA_MAX, 1);
    rocm_otel_is_present();
    no_memory = 1, use_api(1), no_memory = 0;
    run_kernels(100, 1001);
    rocm_otel_flush(60000), sleep_ms(300);
    run_kernels(100, 1003);
    no_memory = no_threads = 1;
}

static void *run_some_kernels(void *unused) { return run_kernels(500, 1001), NULL; }

// The library gets no memory from its very start, while four threads launch. With an argument, no threads either.
static void busy(void) {
    pthread_t threads[4];
    no_memory = 1, no_threads = !!scenario_arguments[0];
    for (int i = 0; i < 4; i++) threads[i] = start_thread(run_some_kernels);
    for (int i = 0; i < 4; i++) CHECK(pthread_join(threads[i], NULL));
    no_memory = no_threads = 0;
    run_kernels(100, 1003);
}

static void *set_device(void *unused) { return (void *)(intptr_t)hipSetDevice(0); }

static void *set_device_and_stay(void *unused) {
    set_device(NULL);
    pthread_barrier_wait(&barrier);
    return NULL;
}

// Far more than the reserve holds: 300,000 calls whose spans can't be sent, and then 1,500 threads at once with a
// call each.
static void beyond_reserve(void) {
    static pthread_t threads[1500];
    pthread_attr_t small;
    run_kernels(100, 1001);
    print_and_wait("running");
    no_memory = 1;
    for (int i = 0; i < 300000; i++) {
        CHECK(hipMemsetAsync(NULL, 0, 0, NULL));
        if (i % 3000 == 0) sleep_ms(20);
    }
    CHECK(pthread_attr_init(&small) || pthread_attr_setstacksize(&small, 256 << 10));
    CHECK(pthread_barrier_init(&barrier, NULL, 1500));
    for (int i = 0; i < 1500; i++) CHECK(pthread_create(&threads[i], &small, set_device_and_stay, NULL));
    for (int i = 0; i < 1500; i++) CHECK(pthread_join(threads[i], NULL));
    no_memory = 0;
    print_and_wait("recovered");
    rocm_otel_flush(60000);
    run_kernels(100, 1003);
}

SCENARIO_MAIN(SCENARIO(exhausted), SCENARIO(with_pending_records), SCENARIO(at_both_ends), SCENARIO(busy),
              SCENARIO(beyond_reserve))
