"""The requests that steps serve, and their form for the bridge."""

from __future__ import annotations

import itertools
import logging
import re
from typing import TYPE_CHECKING, NamedTuple

from ._bridge import REQUEST, bridge
from ._tracestate import member, sampling

if TYPE_CHECKING:
    from opentelemetry.trace import Span, SpanContext

_TRACEPARENT = re.compile(r"(?!ff)([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")

_malformed = itertools.count(1)


class Request(NamedTuple):
    """A request's part in a step. With a string as its context, it can be pickled."""

    context: Span | SpanContext | str | None
    """The request's span, that span's context, or a W3C ``traceparent``. None if it is not traced."""
    phase: str | None = None
    """What the step does for it, such as ``prefill`` or ``decode``."""
    weight: float = 1.0
    """Its share of the step, in any unit that the step's other requests use too, such as tokens."""
    tracestate: str | None = None
    """The W3C header that goes with a ``traceparent``. A span or a span's context has its own."""
    arrival: int | None = None
    """When the server received it, from ``time.time_ns()``. Its wait for a first step then gets a span."""
    preemptions: int = 0
    """How often the server has put it back in the queue so far."""


class Identity(NamedTuple):
    ids: bytes
    """The trace id and the span id."""
    flags: int
    ot: str
    """That member of the trace state."""


def traceparent(span: Span | SpanContext | None = None) -> str | None:
    """The W3C ``traceparent`` of a span, by default the current one, or None if there is no valid span."""
    from opentelemetry import trace

    identity = identify(trace.get_current_span() if span is None else span)
    return identity and header(identity)


def header(identity: Identity) -> str:
    return f"00-{identity.ids[:16].hex()}-{identity.ids[16:].hex()}-{identity.flags:02x}"


def identify(context: Span | SpanContext | str | None, tracestate: str | None = None) -> Identity | None:
    if context is None:
        return None
    if isinstance(context, str):
        return _parse(context, tracestate)
    from opentelemetry.trace import Span

    if isinstance(context, Span):
        context = context.get_span_context()
    if not context.is_valid:
        return None
    ot = (context.trace_state and context.trace_state.get("ot")) or ""
    return Identity((context.trace_id << 64 | context.span_id).to_bytes(24, "big"), context.trace_flags, ot)


def _parse(text: str, tracestate: str | None) -> Identity | None:
    match = _TRACEPARENT.fullmatch(text.strip(" \t"))
    if match:
        version, trace_id, span_id, flags, more = match.groups()
        if int(trace_id, 16) and int(span_id, 16) and not (more and version == "00"):
            return Identity(bytes.fromhex(trace_id + span_id), int(flags, 16), member(tracestate or ""))
    # It may come from any client, so it neither fails a batch nor floods the log.
    count = next(_malformed)
    if count & (count - 1) == 0:
        logging.getLogger("rocm_otel").warning(
            "ignored the malformed traceparent %r (%d so far)", text[:80], count
        )
    return None


def pack(request: Request, is_root: bool = False) -> bytes | None:
    """A ``rocm_otel_request`` without its phase and weight, or None if the request has no valid context."""
    if not (identity := identify(request.context, request.tracestate)):
        return None
    _, has_randomness, _, randomness = sampling(identity.ot) if identity.ot else (False, False, 0, 0)
    arrival, preemptions = int(request.arrival or 0), request.preemptions
    if not (0 <= arrival < 1 << 64 and 0 <= preemptions < 1 << 32):
        raise ValueError(f"a request's arrival ({arrival}) or preemptions ({preemptions}) are out of range")
    ids, flags = identity.ids, identity.flags
    return REQUEST.pack(ids, flags, 0, 0, randomness, has_randomness, arrival, preemptions, is_root)


def end_request(context: Request | Span | SpanContext | str | None) -> None:
    """Says that no more steps of this process will serve a request, so that its summaries go out."""
    if bridge is not None and (packed := pack(context if isinstance(context, Request) else Request(context))):
        bridge.end_request(packed)
