"""Carries a backward pass's range and current span over to the thread on which autograd runs it.

Autograd has a thread for each GPU, while the caller only waits. A hook on the graph's root is the first thing
to run there, and a callback of the engine is the last.
"""

from __future__ import annotations

import contextlib
import ctypes
import threading
from typing import TYPE_CHECKING, Any

from .._bridge import bridge
from .._ranges import begin_range, end_range

if TYPE_CHECKING:
    from collections.abc import Iterable

    from ._integration import Function, Integration


class _Thread(threading.local):
    range: object = None


_thread = _Thread()


def _current_span() -> bytes:
    return ctypes.string_at(bridge.thread_record(), bridge.thread_record_size) if bridge else b""


def _set_current_span(record: bytes) -> None:
    if bridge is not None:
        ctypes.memmove(bridge.thread_record(), record, len(record))


class BackwardPass:
    """Make it on the calling thread, before the pass. ``phases`` holds each thread's ``phase``."""

    def __init__(
        self, integration: Integration, torch: Any, phases: Any, name: bytes, roots: Iterable[Any]
    ) -> None:
        self._torch = torch
        self._engine = torch.autograd.Variable._execution_engine
        self._phases = phases
        self._name = name
        self._integration = integration
        self._span = _current_span()
        self._caller = threading.get_ident()
        # The device of each thread on which the range is open.
        self._devices: dict[int, Any] = {}
        self._hooks = []
        # Compiled autograd turns the threads off, and would make the hook a part of its graph.
        if torch._C._is_multithreading_enabled():
            for root in roots:
                if node := (root.grad_fn if isinstance(root, torch.Tensor) else root.node):
                    self._hooks.append(node.register_prehook(self._before_root))

    @classmethod
    def callbacks(cls) -> tuple[Function, ...]:
        """What autograd may call on the calling thread, and so inside a compiled function."""
        return cls._before_root, cls._close

    def finish(self, has_failed: bool) -> None:
        """After a failure the thread may be stuck, so its range is left for the next pass to end."""
        for hook in self._hooks:
            hook.remove()
        # A pass that ends on the CPU, as with offloaded parameters, runs its callbacks on the calling thread.
        for device in () if has_failed else filter(None, list(self._devices.values())):
            with contextlib.suppress(Exception):
                self._close_on(device)

    def _before_root(self, gradients: Iterable[Any]) -> None:
        if threading.get_ident() != self._caller and threading.get_ident() not in self._devices:
            self._integration.guard(self._open)(gradients)

    def _open(self, gradients: Iterable[Any]) -> None:
        end_range(_thread.range)
        self._engine.queue_callback(self._integration.guard(self._close_last))
        self._devices[threading.get_ident()] = next((it.device for it in gradients if it is not None), None)
        _set_current_span(self._span)
        self._phases.phase, _thread.range = self._name, begin_range(self._name)

    def _close_last(self) -> None:
        """Callbacks run in order, so this one goes behind those that DDP and FSDP have added meanwhile."""
        self._engine.queue_callback(self._close)

    def _close(self, *_: object) -> None:
        if threading.get_ident() in self._devices:
            del self._devices[threading.get_ident()]
            end_range(_thread.range)
            self._phases.phase = _thread.range = None
            _set_current_span(bytes(len(self._span)))

    def _close_on(self, device: Any) -> None:
        """Reaches the device's thread by a pass over an empty tensor, which launches nothing."""
        leaf = self._torch.empty(0, device=device, requires_grad=True)
        leaf.register_hook(self._close)
        self._engine.run_backward(
            (leaf,), (leaf,), False, False, (leaf,), allow_unreachable=True, accumulate_grad=False
        )
