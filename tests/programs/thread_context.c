// Work under otel_thread_ctx_v1. The SDK is built in, linked, or opened after HIP has started.
#include "requests.h"

REGISTER_KERNELS_AT_START

__attribute__((weak)) void publish(const uint8_t *trace_id, const uint8_t *span_id, uint8_t valid, uint8_t flags);
static __typeof__(publish) *sdk = publish;

static void set(uint64_t number, uint8_t valid) {
    rocm_otel_context context = request(number);
    sdk(context.trace_id, context.span_id, valid, context.flags);
}

static void *serve(void *thread) {
    work(NONE);  // This thread has not touched the variable, so it may have no storage yet.
    for (uint64_t number = 10 + (long)thread; number < 18; number += 4) {
        set(number, 1);
        work(number);
    }
    return NULL;
}

int main(int argc, char **argv) {
    work(NONE);
    if (argc > 1) sdk = DYNAMIC(dlopen(argv[1], RTLD_NOW | RTLD_LOCAL), publish);
    set(1, 1);
    work(1);
    on_threads(4, serve);
    push(2);
    work(2);
    pop();
    work(1);
    set(3, 0);
    work(NONE);
    set(3, 2);
    work(NONE);
    sdk((const uint8_t[16]){0}, (const uint8_t[8]){0}, 1, 1);
    work(NONE);
    sdk(NULL, NULL, 0, 0);
    work(NONE);
    finish();
}
