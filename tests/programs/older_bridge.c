/* Stands in for a bridge that has only some of the functions. */
#include <stdint.h>

int rocm_otel_pop_context(void) { return 77; }
int rocm_otel_flush(uint32_t timeout_ms) { return (int)timeout_ms; }
