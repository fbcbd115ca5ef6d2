"""Copies OpenTelemetry's current span into the thread's record, which the bridge reads at each HIP call.

This runs three times for every span, so ``_native.c`` takes over where it could be compiled.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
import threading
from typing import Any, Callable

from opentelemetry import context as context_api
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.context.contextvars_context import ContextVarsRuntimeContext

from ._bridge import bridge, native
from ._patches import Patches
from ._tracestate import sampling

# What follows the ids: valid, flags, has_threshold, has_randomness, threshold, randomness.
_TAIL = struct.Struct("=BBBB4xQQ")
# The bridge may be of another release, whose record is shorter or longer.
_SIZE = min(24 + _TAIL.size, bridge.thread_record_size) if bridge else 24 + _TAIL.size
_NONE = bytes(_SIZE)
_NO_STATE = trace.DEFAULT_TRACE_STATE
(_SPAN_KEY,) = trace.set_span_in_context(trace.INVALID_SPAN, Context())

# No context has this key, so hooks that are still installed after `stop` publish no span.
_STOPPED = "rocm_otel.stopped"
_key = _STOPPED

# The runtime context's own `attach`, `detach` and `get_current`.
_enter: Callable[[Context], object]
_leave: Callable[[Any], None]
_get_current: Callable[[], Context] = context_api.get_current

# Classes of span that are known to keep a SpanContext of the usual six fields in `_context`.
_plain_classes: set[type] = set()


class _Thread(threading.local):
    def __init__(self) -> None:
        address = bridge and bridge.thread_record()
        memory = (ctypes.c_char * len(_NONE)).from_address(address) if address else bytearray(_NONE)
        self.record = memoryview(memory).cast("B")


_thread = _Thread()


@functools.lru_cache(maxsize=64)
def _tail(flags: int, ot: str) -> bytes:
    return _TAIL.pack(1, flags, *sampling(ot))[: _SIZE - 24]


def _record_of(span: Any) -> bytes:
    """Makes a span's record, and keeps it on the span, whose context never changes."""
    try:
        record: bytes | None = getattr(span, "_rocm_otel_record", None)
        if type(record) is bytes:
            return record
        context = span.get_span_context()
        if not context.is_valid:
            return _NONE
        state = context.trace_state
        tail = _tail(context.trace_flags, "" if state is _NO_STATE else state.get("ot", ""))
        made: bytes = (context.trace_id << 64 | context.span_id).to_bytes(24, "big") + tail
    except Exception:  # Anything can be put in a context, and `attach` must not fail for it.
        return _NONE
    try:  # noqa: SIM105 - `suppress` is three more calls.
        span._rocm_otel_record = made
    except AttributeError:
        pass
    return made


def _refresh() -> None:
    context = _get_current()
    span = context.get(_key) if isinstance(context, dict) else None  # Even None can be attached.
    _thread.record[:] = _NONE if span is None else _record_of(span)


def _attach(context: Context) -> object:
    token = _enter(context)
    _refresh()
    return token


def _detach(token: Any) -> None:
    _leave(token)
    _refresh()


def _report_end(span: Any) -> None:
    if bridge is not None:
        record = _record_of(span)
        bridge.end_context(record, record[16:24])


def _configure(key: str) -> None:
    global _key
    _key = key
    if native is not None and bridge is not None:
        functions = (
            ctypes.cast(each, ctypes.c_void_p).value for each in (bridge.thread_record, bridge.end_context)
        )
        native.configure(
            _enter, _leave, _get_current, key, _record_of, _plain_classes, _NO_STATE, *functions, _SIZE
        )


def refresh() -> None:
    """Publishes the span that is current now."""
    if native is None:
        _refresh()
    else:
        native.refresh()


def clear() -> None:
    """Publishes that there is no span."""
    _thread.record[:] = _NONE


def read_directly(make: Callable[[trace.SpanContext], Any]) -> None:
    """Lets ``_native.c`` skip the getters of a class of span, if a sample shows that it can."""
    with contextlib.suppress(Exception):
        flags, state = trace.TraceFlags(3), trace.TraceState([("a", "b")])
        sample = make(trace.SpanContext(1, 2, False, flags, state))
        if sample._context[:] == (1, 2, False, flags, state, True):
            _plain_classes.add(type(sample))


def start(patches: Patches) -> None:
    """Patches ``attach`` and ``detach`` on the runtime context, which every import of them calls."""
    global _enter, _leave, _get_current
    runtime: Any = context_api._RUNTIME_CONTEXT
    # These are saved only once, since later they may be another package's wrappers of ours.
    if _get_current is context_api.get_current:
        if type(runtime) is ContextVarsRuntimeContext and not {"attach", "detach"} & vars(runtime).keys():
            variable = runtime._current_context
            _enter, _leave, _get_current = variable.set, variable.reset, variable.get
        else:
            _enter, _leave, _get_current = runtime.attach, runtime.detach, runtime.get_current
    read_directly(trace.NonRecordingSpan)
    _configure(_SPAN_KEY)
    patches.set(runtime, "attach", _attach if native is None else native.attach)
    patches.set(runtime, "detach", _detach if native is None else native.detach)


def report_ends(patches: Patches, span_class: Any) -> None:
    """Tells the bridge when a span of the SDK ends. A span processor would cost three calls, not one."""
    original, report = span_class.end, _report_end if native is None else native.report_end

    @functools.wraps(original)
    def end(self: Any, end_time: int | None = None) -> None:
        report(self)
        original(self, end_time)

    patches.set(span_class, "end", end)


def stop(patches: Patches) -> None:
    """Undoes ``patches``, and publishes no more spans."""
    _configure(_STOPPED)
    patches.undo()
    clear()
    if threading.active_count() > 1:
        # Only its own thread may write a record, so one that is inside a span clears it on leaving.
        patches.set(context_api._RUNTIME_CONTEXT, "detach", _detach)
