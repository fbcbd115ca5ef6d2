// Scope guards over rocm_otel.h, for C++11 and later. None throws, and without the bridge none does anything.
//
// SPDX-License-Identifier: MIT OR Apache-2.0
#ifndef ROCM_OTEL_HPP
#define ROCM_OTEL_HPP

#include <atomic>
#include <string>
#include <vector>

#include "rocm_otel.h"

namespace rocm_otel {

namespace detail {

// A guard can't be moved, which keeps it on its thread and in its order.
class Guard {
  public:
    Guard(const Guard &) = delete;
    Guard &operator=(const Guard &) = delete;

    // 0, or the errno value with which the bridge refused. The guard then does nothing.
    int error() const noexcept { return error_; }

  protected:
    explicit Guard(int error) noexcept : error_(error) {}
    ~Guard() = default;

  private:
    int error_;
};

}  // namespace detail

// While it lives, one of the application's spans is the parent of this thread's GPU work.
class Scope : public detail::Guard {
  public:
    Scope(const uint8_t trace_id[16], const uint8_t span_id[8], uint8_t flags = ROCM_OTEL_SAMPLED) noexcept
        : Guard(rocm_otel_push_context(trace_id, span_id, flags)) {}

    explicit Scope(const rocm_otel_context &context) noexcept : Guard(rocm_otel_push(&context)) {}

    // `links` go onto the span's GPU summary. This also sets the context's `size`.
    Scope(rocm_otel_context context, const std::vector<rocm_otel_link> &links) noexcept
        : Guard(push(context, links)) {}

    // From the W3C headers.
    explicit Scope(const char *traceparent, const char *tracestate = nullptr) noexcept
        : Guard(rocm_otel_push_traceparent(traceparent, tracestate)) {}

    explicit Scope(const std::string &traceparent, const std::string &tracestate = std::string()) noexcept
        : Scope(traceparent.c_str(), tracestate.empty() ? nullptr : tracestate.c_str()) {}

    ~Scope() {
        if (!error()) rocm_otel_pop_context();
    }

  private:
    static int push(rocm_otel_context &context, const std::vector<rocm_otel_link> &links) noexcept {
        context.size = sizeof context;
        context.links = links.data();
        context.link_count = links.size();
        return rocm_otel_push(&context);
    }
};

// A named span that lasts as long as the guard, and is the parent of this thread's HIP calls.
class Range : public detail::Guard {
  public:
    explicit Range(const char *name) noexcept : Guard(rocm_otel_push_range(name)) {}
    explicit Range(const std::string &name) noexcept : Range(name.c_str()) {}

    ~Range() {
        if (!error()) rocm_otel_pop_range();
    }
};

// A numbered step of the whole process. The host leaves it with the guard, or when the next step begins.
// Its span lasts until its GPU work has ended.
class Step : public detail::Guard {
  public:
    Step(const char *name, uint64_t number, const std::vector<rocm_otel_request> &requests = {}) noexcept
        : Guard(begin(name, number, requests)), sequence_(error() ? 0 : ++latest()) {}

    ~Step() {
        if (!error() && latest() == sequence_) rocm_otel_end_step();
    }

  private:
    static int begin(const char *name, uint64_t number, const std::vector<rocm_otel_request> &requests) noexcept {
        const rocm_otel_step step = {
            sizeof step, name, number, requests.data(), requests.size(), sizeof(rocm_otel_request), 0, 0};
        return rocm_otel_begin_step(&step);
    }

    // Keeps a guard that outlives its step from ending the next one.
    static std::atomic<uint64_t> &latest() noexcept {
        static std::atomic<uint64_t> sequence(0);
        return sequence;
    }

    uint64_t sequence_;
};

}  // namespace rocm_otel

#endif
