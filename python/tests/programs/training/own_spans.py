# mypy: allow-untyped-defs, allow-untyped-calls, allow-subclassing-any
"""Trains under spans of its own, and then in steps of its own."""

import parts
from opentelemetry import trace

import rocm_otel


def span(number):
    """Its trace and span ids are both `number`."""
    return trace.use_span(
        trace.NonRecordingSpan(trace.SpanContext(number, number, False, trace.TraceFlags(1)))
    )


with parts.printed_warnings():
    rocm_otel.instrument()
    model = parts.Model()
    optimizer = parts.sgd(model.parameters())
    with span(1):
        parts.train(model, optimizer, parts.loader(2))
        for x in parts.loader(1):
            with span(2):
                parts.train(model, optimizer, [x])
    with span(3):
        parts.train(model, optimizer, [parts.batch()])

    with rocm_otel.step("evaluation", 50), parts.evaluation():
        model(parts.batch())
    with rocm_otel.range("own range"):
        parts.launch(parts.Work.OTHER)
    parts.train(model, optimizer, [parts.batch()])

    for number in (60, 61):
        with rocm_otel.step("own", number):
            parts.train(model, optimizer, [parts.batch()])
    parts.train(model, optimizer, parts.loader(1))
