// Applications that are careless with descriptors, or strict about signals, while the exporter is running. Each
// scenario ends the program with an error if it is disturbed. They also pass untraced.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "scenarios.h"

REGISTER_KERNELS_AT_START

enum { NUMBERS = 1024, ROUNDS = 20 };

static void launch_one(void) {
    static unsigned blocks = 1001;
    CHECK(launch(GEMM, blocks++, NULL));
    CHECK(hipDeviceSynchronize());
}

static int flush(unsigned milliseconds) {
    int (*function)(uint32_t) = dlsym(RTLD_DEFAULT, "rocm_otel_flush");
    return function ? function(milliseconds) : 0;
}

// A connection or an output file. The virtual GPU's own descriptors must stay.
static int is_exporters(int number) {
    struct sockaddr_storage address;
    socklen_t length = sizeof address;
    if (getsockname(number, (struct sockaddr *)&address, &length) == 0) return address.ss_family == AF_INET;
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", number);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".jsonl");
}

// Puts a socket of its own, with a byte waiting in it, in place of each of the exporter's descriptors: in turn
// while the exporter is idle, and while the test's receiver leaves a request unanswered. Prints how many.
static void takes_over(void) {
    static int peers[NUMBERS];
    int taken = 0;
    for (const char *line; (line = print_and_wait("ready"));) {
        if (!strcmp(line, "launch\n")) launch_one();
        if (!strcmp(line, "flush\n")) CHECK(flush(60000));
        for (int number = 3; !strcmp(line, "take\n") && number < NUMBERS; number++) {
            if (!is_exporters(number)) continue;
            EXPECT(fcntl(number, F_GETFD), FD_CLOEXEC);
            int pair[2];
            CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair));
            EXPECT(write(pair[1], "x", 1), 1);
            EXPECT(dup2(pair[0], number), number);
            CHECK(close(pair[0]));
            peers[number] = pair[1], taken++;
        }
    }
    CHECK(flush(60000));
    for (int number = 3; number < NUMBERS; number++) {
        char byte;
        if (!peers[number]) continue;
        // Nothing was read from it or written to it, and it was neither shut down nor closed.
        EXPECT(read(number, &byte, 1), 1);
        EXPECT(read(peers[number], &byte, 1) == -1 && errno == EAGAIN, 1);
    }
    printf("%d\n", taken);
}

// Closes 0 to 2, as a daemon may, and then keeps using them, which must keep failing.
static void without_standard_streams(void) {
    launch_one();
    CHECK(flush(60000));
    for (int number = 0; number < NUMBERS; number++)
        if (number < 3 || is_exporters(number)) close(number);
    for (int round = 0; round < ROUNDS; round++) {
        launch_one();
        flush(0);
        for (int i = 0; i < 3000; i++)
            if (write(i % 3, "stray\n", 6) != -1 || errno != EBADF) _exit(10);
        if (flush(60000)) _exit(11);
        for (int number = 0; number < 3; number++)
            if (is_exporters(number)) _exit(12);
    }
}

// With the default action for SIGPIPE and SIGXFSZ, and files of 4 KiB at most from after the start.
static void under_limits(void) {
    launch_one();
    CHECK(flush(60000));
    CHECK(signal(SIGPIPE, SIG_DFL) == SIG_ERR || signal(SIGXFSZ, SIG_DFL) == SIG_ERR);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, 4096}));
    while (print_and_wait("ready")) {
        for (int i = 0; i < ROUNDS; i++) launch_one();
        flush(100);
    }
}

SCENARIO_MAIN(SCENARIO(takes_over), SCENARIO(without_standard_streams), SCENARIO(under_limits))
