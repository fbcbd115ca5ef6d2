"""Steps: numbered units of a process's work, such as a training iteration or a batch of many requests."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import logging
import math
import re
from typing import TYPE_CHECKING, NamedTuple

from ._bridge import CRequest, CStep, bridge, c_text
from ._tracestate import member, sampling

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from opentelemetry.trace import Span, SpanContext

_TRACEPARENT = re.compile(r"(?!ff)([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")

# The trace and span ids together, the flags, and the `ot` member of the trace state.
_Identity = tuple[bytes, int, str]

_numbers = itertools.count()
_malformed = itertools.count(1)
_open_step: object = None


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


def traceparent(span: Span | SpanContext | None = None) -> str | None:
    """The W3C ``traceparent`` of a span, by default the current one, or None if there is no valid span."""
    from opentelemetry import trace

    identity = _identify(trace.get_current_span() if span is None else span)
    if identity is None:
        return None
    ids, flags, _ = identity
    return f"00-{ids[:16].hex()}-{ids[16:].hex()}-{flags:02x}"


def _identify(context: Span | SpanContext | str | None, tracestate: str | None = None) -> _Identity | None:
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
    return (context.trace_id << 64 | context.span_id).to_bytes(24, "big"), context.trace_flags, ot


def _parse(header: str, tracestate: str | None) -> _Identity | None:
    match = _TRACEPARENT.fullmatch(header.strip(" \t"))
    if match:
        version, trace_id, span_id, flags, more = match.groups()
        if int(trace_id, 16) and int(span_id, 16) and not (more and version == "00"):
            return bytes.fromhex(trace_id + span_id), int(flags, 16), member(tracestate or "")
    # It may come from any client, so it neither fails a batch nor floods the log.
    count = next(_malformed)
    if count & (count - 1) == 0:
        logging.getLogger("rocm_otel").warning(
            "ignored the malformed traceparent %r (%d so far)", header[:80], count
        )
    return None


def begin_step(name: str, number: int | None, requests: Iterable[Request] = ()) -> object:
    """Ends the open step and begins another. Returns a token for ``end_step``."""
    global _open_step
    if number is None:
        number = next(_numbers)
    if not 0 <= number < 1 << 64:
        raise ValueError(f"a step's number must be from 0 to 2**64 - 1, not {number}")
    if bridge is None:
        return None
    served = []
    for context, phase, weight, header in itertools.starmap(Request, requests):
        if identity := _identify(context, header):
            served.append((*identity, phase, weight))
    array = (CRequest * len(served))()
    for request, (ids, flags, ot, phase, weight) in zip(array, served):
        ctypes.memmove(request.ids, ids, len(ids))
        request.flags = flags
        if ot:
            _, request.has_randomness, _, request.randomness = sampling(ot)
        request.phase = None if phase is None else c_text(phase)
        request.weight = weight if 0 < weight < math.inf else 1
    description = CStep(
        ctypes.sizeof(CStep), c_text(name), number, array, len(array), ctypes.sizeof(CRequest)
    )
    _open_step = token = object()
    bridge.begin_step(ctypes.byref(description))
    return token


def end_step(token: object) -> None:
    """Ends a step, unless a later one has already."""
    global _open_step
    if bridge is not None and token is not None and token is _open_step:
        _open_step = None
        bridge.end_step()


@contextlib.contextmanager
def step(name: str = "step", number: int | None = None, requests: Iterable[Request] = ()) -> Iterator[None]:
    """Makes a trace of the GPU work of every thread that has no span of its own, linked to ``requests``.

    A process has one step at a time. Steps are sampled by ``number``, so give all ranks the same; by default
    it counts the process's steps from 0.
    """
    token = begin_step(name, number, requests)
    try:
        yield
    finally:
        end_step(token)


def end_request(context: Span | SpanContext | str | None) -> None:
    """Says that no more steps of this process will serve a request, so that its summaries go out."""
    if bridge is not None and (identity := _identify(context)):
        bridge.end_context(identity[0], identity[0][16:])
