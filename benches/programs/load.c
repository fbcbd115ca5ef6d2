// Launches kernels as the commands on its input say, while the benchmark reads /proc. It answers each line with the
// number of launches that it made.
//
//   count LAUNCHES        as fast as it can
//   pace RATE SECONDS     RATE launches a second, or as many as it can; 0 is idle
#include <unistd.h>

#include "bench.h"

REGISTER_KERNELS_AT_START

enum { MAX_STEP = 1000, STEPS_A_SECOND = 100 };

static long step(long launches) {
    for (long i = 0; i < launches; i++) CHECK(launch(i % KERNEL_COUNT, 4, NULL));
    CHECK(hipDeviceSynchronize());
    return launches;
}

static long pace(double rate, double seconds) {
    if (rate == 0) return sleep_ms(seconds * 1e3), 0;
    long made = 0, size = rate / STEPS_A_SECOND < MAX_STEP ? rate / STEPS_A_SECOND : MAX_STEP;
    for (double begin = wall_seconds(); wall_seconds() - begin < seconds;) {
        made += step(size);
        double early = begin + made / rate - wall_seconds();
        if (early > 0) usleep(early * 1e6);
    }
    return made;
}

int main(void) {
    char answer[32] = "ready";
    for (const char *line; (line = print_and_wait(answer));) {
        long made = 0, count;
        double rate, seconds;
        if (sscanf(line, "count %ld", &count) == 1) {
            while (made < count) made += step(MAX_STEP);
        } else {
            EXPECT(sscanf(line, "pace %lf %lf", &rate, &seconds), 2);
            made = pace(rate, seconds);
        }
        snprintf(answer, sizeof answer, "%ld", made);
    }
    pause_before_exit();
}
