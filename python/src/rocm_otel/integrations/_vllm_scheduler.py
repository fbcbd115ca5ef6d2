"""Adds what workers lack to the output of vLLM's scheduler: requests' origins, and which are in prefill."""

from __future__ import annotations

import functools
import json
from typing import TYPE_CHECKING, Any

from ._serving import Origin, say_headers_are_missing
from ._vllm_front_end import ORIGIN_HEADER

if TYPE_CHECKING:
    from collections.abc import Iterable

    from ._integration import Function, Integration

MODULE = "vllm.v1.core.sched.scheduler"
# The output's attribute. It holds only built-in types, so that a worker without this package can unpickle it.
ADDITIONS = "rocm_otel_additions"


class _State:
    def __init__(self) -> None:
        self.arrivals: dict[str, tuple[Any, ...]] = {}
        self.unfinished_prefills: set[str] = set()


def _state(scheduler: Any) -> _State:
    state: _State | None = getattr(scheduler, "_rocm_otel_state", None)
    if state is None:
        state = scheduler._rocm_otel_state = _State()
    return state


def _note_arrival(scheduler: Any, request: Any, *_: object, **__: object) -> None:
    if request.request_id in scheduler.requests:  # It is a further part of a streamed input.
        return
    headers = dict(request.trace_headers or ())
    if text := headers.pop(ORIGIN_HEADER, None):
        origin = Origin(*json.loads(text))
        request.trace_headers = headers or None  # They return to the front end with every token.
    elif getattr(request, "abort_immediately", False):  # It only frees another instance's KV cache.
        return
    else:
        arrival = int(request.arrival_time * 1e9)
        origin = Origin.of(headers.get("traceparent"), headers.get("tracestate"), arrival)
        if not headers:
            say_headers_are_missing("vLLM")
    _state(scheduler).arrivals[request.request_id] = tuple(origin)


def _add_to_output(output: Any, scheduler: Any, resumed: Iterable[str]) -> None:
    state = _state(scheduler)
    prefilling = {key for key in state.unfinished_prefills if key in output.num_scheduled_tokens}
    prefilling.update(resumed, (request.req_id for request in output.scheduled_new_reqs))
    requests = scheduler.requests
    state.unfinished_prefills = {
        key
        for key in state.unfinished_prefills | prefilling
        if key in requests and requests[key].is_prefill_chunk
    }
    setattr(output, ADDITIONS, (state.arrivals, prefilling))
    state.arrivals = {}


def _adding_to_output(integration: Integration, original: Function) -> Function:
    def schedule(scheduler: Any, /, *args: Any, **kwargs: Any) -> Any:
        output = original(scheduler, *args, **kwargs)
        if integration.is_on:
            try:
                state = _state(scheduler)
                # Before 0.36, a preempted request may return among the cached ones.
                resumed = getattr(output.scheduled_cached_reqs, "resumed_req_ids", ())
                if state.arrivals or state.unfinished_prefills or output.scheduled_new_reqs or resumed:
                    _add_to_output(output, scheduler, resumed)
            except Exception as error:
                integration.turn_off(error)
        return output

    return schedule


def hook(integration: Integration) -> None:
    integration.patch(MODULE, "Scheduler.add_request", integration.before(_note_arrival))
    integration.patch(MODULE, "Scheduler.schedule", functools.partial(_adding_to_output, integration))
