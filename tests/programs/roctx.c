// ROCTx, linked or opened from ROCTX_LIBRARY once HIP has started. It prints what each call returns.
#include "requests.h"

REGISTER_KERNELS_AT_START

void roctxMarkA(const char *text);
int roctxRangePushA(const char *text);
int roctxRangePop(void);
uint64_t roctxRangeStartA(const char *text);
void roctxRangeStop(uint64_t id);

#ifdef ROCTX_LIBRARY
static void *library;
#define ROCTX(name) DYNAMIC(library, name)
#else
#define ROCTX(name) name
#endif

static void mark(const char *text) { ROCTX(roctxMarkA)(text); }
static void push_range(const char *text) { printf("push %d\n", ROCTX(roctxRangePushA)(text)); }
static void pop_range(void) { printf("pop %d\n", ROCTX(roctxRangePop)()); }
static void stop_range(uint64_t id) { ROCTX(roctxRangeStop)(id); }

static uint64_t start_range(const char *text) {
    uint64_t id = ROCTX(roctxRangeStartA)(text);
    printf("start %llu\n", (unsigned long long)id);
    return id;
}

static void nested(void) {
    push(1);
    push_range("model");
    for (int i = 0; i < 2; i++) {
        push_range("layer");
        work(1);
        pop_range();
    }
    mark("layers done");
    CHECK(launch(SOFTMAX, blocks_of(1), NULL));
    pop_range();
    pop();
}

static uint64_t started;

static void *stop_later(void *unused) {
    sleep_ms(20);
    stop_range(started);
    return NULL;
}

static void across_threads(void) {
    CHECK(hipDeviceSynchronize());
    push(1);
    started = start_range("load");
    uint64_t other = start_range("prefetch");
    pop();
    on_threads(1, stop_later);
    sleep_ms(20);
    stop_range(other);
    work(NONE);
}

static void *never_pop(void *unused) {
    push_range("thread ends");
    work(NONE);
    return NULL;
}

static void unbalanced(void) {
    CHECK(hipDeviceSynchronize());
    pop_range();
    stop_range(12345);
    uint64_t id = start_range("stopped twice");
    stop_range(id);
    stop_range(id);
    start_range("never stopped");
    on_threads(1, never_pop);
    push(1);
    push_range("balanced");
    work(1);
    pop_range();
    pop_range();
    CHECK(launch(SOFTMAX, blocks_of(1), NULL));
    pop();
}

static void before_hip(void) {
    push(1);
    uint64_t id = start_range("load model");
    push_range("start-up");
    mark("configured");
    work(1);
    pop_range();
    stop_range(id);
    pop();
}

static void texts(void) {
    CHECK(hipDeviceSynchronize());
    char text[1001] = "x";
    while (strlen(text) < 998) strcat(text, "é");
    const char *texts[] = {"bad \xff\xc3 bytes", "\x1b[31m\"quoted\"\\\n</script>", "層 ✓", text};
    push(1);
    for (int i = 0; i < 4; i++) {
        push_range(texts[i]);
        mark(texts[i]);
        work(1);
        pop_range();
    }
    pop();
    mark(NULL);
    push_range(NULL);
    pop_range();
    stop_range(start_range(NULL));
    push_range("");
    pop_range();
    work(NONE);
}

int main(int argc, char **argv) {
#ifdef ROCTX_LIBRARY
    CHECK(hipDeviceSynchronize());
    library = dlopen(ROCTX_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    EXPECT(library != NULL, 1);
    CHECK(hipDeviceSynchronize());  // The bridge notices a new library at the next HIP call.
#endif
    RUN_IF_NAMED(nested)
    RUN_IF_NAMED(across_threads)
    RUN_IF_NAMED(unbalanced)
    RUN_IF_NAMED(before_hip)
    RUN_IF_NAMED(texts)
    return 2;
}
