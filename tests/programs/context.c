// Correct and incorrect uses of contexts through the C API. The argument names a scenario.
#include "requests.h"

REGISTER_KERNELS_AT_START

static void *no_context(void *unused) {
    work(NONE);
    return NULL;
}

static void nested(void) {
    push(1);  // Before HIP has started.
    work(1);
    rocm_otel_context second = request(2);
    CHECK(rocm_otel_push(&second));
    work(2);
    CHECK(rocm_otel_push_traceparent(traceparent(3), NULL));
    work(3);
    on_threads(1, no_context);
    pop();
    work(2);
    pop();
    work(1);
    pop();
    work(NONE);
}

static void ranges(void) {
    CHECK(hipDeviceSynchronize());
    push(1);
    CHECK(rocm_otel_push_range("layer"));
    CHECK(rocm_otel_push_range("attention"));
    CHECK(rocm_otel_mark("cache miss"));
    work(1);
    CHECK(rocm_otel_pop_range());
    // The thread switches to another request while the range is open.
    push(2);
    work(2);
    pop();
    work(1);
    CHECK(rocm_otel_pop_range());
    CHECK(rocm_otel_mark("alone"));
    pop();
}

static __thread uint64_t provided;

static int provider(rocm_otel_context *out) {
    if (provided != NONE) *out = request(provided);
    return provided == NONE;
}

static void providers(void) {
    CHECK(rocm_otel_add_context_provider(provider));
    CHECK(rocm_otel_add_context_provider(provider));
    work(NONE);
    provided = 1;
    work(1);
    on_threads(1, no_context);
    push(2);
    work(2);
    pop();
    provided = 3;
    work(3);
    CHECK(rocm_otel_remove_context_provider(provider));
    work(NONE);
}

// Request 2 has not ended when the test looks.
static void one_ended(void) {
    for (int number = 1; number <= 2; number++) {
        push(number);
        work(number);
        pop();
    }
    end(1);
    CHECK(hipDeviceSynchronize());
    CHECK(rocm_otel_flush(60000));
    print_and_wait("flushed");
    push(2);
    work(2);
    pop();
}

static void unsampled(void) {
    rocm_otel_context context = request(1);
    CHECK(rocm_otel_push_context(context.trace_id, context.span_id, 0));
    CHECK(rocm_otel_push_range("unseen"));
    for (int i = 0; i < 10; i++) CHECK(launch(SOFTMAX, blocks_of(1), NULL));
    CHECK(hipDeviceSynchronize());
    CHECK(rocm_otel_pop_range());
    pop();
    end(1);
    push(2);
    work(2);
    pop();
}

static void thresholds(void) {
    CHECK(rocm_otel_push_traceparent(traceparent(1), "vendor=x,ot=th:c;rv:0123456789abcd"));
    work(1);
    pop();
    rocm_otel_context context = request(2);
    context.has_threshold = 1;
    context.threshold = 0x08ull << 48;
    // What lies beyond its size is not read.
    context.size = offsetof(rocm_otel_context, randomness);
    context.has_randomness = 1;
    CHECK(rocm_otel_push(&context));
    work(2);
    pop();
    push(3);
    work(3);
    pop();
}

static void link_to(uint64_t number, size_t count) {
    rocm_otel_link links[count];
    for (size_t i = 0; i < count; i++) {
        rocm_otel_context other = request(100 + i);
        memcpy(links[i].trace_id, other.trace_id, 16);
        memcpy(links[i].span_id, other.span_id, 8);
    }
    rocm_otel_context context = request(number);
    context.links = links;
    context.link_count = count;
    CHECK(rocm_otel_push(&context));
    explicit_bzero(links, sizeof links);
    work(number);
    pop();
    end(number);
}

static void links(void) {
    link_to(1, 2);
    link_to(2, 500);
    push(3);
    work(3);
    pop();
}

