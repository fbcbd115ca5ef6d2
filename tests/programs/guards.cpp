// The guards of rocm_otel.hpp. A kernel that is meant for step N has the grid of request 1000 + N.
#include <cassert>
#include <memory>
#include <stdexcept>

#include "requests_library.hpp"
#include "rocm_otel.hpp"

template <typename Ids> static Ids ids_of(uint64_t number) {
    const rocm_otel_context context = request_context(number);
    Ids ids = {};
    memcpy(ids.trace_id, context.trace_id, 16);
    memcpy(ids.span_id, context.span_id, 8);
    return ids;
}

static void scopes() {
    const rocm_otel_context first = request_context(1);
    rocm_otel::Scope outer(first.trace_id, first.span_id);
    try {
        rocm_otel::Scope inner(std::string(request_traceparent(2)), "ot=th:8");
        rocm_otel::Range range(std::string("thrown out of"));
        request_work(2);
        throw std::runtime_error("failed");
    } catch (const std::runtime_error &) {
        request_work(1);
    }
    {
        rocm_otel::Scope malformed("00-nonsense");
        assert(malformed.error() == EINVAL);
        request_work(1);
    }
    {
        rocm_otel::Scope linked(request_context(3), {ids_of<rocm_otel_link>(1), ids_of<rocm_otel_link>(2)});
        request_work(3);
    }
    request_work(1);
}

static void steps() {
    auto served = ids_of<rocm_otel_request>(1);
    served.flags = ROCM_OTEL_SAMPLED;
    served.phase = "decode";
    std::unique_ptr<rocm_otel::Step> step;
    for (uint64_t number = 0; number < 2; number++) {
        step.reset(new rocm_otel::Step("batch", number, {served}));  // The old guard outlives its step.
        request_work(1000 + number);
    }
}

int main(int, char **argv) {
    std::string(argv[1]) == "steps" ? steps() : scopes();
    request_work(NONE);
    finish_requests();
}
