// What requests_library.c exports.
#pragma once
#include "rocm_otel.h"

enum { NONE };

extern "C" {
rocm_otel_context request_context(uint64_t number);
const char *request_traceparent(uint64_t number);
void request_work(uint64_t number);
void finish_requests();
}
