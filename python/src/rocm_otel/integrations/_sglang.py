"""Hooks SGLang. A request's origin is made in the front end, and reaches each rank with its statistics."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _sglang_front_end, _sglang_scheduler
from ._serving_endpoint import share_endpoint

if TYPE_CHECKING:
    from ._integration import Integration


def hook(integration: Integration) -> None:
    integration.require(*_sglang_front_end.MODULES, *_sglang_scheduler.MODULES)
    _sglang_front_end.hook(integration)
    _sglang_scheduler.hook(integration)
    # The ports are chosen just before the schedulers are started.
    integration.patch("sglang.srt.server_args", "PortArgs.init_new", integration.before(_configure_children))


def _configure_children(server_args: Any, *_: object, **__: object) -> None:
    if server_args.enable_trace:
        share_endpoint(server_args.otlp_traces_endpoint)
