// Steps of which some are made slow in known ways, at random places and by random amounts. It is a program, and a
// library for planted.py and for the servers' model. A workgroup must take 6.25 µs.
//
//   PLANTED_STEPS      how many steps a program runs
//   PLANTED_CAUSES     the causes to plant in turn, with commas between them; none by default
//   PLANTED_LAUNCHES   into how many kernels a step's work is divided
//   PLANTED_SIZES      if set, each step has from 1 to that many times the tokens and the work
//
// The file "planted" gets a line for each step: a wall time within it, its usual and its planted milliseconds, and its
// cause or "none".
#include <fcntl.h>
#include <sys/stat.h>

#include "rccl.h"
#include "requests.h"

#ifdef OPEN_RCCL
// Two ranks keep a small machine so busy that shorter steps would vary threefold by themselves.
enum { USUAL_MS = 30, MIN_EXCESS_MS = 100, MAX_EXCESS_MS = 300 };
#else
enum { USUAL_MS = 6, MIN_EXCESS_MS = 20, MAX_EXCESS_MS = 80 };
#endif
enum { BLOCKS_A_MS = 160, COPY_BYTES = 16 << 20 };
// Before the first slow step, and on average between two.
enum { FIRST_STEPS = 24, STEPS_BETWEEN = 12 };

static kernels_t kernels;
static hipStream_t stream;
static void *on_host, *on_device;
static void (*collect_garbage)(void);
static const char *causes[16];
static int journal, cause_count, launches, sizes;
static unsigned seed = 19;

// The next step.
static const char *cause = "none";
static int excess_ms, size = 1;

static int below(int limit) { return rand_r(&seed) % limit; }
static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
static int is(const char *name) { return !strcmp(cause, name); }

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

// The virtual GPU would report throttling by its load. This replaces its gpu_metrics, of version 1.3.
static void report_throttling(int is_throttled) {
    unsigned char metrics[120] = {sizeof metrics, 0, 1, 3, [112] = is_throttled};
    const char *folders[] = {"", "/override", "/override/0"};
    char path[4096];
    for (int i = 0; i < 3; i++) snprintf(path, sizeof path, "%s%s", getenv("VGPU_STATE_DIR"), folders[i]), mkdir(path, 0700);
    int file = open(strcat(path, "/gpu_metrics"), O_WRONLY | O_CREAT, 0600);
    EXPECT(write(file, metrics, sizeof metrics), sizeof metrics);
    close(file);
}

static void run_for(kernel_t kernel, double milliseconds) {
    CHECK(launch_from_module(&kernels, kernel, milliseconds * BLOCKS_A_MS + 0.5, stream));
}

void planted_open(hipStream_t on_stream, void (*collect)(void)) {
    stream = on_stream, collect_garbage = collect, kernels = load_kernels();
    launches = setting("PLANTED_LAUNCHES", 4), sizes = setting("PLANTED_SIZES", 1);
    char *names = strdup(getenv("PLANTED_CAUSES") ?: "");
    while ((causes[cause_count] = strtok_r(names, ",", &names))) cause_count++;
    journal = open("planted", O_WRONLY | O_CREAT | O_APPEND, 0600);
    report_throttling(0);
    CHECK(hipMalloc(&on_device, COPY_BYTES));
    CHECK(hipHostMalloc(&on_host, COPY_BYTES, 0));
    CHECK(hipMemcpy(on_device, on_host, COPY_BYTES, hipMemcpyHostToDevice));
    for (int i = 0; i < KERNEL_COUNT; i++) run_for(i, 0.1);
    CHECK(hipStreamSynchronize(stream));
}

// Call it between steps. Returns the next one's tokens.
int planted_plan(void) {
    static int number, planted, last = FIRST_STEPS;
    // Throttling lasts for longer than one step.
    if (is("throttling")) sleep_ms(600), report_throttling(0), sleep_ms(100);
    cause = "none", excess_ms = 0, size = 1 + below(sizes), number++;
    if (cause_count && number > last + 2 && below(STEPS_BETWEEN - 2) == 0) {
        cause = causes[planted++ % cause_count], last = number;
        excess_ms = MIN_EXCESS_MS + below(MAX_EXCESS_MS - MIN_EXCESS_MS);
    }
    if (is("throttling")) report_throttling(1);
    if (is("queue")) run_for(ELEMENTWISE, excess_ms + 1);
    return size;
}

static void delay_on_host(void) {
    uint64_t end = now() + excess_ms * 1000000ull;
    if (is("host")) sleep_ms(excess_ms);
    for (int is_async = below(2); now() < end;) {
        void *memory;
        hipModule_t module;
        if (is("gc")) {
            collect_garbage();
        } else if (is("copy") && is_async) {
            CHECK(hipMemcpyAsync(on_device, on_host, COPY_BYTES, hipMemcpyHostToDevice, stream));
            CHECK(hipStreamSynchronize(stream));
        } else if (is("copy")) {
            CHECK(hipMemcpy(on_host, on_device, COPY_BYTES, hipMemcpyDeviceToHost));
        } else if (is("allocation")) {
            CHECK(hipMalloc(&memory, 256 << 20));
            CHECK(hipFree(memory));
        } else if (is("compilation")) {
            CHECK(hipModuleLoadData(&module, kernel_code));
            CHECK(hipModuleUnload(module));
        } else {
            break;
        }
    }
}

// Queues a step's work.
void planted_work(void) {
    dprintf(journal, "%lu %d %d %s\n", now(), USUAL_MS * size, excess_ms, cause);
    double each = (double)USUAL_MS * size / launches;
    int place = below(launches), is_before = below(2), is_other_kernel = below(2);
    if (is_before) delay_on_host();
    for (int i = 0; i < launches; i++) {
        double more = is("throttling") ? (double)excess_ms / launches : is("kernel") && i == place ? excess_ms : 0;
        run_for(i % 2 ? GEMM : ATTENTION, each + more);
    }
    if (is("more_work") && is_other_kernel) run_for(SOFTMAX, excess_ms);
    for (int i = 0; is("more_work") && !is_other_kernel && i < excess_ms / each; i++) run_for(GEMM, each);
    // Else the GPU's work would hide a part of the delay.
    if (!is_before && !is("none") && strstr("host gc copy allocation compilation", cause)) {
        CHECK(hipStreamSynchronize(stream));
        delay_on_host();
    }
}

int main(void) {
#ifdef OPEN_RCCL
    // Rank 1 is late, and so rank 0 waits for it.
    rank_t rank = fork_ranks(2);
    CHECK(rocm_otel_set_rank(rank.rank, rank.rank, 2));
    CHECK(all_reduce(rank, 1024));
    planted_open(rank.stream, NULL);
    if (rank.rank) journal = open("/dev/null", O_WRONLY);
#else
    CHECK(hipStreamCreate(&stream));
    planted_open(stream, NULL);
#endif
    for (int number = 0; number < setting("PLANTED_STEPS", 0); number++) {
        rocm_otel_step step = {sizeof step, "batch", number, .decode_tokens = planted_plan()};
        CHECK(rocm_otel_begin_step(&step));
        planted_work();
#ifdef OPEN_RCCL
        if (is("collective") && rank.rank) sleep_ms(USUAL_MS + excess_ms);
        CHECK(all_reduce(rank, 1024));
#endif
        CHECK(hipStreamSynchronize(stream));
        CHECK(rocm_otel_end_step());
    }
#ifdef OPEN_RCCL
    CHECK(NCCL(ncclCommDestroy)(rank.comm));
    join_ranks();
#endif
    pause_before_exit();
}
