// requests.h as a library, for C++ programs, which can't include it.
#include "requests.h"

REGISTER_KERNELS_AT_START

rocm_otel_context request_context(uint64_t number) { return request(number); }
const char *request_traceparent(uint64_t number) { return traceparent(number); }
void request_work(uint64_t number) { work(number); }
void finish_requests(void) { finish(); }
