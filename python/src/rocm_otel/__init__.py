"""Puts AMD GPU work under the current OpenTelemetry span, and names steps and ranges.

The tracing itself is done by the bridge, ``librocm_otel.so``, which ``rocm-otel run`` loads into the process.
Without it, everything here does nothing.
"""

from ._bridge import available, flush, set_detail, set_rank
from ._instrument import Instrumentor, instrument, run_in_context, uninstrument
from ._ranges import mark, range
from ._requests import Request, end_request, traceparent
from ._steps import step
from .integrations._torch_optimizer_steps import OptimizerSteps, trace_optimizer

__all__ = [
    "Instrumentor",
    "OptimizerSteps",
    "Request",
    "available",
    "end_request",
    "flush",
    "instrument",
    "mark",
    "range",
    "run_in_context",
    "set_detail",
    "set_rank",
    "step",
    "trace_optimizer",
    "traceparent",
    "uninstrument",
]