static void refused(void) {
    static const uint8_t zeros[16];
    rocm_otel_context good = request(9), small = good, no_trace = good, no_span = good, no_links = good;
    small.size = 8;
    memset(no_trace.trace_id, 0, 16);
    memset(no_span.span_id, 0, 8);
    no_links.link_count = 3;
    EXPECT(rocm_otel_push_context(NULL, good.span_id, 1), EINVAL);
    EXPECT(rocm_otel_push_context(good.trace_id, NULL, 1), EINVAL);
    EXPECT(rocm_otel_push_context(zeros, good.span_id, 1), EINVAL);
    EXPECT(rocm_otel_push_context(good.trace_id, zeros, 1), EINVAL);
    EXPECT(rocm_otel_push(NULL), EINVAL);
    EXPECT(rocm_otel_push(&small), EINVAL);
    EXPECT(rocm_otel_push(&no_trace), EINVAL);
    EXPECT(rocm_otel_push(&no_span), EINVAL);
    EXPECT(rocm_otel_push(&no_links), EINVAL);
    EXPECT(rocm_otel_end_context(NULL, good.span_id), EINVAL);
    EXPECT(rocm_otel_end_context(good.trace_id, NULL), EINVAL);
    EXPECT(rocm_otel_end_context(zeros, zeros), EINVAL);
    const char *malformed[] = {
        NULL,
        "",
        "00",
        "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7",
        "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01-more",
        "00-4BF92F3577B34DA6A3CE929D0E0E4736-00f067aa0ba902b7-01",
        "00-4bf92f3577b34da6a3ce929d0e0e473\xff-00f067aa0ba902b7-01",
        "00-00000000000000000000000000000000-00f067aa0ba902b7-01",
        "00-4bf92f3577b34da6a3ce929d0e0e4736-0000000000000000-01",
        "ff-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01",
    };
    for (size_t i = 0; i < sizeof malformed / sizeof *malformed; i++)
        EXPECT(rocm_otel_push_traceparent(malformed[i], NULL), EINVAL);
    EXPECT(rocm_otel_add_context_provider(NULL), EINVAL);
    EXPECT(rocm_otel_push_range(NULL), EINVAL);
    EXPECT(rocm_otel_pop_range(), ENOENT);
    EXPECT(rocm_otel_mark(NULL), EINVAL);
    EXPECT(rocm_otel_begin_step(NULL), EINVAL);
    EXPECT(rocm_otel_begin_step(&(rocm_otel_step){.size = 8}), EINVAL);
    rocm_otel_step no_requests = {sizeof no_requests, .request_count = 2, .request_size = sizeof(rocm_otel_request)};
    EXPECT(rocm_otel_begin_step(&no_requests), EINVAL);
    EXPECT(rocm_otel_end_step(), ENOENT);
}

static void bad_input(void) {
    refused();  // Before HIP has started.
    EXPECT(rocm_otel_pop_context(), ENOENT);
    work(NONE);
    push(1);
    refused();
    work(1);
    pop();
    EXPECT(rocm_otel_pop_context(), ENOENT);
    work(NONE);
    CHECK(rocm_otel_push_traceparent(traceparent(2), "=\xff,,ot=th:zz"));
    work(2);
    pop();
}

static void too_deep(void) {
    work(NONE);
    for (int depth = 1; depth <= 100; depth++) push(depth);
    for (int depth = 100; depth >= 1; depth--) {
        work(depth < 32 ? depth : 32);
        pop();
    }
    EXPECT(rocm_otel_pop_context(), ENOENT);
    push(200);
    for (int depth = 0; depth < 200; depth++) CHECK(rocm_otel_push_range("deep"));
    work(200);
    for (int depth = 0; depth < 200; depth++) CHECK(rocm_otel_pop_range());
    EXPECT(rocm_otel_pop_range(), ENOENT);
    work(200);
    pop();
    work(NONE);
}

static void *leave_open(void *unused) {
    push(1);
    CHECK(rocm_otel_push_range("left open"));
    work(1);
    return NULL;
}

static void thread_ends_inside(void) {
    on_threads(1, leave_open);
    on_threads(1, no_context);
}

enum { REQUESTS = 40, THREADS = 4 };

static void *second_halves(void *thread) {
    for (uint64_t number = 1 + (long)thread; number <= REQUESTS; number += THREADS) {
        push(number);
        for (int i = 0; i < 5; i++) work(number);
        CHECK(hipDeviceSynchronize());
        pop();
        end(number);
    }
    return NULL;
}

// Every request begins on one thread and ends on another, after all have begun.
static void many_in_halves(void) {
    for (uint64_t number = 1; number <= REQUESTS; number++) {
        push(number);
        for (int i = 0; i < 5; i++) work(number);
        pop();
    }
    on_threads(THREADS, second_halves);
}

static void huge(void) {
    push(1);
    for (int i = 0; i < 6000; i++) work(1);
    CHECK(hipDeviceSynchronize());
    pop();
    end(1);
}

int main(int argc, char **argv) {
    RUN_IF_NAMED(nested)
    RUN_IF_NAMED(ranges)
    RUN_IF_NAMED(providers)
    RUN_IF_NAMED(one_ended)
    RUN_IF_NAMED(unsampled)
    RUN_IF_NAMED(thresholds)
    RUN_IF_NAMED(links)
    RUN_IF_NAMED(bad_input)
    RUN_IF_NAMED(too_deep)
    RUN_IF_NAMED(thread_ends_inside)
    RUN_IF_NAMED(many_in_halves)
    RUN_IF_NAMED(huge)
    return 2;
}
