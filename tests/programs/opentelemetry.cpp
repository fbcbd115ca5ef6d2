// The adapter on the real opentelemetry-cpp. Its spans get the ids of numbered requests.
#include <opentelemetry/sdk/trace/samplers/always_on.h>
#include <opentelemetry/sdk/trace/samplers/parent.h>
#include <opentelemetry/sdk/trace/tracer_provider.h>

#include <cstdio>
#include <thread>

#include "requests_library.hpp"
#include "rocm_otel_opentelemetry.hpp"

namespace trace = opentelemetry::trace;
namespace sdk = opentelemetry::sdk::trace;

static thread_local rocm_otel_context next;

struct NextIds : sdk::IdGenerator {
    NextIds() : IdGenerator(false) {}
    trace::SpanId GenerateSpanId() noexcept override { return trace::SpanId(next.span_id); }
    trace::TraceId GenerateTraceId() noexcept override { return trace::TraceId(next.trace_id); }
};

// Starts a request's span under a remote caller.
static auto start(trace::Tracer &tracer, uint64_t number, uint8_t flags = 1, const char *state = "") {
    next = request_context(number);
    const uint8_t caller[8] = {1};
    trace::StartSpanOptions options;
    options.parent = trace::SpanContext(trace::TraceId(next.trace_id), trace::SpanId(caller),
                                        trace::TraceFlags(flags), true, trace::TraceState::FromHeader(state));
    return tracer.StartSpan("request", options);
}

// Made before the SDK's context storage, and so destroyed after it.
static struct CallsHipLate {
    ~CallsHipLate() {
        request_work(NONE);
        finish_requests();
    }
} late;

int main() {
    request_work(NONE);
    sdk::TracerProvider provider(std::vector<std::unique_ptr<sdk::SpanProcessor>>(),
                                 opentelemetry::sdk::resource::Resource::Create({}),
                                 std::make_unique<sdk::ParentBasedSampler>(std::make_shared<sdk::AlwaysOnSampler>()),
                                 std::make_unique<NextIds>());
    provider.AddProcessor(rocm_otel::span_processor());
    const auto tracer = provider.GetTracer("test");

    std::vector<std::thread> threads;
    for (uint64_t number = 10; number < 14; number++) {
        threads.emplace_back([=] {
            trace::Scope scope(start(*tracer, number));
            request_work(number);
        });
    }
    {
        trace::Scope outer(start(*tracer, 1));
        request_work(1);
        {
            trace::Scope inner(start(*tracer, 2, 1, "ot=rv:ffffffffffffff;th:c,vendor=x"));
            request_work(2);
        }
        {
            trace::Scope unsampled(start(*tracer, 3, 0));
            request_work(3);
        }
        request_work(1);
    }
    for (auto &thread : threads) thread.join();
    request_work(NONE);

    finish_requests();
    rocm_otel_flush(60000);
    puts("flushed");
    fflush(stdout);
    getchar();
}
