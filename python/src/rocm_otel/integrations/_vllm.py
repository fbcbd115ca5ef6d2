"""Hooks vLLM. A request's origin is made in the front end, and reaches the workers through the scheduler."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from . import _vllm_front_end, _vllm_scheduler, _vllm_worker
from ._serving_endpoint import share_endpoint

if TYPE_CHECKING:
    from ._integration import Integration


def hook(integration: Integration) -> None:
    integration.require(*_vllm_front_end.MODULES, _vllm_scheduler.MODULE, _vllm_worker.MODULE)
    _vllm_front_end.hook(integration)
    _vllm_scheduler.hook(integration)
    _vllm_worker.hook(integration)
    integration.patch(
        "vllm.engine.arg_utils", "EngineArgs.create_engine_config", integration.after(_configure_children)
    )
    for module, main in (
        ("vllm.v1.engine.core", "EngineCoreProc.run_engine_core"),
        ("vllm.v1.executor.multiproc_executor", "WorkerProc.worker_main"),
    ):
        integration.patch(module, main, integration.before(_leave_inherited_span), optional=True)


def _configure_children(config: Any, *_: object, **__: object) -> None:
    _vllm_worker.announce_replicas(config.parallel_config.data_parallel_size)
    if endpoint := config.observability_config.otlp_traces_endpoint:
        share_endpoint(endpoint)


def _leave_inherited_span(*_: object, **__: object) -> None:
    """A forked process begins inside one of its parent's start-up spans, and would never leave it.

    vLLM's own spans keep their parent, which it also passes on in the environment.
    """
    if context := sys.modules.get("opentelemetry.context"):
        trace = sys.modules.get("opentelemetry.trace")
        if trace and trace.get_current_span().get_span_context().is_valid:
            context.attach(trace.set_span_in_context(trace.INVALID_SPAN))
