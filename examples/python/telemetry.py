"""The stock OpenTelemetry set-up that the examples share, and the one line that adds the GPU."""

from __future__ import annotations

from aiohttp import web
from aiohttp.typedefs import Handler
from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import rocm_otel

tracer = trace.get_tracer("example")


def set_up() -> None:
    """Exports as the `OTEL_*` variables say."""
    if isinstance(trace.get_tracer_provider(), TracerProvider):
        return  # opentelemetry-instrument has done all of this.
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    rocm_otel.instrument()


@web.middleware
async def server_span(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Handles each request in a span that continues the caller's trace."""
    caller = propagate.extract(request.headers)
    with tracer.start_as_current_span(f"{request.method} {request.path}", caller, trace.SpanKind.SERVER):
        return await handler(request)
