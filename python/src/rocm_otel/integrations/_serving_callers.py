"""Finds the trace context of the caller whose request a server is handling.

Servers read trace headers only while their own tracing is on, and each endpoint does so by itself. All their
endpoints are in one FastAPI application, though, so the headers are taken from that.
"""

from __future__ import annotations

import contextvars
import functools
import sys
from typing import TYPE_CHECKING, Any, Callable

from .._requests import identify
from ._serving import Origin

if TYPE_CHECKING:
    from collections.abc import Mapping

    from ._integration import Function, Integration

_headers: contextvars.ContextVar[Mapping[str, str]] = contextvars.ContextVar("rocm_otel.trace_headers")


def use_headers(headers: Mapping[str, str] | None) -> Callable[[], None] | None:
    """Makes them the caller's, if there are any, and returns a function that undoes that."""
    return functools.partial(_reset, _headers.set(headers)) if headers else None


def _reset(token: contextvars.Token[Mapping[str, str]]) -> None:
    try:  # noqa: SIM105 - this runs for every request.
        _headers.reset(token)
    except ValueError:  # The garbage collector closes an abandoned coroutine in any context.
        pass


def with_headers(integration: Integration, find: Function) -> Callable[[Function], Function]:
    """For ``Integration.patch`` of a coroutine function: ``find`` gets the headers from its arguments."""
    enter = integration.guard(lambda *args, **kwargs: use_headers(find(*args, **kwargs)))

    def wrap(original: Function) -> Function:
        async def wrapper(*args: Any, **kwargs: Any) -> Any:
            leave = enter(*args, **kwargs)
            try:
                return await original(*args, **kwargs)
            finally:
                if leave is not None:
                    leave()

        return wrapper

    return wrap


def _in_scope(_application: object, scope: Mapping[str, Any], *_: object) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, value in scope.get("headers", ()):
        if name in (b"traceparent", b"tracestate"):
            key, text = name.decode(), value.decode("latin-1")
            found[key] = f"{found[key]},{text}" if key in found else text
    # Even without any, they replace those of an earlier request whose context this one has inherited.
    return found or {"traceparent": ""}


def watch_http(integration: Integration) -> None:
    def wrap(original: Function) -> Function:
        call = with_headers(integration, _in_scope)(original)

        # Uvicorn takes an application for a factory of one if it can be called without arguments.
        async def wrapper(self: object, scope: object, receive: object, send: object) -> None:
            await call(self, scope, receive, send)

        return wrapper

    integration.patch("fastapi.applications", "FastAPI.__call__", wrap)


def origin_under(span: Any, arrival: int) -> Origin | None:
    """Under a span of OpenTelemetry's, unless that is not valid."""
    identity = identify(span.get_span_context())
    return identity and Origin.under(identity, arrival)


def origin_of_caller(arrival: int, headers: Mapping[str, str] | None = None) -> Origin:
    """For a request that the server makes no span of: under the current span, the headers, or a new root."""
    trace = sys.modules.get("opentelemetry.trace")
    span = trace and trace.get_current_span()
    if span and span.is_recording() and (origin := origin_under(span, arrival)):
        return origin
    headers = headers or _headers.get({})
    return Origin.of(headers.get("traceparent"), headers.get("tracestate"), arrival)
