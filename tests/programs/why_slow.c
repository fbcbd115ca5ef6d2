// Requests that spend their time in known ways. The test makes a workgroup take 20 µs.
#include "requests.h"

REGISTER_KERNELS_AT_START

static hipStream_t first, second;

// Keeps HIP's start-up, and its first use of each stream, out of the requests.
static void warm_up(void) {
    CHECK(hipStreamCreateWithFlags(&first, hipStreamNonBlocking));
    CHECK(hipStreamCreateWithFlags(&second, hipStreamNonBlocking));
    CHECK(launch(SCALE, 1, first));
    CHECK(launch(SCALE, 1, second));
    CHECK(hipDeviceSynchronize());
}

// Request 2 waits 300 ms behind request 1, runs 40 ms, idles 30 ms, runs 10 ms and 20 ms more, and copies.
static void queued(void) {
    enum { BYTES = 8 << 20 };
    void *host, *device;
    warm_up();
    CHECK(hipHostMalloc(&host, BYTES, 0));
    CHECK(hipMalloc(&device, BYTES));
    push(1);
    CHECK(launch(ELEMENTWISE, 15001, first));
    pop();
    push(2);
    CHECK(launch(GEMM, 2001, first));
    CHECK(hipStreamSynchronize(first));
    sleep_ms(30);
    CHECK(launch(ATTENTION, 501, first));
    CHECK(launch(SOFTMAX, 1001, first));
    CHECK(hipStreamSynchronize(first));
    CHECK(hipMemcpyAsync(device, host, BYTES, hipMemcpyHostToDevice, first));
    CHECK(hipStreamSynchronize(first));
    pop();
    end(1);
    end(2);
}

// Two kernels of about 200 ms, side by side. The request ends before they do.
static void overlapping(void) {
    warm_up();
    push(1);
    CHECK(launch(GEMM, 10001, first));
    CHECK(launch(SOFTMAX, 10003, second));
    pop();
    end(1);
}

// Each wait is a request of its own, and the work that it waits for is another's.
static void waits(void) {
    hipEvent_t event;
    warm_up();
    CHECK(hipEventCreate(&event));

    CHECK(launch(GEMM, 5001, first));
    CHECK(launch(GEMM, 5003, second));
    push(1);
    CHECK(hipStreamSynchronize(first));
    pop();
    CHECK(hipDeviceSynchronize());

    CHECK(launch(GEMM, 5005, first));
    CHECK(hipEventRecord(event, first));
    CHECK(launch(GEMM, 5007, first));
    push(2);
    CHECK(hipEventSynchronize(event));
    pop();
    CHECK(hipDeviceSynchronize());

    CHECK(launch(GEMM, 10009, first));
    CHECK(launch(GEMM, 10011, second));
    push(3);
    CHECK(hipDeviceSynchronize());
    pop();
}

// Each request is one call that is no synchronisation, behind a kernel of 60 ms. Only the last does not wait.
static void blocked(void) {
    enum { BYTES = 1 << 20 };
    static char pageable[BYTES], registered[BYTES];
    char *device, *spare, *pinned;
    warm_up();
    CHECK(hipMalloc((void **)&device, BYTES));
    CHECK(hipMalloc((void **)&spare, BYTES));
    CHECK(hipHostMalloc((void **)&pinned, BYTES, 0));
    CHECK(hipHostRegister(registered, BYTES, 0));
    CHECK(hipMemcpy(pageable, device, BYTES, hipMemcpyDeviceToHost));
#define BEHIND(number, stream, call)                     \
    CHECK(launch(GEMM, 3001 + 2 * number, stream));      \
    push(number);                                        \
    CHECK(call);                                         \
    pop(), end(number);                                  \
    CHECK(hipDeviceSynchronize());
    BEHIND(1, first, hipMemcpyAsync(pageable, device, BYTES, hipMemcpyDeviceToHost, first))
    BEHIND(2, NULL, hipMemcpy(pinned, device, BYTES, hipMemcpyDeviceToHost))
    BEHIND(3, first, hipMemcpyAsync(pageable, pageable + 64, 64, hipMemcpyHostToHost, first))
    BEHIND(4, NULL, hipMemset(pinned, 0, BYTES))
    BEHIND(5, first, hipFree(spare))
    BEHIND(6, first, hipHostUnregister(registered))
    BEHIND(7, first, hipMemcpyAsync(pinned, device, BYTES, hipMemcpyDeviceToHost, first))
}

int main(int argc, char **argv) {
    RUN_IF_NAMED(queued)
    RUN_IF_NAMED(overlapping)
    RUN_IF_NAMED(waits)
    RUN_IF_NAMED(blocked)
    return 2;
}
