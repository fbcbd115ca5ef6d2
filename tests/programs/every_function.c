/* Calls every function of rocm_otel.h, as strict C or C++, and prints what each returns. */
#include <stdio.h>

#include "rocm_otel.h"

static int provider(rocm_otel_context *out) { return out->flags + 1; }

#define SHOW(function, arguments) printf(#function " %d\n", rocm_otel_##function arguments)

int main(void) {
    static const uint8_t trace_id[16] = {1}, span_id[8] = {2};
    static rocm_otel_context context;
    static rocm_otel_request request;
    static rocm_otel_step step;
    SHOW(is_present, ());
    SHOW(push_context, (trace_id, span_id, ROCM_OTEL_SAMPLED));
    SHOW(push, (&context));
    SHOW(push_traceparent, ("", ""));
    SHOW(pop_context, ());
    SHOW(end_context, (trace_id, span_id));
    SHOW(add_context_provider, (provider));
    SHOW(remove_context_provider, (provider));
    SHOW(begin_step, (&step));
    SHOW(end_step, ());
    SHOW(end_request, (&request, sizeof request));
    SHOW(set_rank, (0, 0, 1));
    SHOW(push_range, ("range"));
    SHOW(mark, ("mark"));
    SHOW(pop_range, ());
    SHOW(set_detail, ("all"));
    SHOW(flush, (1000));
    return dlerror() ? 1 : 0;
}
