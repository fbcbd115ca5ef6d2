// Stands in for an SDK that publishes each thread's span in otel_thread_ctx_v1, as OTEP 4947 lays it out.
#include <stdint.h>
#include <string.h>

typedef struct {
    uint8_t trace_id[16], span_id[8], valid, flags;
    uint16_t attribute_bytes;
} record_t;

__thread record_t *otel_thread_ctx_v1;

// A null `trace_id` withdraws the record.
void publish(const uint8_t *trace_id, const uint8_t *span_id, uint8_t valid, uint8_t flags) {
    static __thread record_t record;
    otel_thread_ctx_v1 = trace_id ? &record : NULL;
    if (!trace_id) return;
    record = (record_t){.valid = valid, .flags = flags};
    memcpy(record.trace_id, trace_id, 16);
    memcpy(record.span_id, span_id, 8);
}
