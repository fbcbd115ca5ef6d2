"""Gives each request an origin in vLLM's front end, and adds it to the headers that reach the engine."""

from __future__ import annotations

import json
import sys
import threading
import weakref
from typing import TYPE_CHECKING, Any, Callable

from ._serving_callers import origin_of_caller, origin_under, watch_http, with_headers

if TYPE_CHECKING:
    from ._integration import Function, Integration

ORIGIN_HEADER = "rocm-otel-origin"
MODULES = _ENGINE, _PROCESSOR = "vllm.v1.engine.async_llm", "vllm.v1.engine.output_processor"


class _Finishing(threading.local):
    span: Any = None
    """That of the request whose end vLLM is describing."""


class _RequestSpans:
    """With its tracing on, vLLM makes a request's span after the last token, and none for an aborted request.

    GPU work needs its parent's id from the start. So the span is begun here, and handed to vLLM to finish.
    """

    def __init__(self) -> None:
        self._open: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
        self._finishing = _Finishing()

    def begin(self, processor: Any, request: Any, arrival: int) -> Any:
        from opentelemetry import trace

        tracing = sys.modules["vllm.tracing.otel"]
        parent = tracing.extract_trace_context(request.trace_headers)
        if parent is None:
            parent = getattr(tracing, "_get_smart_context", lambda: None)()
        span = trace.get_tracer(tracing.__name__).start_span(
            "llm_request",
            parent,
            trace.SpanKind.SERVER,
            {"gen_ai.request.id": request.external_req_id or request.request_id},
            start_time=arrival,
        )
        self._open.setdefault(processor, {})[request.request_id] = span
        return span

    def hand_over(self, processor: Any, _output: object, state: Any, *_: object) -> Callable[[], None]:
        self._finishing.span = self._open.get(processor, {}).pop(state.request_id, None)
        return self._end_finishing

    def finish(
        self, span_name: str, *, attributes: Any = None, end_time: int | None = None, **_: object
    ) -> bool:
        """Takes the arguments with which vLLM would make the span, and returns whether it has been made."""
        span, self._finishing.span = self._finishing.span, None
        if span is None:
            return False
        span.update_name(span_name)
        span.set_attributes(attributes or {})
        span.end(end_time)
        return True

    def _end_finishing(self) -> None:
        span, self._finishing.span = self._finishing.span, None
        if span is not None:
            span.end()

    def end_aborted(self, _result: object, processor: Any, *_: object, **__: object) -> None:
        spans = self._open.get(processor)
        if spans and len(spans) > len(processor.request_states):
            for key in spans.keys() - processor.request_states.keys():
                span = spans.pop(key)
                span.set_attribute("gen_ai.response.finish_reasons", ["abort"])
                span.end()

    def end_all(self, *_: object, **__: object) -> None:
        for spans in list(self._open.values()):
            while spans:
                spans.popitem()[1].end()

    def end_failed(self, _result: object, processor: Any, error: Exception) -> None:
        for span in self._open.pop(processor, {}).values():
            span.set_attribute("error.type", type(error).__name__)
            span.end()


def hook(integration: Integration) -> None:
    spans = _RequestSpans()
    integration.when_turned_off(spans.end_all)

    def add_origin(processor: Any, request: Any, *_: object, **__: object) -> None:
        if request.request_id in processor.request_states:  # It is a further part of a streamed input.
            return
        arrival = int(request.arrival_time * 1e9)
        origin = processor.tracing_enabled and origin_under(spans.begin(processor, request, arrival), arrival)
        origin = origin or origin_of_caller(arrival, request.trace_headers)
        # The choices of one request share their headers, so these are replaced and not changed.
        request.trace_headers = {**(request.trace_headers or {}), ORIGIN_HEADER: json.dumps(origin)}

    def use_open_span(original: Function) -> Function:
        finish = integration.guard(spans.finish)
        return lambda *args, **kwargs: None if finish(*args, **kwargs) else original(*args, **kwargs)

    watch_http(integration)
    given_headers = with_headers(integration, lambda *_, trace_headers=None, **__: trace_headers)
    integration.patch(_ENGINE, "AsyncLLM.add_request", given_headers)
    for path, wrap in {
        "OutputProcessor.add_request": integration.before(add_origin),
        "OutputProcessor.do_tracing": integration.around(spans.hand_over),
        "instrument_manual": use_open_span,
        "OutputProcessor.abort_requests": integration.after(spans.end_aborted),
        "OutputProcessor.process_outputs": integration.after(spans.end_aborted),
        "OutputProcessor.propagate_error": integration.after(spans.end_failed),
    }.items():
        integration.patch(_PROCESSOR, path, wrap)
