"""Gives each request an origin in SGLang's tokenizer manager."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, Callable

from ._serving_callers import origin_of_caller, origin_under, use_headers, watch_http

if TYPE_CHECKING:
    from types import ModuleType

    from ._integration import Integration

MODULES = _MANAGER, _STATISTICS = (
    "sglang.srt.managers.tokenizer_manager",
    "sglang.srt.observability.req_time_stats",
)
# The attribute of a request's time statistics. It is a plain tuple, which any process can unpickle.
ORIGIN = "rocm_otel_origin"


def _declare_origin(module: ModuleType) -> None:
    """Each process copies the statistics into a class of its own, but only the attributes which that has."""
    setattr(module.ReqTimeStatsBase, ORIGIN, None)


def _use_given_headers(_manager: object, obj: Any, *_: object, **__: object) -> Callable[[], None] | None:
    return use_headers(getattr(obj, "external_trace_header", None))


def _add_origin(_result: object, statistics: Any, *_: object, **__: object) -> None:
    arrival = time.time_ns() - int((time.perf_counter() - statistics.created_time) * 1e9)
    span = statistics.trace_ctx.root_span if statistics.trace_ctx.tracing_enable else None
    setattr(statistics, ORIGIN, tuple((span and origin_under(span, arrival)) or origin_of_caller(arrival)))


def _add_to_state(state: dict[str, object], statistics: Any) -> None:
    if origin := getattr(statistics, ORIGIN):
        state[ORIGIN] = origin


def hook(integration: Integration) -> None:
    watch_http(integration)
    integration.patch(_MANAGER, "TokenizerManager._init_req_state", integration.around(_use_given_headers))
    integration.when_imported(_STATISTICS, _declare_origin)
    integration.patch(_STATISTICS, "APIServerReqTimeStats.set_created_time", integration.after(_add_origin))
    integration.patch(_STATISTICS, "ReqTimeStatsBase.__getstate__", integration.after(_add_to_state))
