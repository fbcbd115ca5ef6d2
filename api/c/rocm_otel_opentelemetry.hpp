// Makes opentelemetry-cpp's current span the parent of GPU work, on every thread:
//
//     tracer_provider->AddProcessor(rocm_otel::span_processor());
//
// SPDX-License-Identifier: MIT OR Apache-2.0
#ifndef ROCM_OTEL_OPENTELEMETRY_HPP
#define ROCM_OTEL_OPENTELEMETRY_HPP

#include <opentelemetry/context/runtime_context.h>
#include <opentelemetry/sdk/trace/processor.h>
#include <opentelemetry/sdk/trace/recordable.h>
#include <opentelemetry/trace/span.h>
#include <opentelemetry/trace/span_metadata.h>

#include <chrono>
#include <memory>
#include <string>

#include "rocm_otel.hpp"

namespace rocm_otel {

namespace detail {

namespace otel = opentelemetry;

// Reads a field such as ";th:" from the `ot` member of a tracestate: `min_digits` to 14 hex digits, padded on the right.
inline bool read_field(const std::string &member, const char *prefix, size_t min_digits, uint64_t &out) {
    const std::string fields = ";" + member + ";";
    const size_t key = fields.find(prefix);
    if (key == std::string::npos) return false;
    const size_t first = key + strlen(prefix), end = fields.find_first_not_of("0123456789abcdef", first);
    const size_t digits = end - first;
    if (digits < min_digits || digits > 14 || fields[end] != ';') return false;
    out = std::stoull(fields.substr(first, digits), nullptr, 16) << (4 * (14 - digits));
    return true;
}

inline int describe(const otel::trace::SpanContext &span, rocm_otel_context &out) {
    if (!span.IsValid()) return ENOENT;
    memcpy(out.trace_id, span.trace_id().Id().data(), sizeof out.trace_id);
    memcpy(out.span_id, span.span_id().Id().data(), sizeof out.span_id);
    out.flags = span.trace_flags().flags();
    std::string member;
    if (!span.trace_state() || !span.trace_state()->Get("ot", member)) return 0;
    out.has_threshold = read_field(member, ";th:", 1, out.threshold);
    if (out.size >= sizeof out) out.has_randomness = read_field(member, ";rv:", 14, out.randomness);
    return 0;
}

// This does not use GetSpan, which allocates a span whenever there is none.
inline int provide(rocm_otel_context *out) noexcept {
    const auto value = otel::context::RuntimeContext::GetValue(otel::trace::kSpanKey);
    const auto *span = otel::nostd::get_if<otel::nostd::shared_ptr<otel::trace::Span>>(&value);
    return span && *span ? describe((*span)->GetContext(), *out) : ENOENT;
}

// Static destructors call HIP. This is made after the SDK's context storage, so it withdraws the provider
// before that is destroyed. It also withdraws it when the library that holds this code is closed.
struct Registration {
    Registration() noexcept {
        otel::context::RuntimeContext::GetCurrent();
        rocm_otel_add_context_provider(provide);
    }
    ~Registration() { rocm_otel_remove_context_provider(provide); }
};

// Keeps a span's ids, and nothing else.
class Identity final : public otel::sdk::trace::Recordable {
  public:
    void SetIdentity(const otel::trace::SpanContext &span, otel::trace::SpanId) noexcept override {
        trace_id = span.trace_id();
        span_id = span.span_id();
    }
    void SetAttribute(otel::nostd::string_view, const otel::common::AttributeValue &) noexcept override {}
    void AddEvent(otel::nostd::string_view, otel::common::SystemTimestamp,
                  const otel::common::KeyValueIterable &) noexcept override {}
    void AddLink(const otel::trace::SpanContext &, const otel::common::KeyValueIterable &) noexcept override {}
    void SetStatus(otel::trace::StatusCode, otel::nostd::string_view) noexcept override {}
    void SetName(otel::nostd::string_view) noexcept override {}
    void SetSpanKind(otel::trace::SpanKind) noexcept override {}
    void SetResource(const otel::sdk::resource::Resource &) noexcept override {}
    void SetStartTime(otel::common::SystemTimestamp) noexcept override {}
    void SetDuration(std::chrono::nanoseconds) noexcept override {}
    void SetInstrumentationScope(const otel::sdk::instrumentationscope::InstrumentationScope &) noexcept override {}

    otel::trace::TraceId trace_id;
    otel::trace::SpanId span_id;
};

class Processor final : public otel::sdk::trace::SpanProcessor {
  public:
    std::unique_ptr<otel::sdk::trace::Recordable> MakeRecordable() noexcept override {
        return std::unique_ptr<otel::sdk::trace::Recordable>(new Identity);
    }
    void OnStart(otel::sdk::trace::Recordable &, const otel::trace::SpanContext &) noexcept override {}
    void OnEnd(std::unique_ptr<otel::sdk::trace::Recordable> &&span) noexcept override {
        const auto &ended = static_cast<const Identity &>(*span);
        rocm_otel_end_context(ended.trace_id.Id().data(), ended.span_id.Id().data());
    }
    bool ForceFlush(std::chrono::microseconds) noexcept override { return true; }
    bool Shutdown(std::chrono::microseconds) noexcept override { return true; }
};

}  // namespace detail

// Has the bridge ask for the current span at each HIP call. `span_processor` calls this.
inline void follow_opentelemetry() noexcept { static const detail::Registration registration; }

// Follows the current span, and returns a processor that tells the bridge when spans end. It exports nothing.
inline std::unique_ptr<opentelemetry::sdk::trace::SpanProcessor> span_processor() {
    follow_opentelemetry();
    return std::unique_ptr<opentelemetry::sdk::trace::SpanProcessor>(new detail::Processor);
}

}  // namespace rocm_otel

#endif
