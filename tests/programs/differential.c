// differential SCRIPT SECONDS: runs a script of the differential test, and prints what each line returned.
// If it crashes, or no line ends for so many seconds, it says on standard error which lines its threads are in.
// In the second case SIGALRM ends it.
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "differential_graphs.h"
#include "differential_memory.h"
#include "differential_streams.h"
#include "rocm_otel.h"

REGISTER_KERNELS_AT_START

// While one thread captures, HIP fails many calls of the others, and while one blocks a stream, their waits may hold
// locks that it needs. So such lines run exclusively, except that launches may run beside them.
static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

// HIP can crash if a blocking stream is destroyed while another thread orders the null stream after it. So such lines
// run alone too, and threads, whose own streams end with them, end together.
static pthread_barrier_t all_done;

enum { MAX_THREADS = 16 };
static op_t *threads[MAX_THREADS], *volatile running[MAX_THREADS];
static __thread int thread_number = -1;

static atomic_bool has_advanced;
static int timeout_seconds;

static void tell_where(int signal) {
    if (signal == SIGALRM && atomic_exchange(&has_advanced, false)) return (void)alarm(timeout_seconds);
    char message[2048];
    int length = snprintf(message, sizeof message, "signal %d", signal);
    for (int i = 0; i < MAX_THREADS; i++) {
        op_t *op = running[i];
        const char *where = i == thread_number && signal != SIGALRM ? "IN" : "during";
        if (op) length += snprintf(message + length, 100, ", %s line %d (%.20s %.40s)", where, op->line, op->name, text(op, "how"));
    }
    message[length++] = '\n';
    sigaction(signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    if (write(STDERR_FILENO, message, length)) raise(signal);
}

// After this many lines of any thread, the next step begins. One in four is no step at all.
static long step_lines;

static void advance_step(void) {
    static atomic_long lines;
    long line = lines++;
    rocm_otel_step step = {.size = sizeof step, .number = line / step_lines};
    if (line % step_lines == 0) CHECK(rocm_otel_begin_step(&step));
    // Another thread may have ended it already.
    if (line % step_lines == 0 && step.number % 4 == 3) rocm_otel_end_step();
}

static void run_op(op_t *op) {
    if (step_lines) advance_step();
    op_t *outer = running[thread_number];
    (running[thread_number] = op)->run(op);
    running[thread_number] = outer;
    has_advanced = true;
}

static void op_repeat(op_t *op) {
    for (long left = number(op, "times"); left > 0; left--) run_block(op->body);
}

static void resolve(op_t *op) {
#define OP(name) {#name, op_##name}
    static const struct {
        const char *name;
        void (*run)(op_t *);
    } known[] = {
        OP(launch), OP(launch_everywhere), OP(module), OP(copy), OP(fill), OP(array), OP(round_trip), OP(memory),
        OP(device), OP(new_stream), OP(record), OP(wait_event), OP(destroy_event), OP(elapsed), OP(synchronize),
        OP(query), OP(host), OP(hold), OP(last_error), OP(fail), OP(sleep), OP(repeat), OP(fork), OP(child), OP(empty),
        OP(replay), OP(update), OP(change_node), OP(destroy_graph), {"capture", op_define}, {"build", op_define},
    };
    for (; op; op = op->next) {
        for (size_t i = 0; i < sizeof known / sizeof *known; i++)
            if (!strcmp(op->name, known[i].name)) op->run = known[i].run;
        if (!op->run) errx(2, "line %d: there is no operation \"%s\"", op->line, op->name);
        resolve(op->body);
        op->alone = op->run == op_hold || op->run == op_update || !strcmp(op->name, "capture");
        op->alone |= op->run == op_new_stream || op->run == op_launch_everywhere;
    }
}

static bool allocates(const op_t *op) {
    for (; op; op = op->next)
        if (op->run == op_memory || allocates(op->body)) return true;
    return false;
}

// HIP 7.2 can deadlock if a graph that allocates is replayed while another thread uses a pool or synchronises.
static bool runs_alone(const op_t *op) {
    const op_t *definition = op->run == op_replay ? graph_of(op)->definition : NULL;
    if (op->alone || (HIP_MAJOR >= 7 && definition && allocates(definition->body))) return true;
    for (op = op->body; op; op = op->next)
        if (runs_alone(op)) return true;
    return false;
}

static bool needs_no_lock(const op_t *op) {
    if (op->run == op_repeat || op->run == op_sleep) return true;
    return op->run == op_launch && is(op, "how", "hipLaunchKernel") && streams[number(op, "stream") % STREAMS].handle;
}

static void run_block(op_t *op) {
    for (; op; op = op->next) {
        if (scope.locked || needs_no_lock(op)) {
            run_op(op);
            continue;
        }
        CHECK(runs_alone(op) ? pthread_rwlock_wrlock(&lock) : pthread_rwlock_rdlock(&lock));
        scope.locked = true;
        run_op(op);
        scope.locked = false;
        CHECK(pthread_rwlock_unlock(&lock));
    }
}

// A thread ends with whatever work it still has in flight.
static void *run_thread(void *thread) {
    thread_number = (op_t **)thread - threads;
    CHECK(pthread_rwlock_rdlock(&lock));
    allocate_buffers();
    CHECK(pthread_rwlock_unlock(&lock));
    run_block(threads[thread_number]->body);
    pthread_barrier_wait(&all_done);
    return NULL;
}

int main(int argc, char **argv) {
    FILE *file = argc == 3 ? fopen(argv[1], "r") : NULL;
    if (!file) errx(2, "usage: differential SCRIPT SECONDS");
    struct sigaction action = {.sa_handler = tell_where, .sa_flags = SA_RESTART};
    for (int *signal = (int[]){SIGSEGV, SIGBUS, SIGFPE, SIGABRT, SIGALRM, 0}; *signal; signal++) sigaction(*signal, &action, NULL);
    alarm(timeout_seconds = atoi(argv[2]));

    op_t *script = read_block(file);
    pthread_t ids[MAX_THREADS];
    int count = 0;
    for (op_t *op = script; op; op = op->next) {
        // The rest of the `machine` line is for whoever starts this program.
        if (!strcmp(op->name, "machine")) {
            step_lines = number(op, "step_lines");
            continue;
        }
        if (strcmp(op->name, "thread") || count == MAX_THREADS) errx(2, "line %d: expected one of up to 16 threads", op->line);
        resolve((threads[count++] = op)->body);
    }

    CHECK(hipGetDeviceCount(&gpus));
    if (gpus > MAX_GPUS) errx(2, "there are more than %d GPUs", MAX_GPUS);
    for (int device = 0; device < gpus; device++) {
        use_gpu(device);
        modules[device] = load_kernels();
    }
    if (count) CHECK(pthread_barrier_init(&all_done, NULL, count));
    for (int i = 1; i < count; i++) CHECK(pthread_create(&ids[i], NULL, run_thread, &threads[i]));
    if (count) run_thread(&threads[0]);
    for (int i = 1; i < count; i++) CHECK(pthread_join(ids[i], NULL));
    for (int device = 0; device < gpus; device++) {
        use_gpu(device);
        CHECK(hipDeviceSynchronize());
    }
    print_results(script);
    print_totals(gpus);
    printf("%ld host functions ran\n", host_calls);
    fflush(stdout);
    pause_before_exit();
}
