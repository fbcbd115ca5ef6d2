"""Puts a range around each phase of an iteration, and reports the outermost ones to the loop."""

from __future__ import annotations

import functools
import threading
import types
from typing import TYPE_CHECKING, Any, NamedTuple

from .._ranges import begin_range, end_range
from ._torch_autograd import BackwardPass
from ._torch_compile import is_compilers_graph, never_compile
from ._torch_loader import Lengths
from ._torch_loop import Loop

if TYPE_CHECKING:
    from ._integration import Function, Integration

DATA, FORWARD, BACKWARD, OPTIMIZER = b"data loading", b"forward", b"backward", b"optimizer"

# The phases inside which a call is only a part of that phase, such as a layer or a recomputed activation.
_PART_OF = {
    DATA: {DATA, FORWARD, BACKWARD},
    FORWARD: {DATA, FORWARD, BACKWARD},
    BACKWARD: {DATA, BACKWARD},
    OPTIMIZER: {DATA},
}


class _Thread(threading.local):
    phase: bytes | None = None


class _Call(NamedTuple):
    is_outermost: bool
    range: object
    backward: BackwardPass | None


class Phases:
    """What the wrappers of one process share."""

    def __init__(self, integration: Integration, torch: Any) -> None:
        self.thread: _Thread | None = _Thread()
        self._integration = integration
        self._torch = torch
        self._loop = Loop(torch.is_grad_enabled)
        self._lengths = Lengths()
        self._training_thread = threading.get_ident()
        self._is_in_call = False
        self._guarded_enter = integration.guard(self._enter)
        self._guarded_after_call = integration.guard(self._loop.after_call)
        never_compile(torch, self._guarded_enter, Phases._leave, *BackwardPass.callbacks(), with_callees=True)
        integration.when_turned_off(self._stop)

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle copies a script's optimizer class with its wrapper, which then only calls through."""
        return types.SimpleNamespace, (), {"thread": None}

    def add_optimizer(self, optimizer: object) -> None:
        self._loop.add_optimizer(optimizer)

    def wrap(self, phase: bytes, original: Function) -> Function:
        is_dynamo_compiling, part_of = self._torch.compiler.is_dynamo_compiling, _PART_OF[phase]

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or (thread := self.thread) is None or (outer := thread.phase) in part_of:
                return original(*args, **kwargs)
            call, has_failed = None, True
            try:
                thread.phase = phase
                call = self._guarded_enter(phase, outer, args, kwargs)
                result = original(*args, **kwargs)
                has_failed = False
                return result
            finally:
                thread.phase = outer
                if call is not None:
                    self._leave(call, has_failed)

        never_compile(self._torch, wrapper)
        return wrapper

    def _enter(self, phase: bytes, outer: bytes | None, args: Any, kwargs: Any) -> _Call | None:
        torch, loop = self._torch, self._loop
        # The compiler runs modules and autograd on tensors that have no data.
        if torch._guards.TracingContext.try_get() or torch.utils.data.get_worker_info():
            return None
        if phase is FORWARD and is_compilers_graph(torch, args[0]):
            return None
        optimizer = self._optimizer_in(args, kwargs) if phase is OPTIMIZER else None
        is_training = phase is OPTIMIZER or (phase is BACKWARD and kwargs.get("accumulate_grad", True))
        if outer is None and is_training and not self._is_in_call:
            self._training_thread = threading.get_ident()
        is_outermost = outer is None and self._training_thread == threading.get_ident()
        if is_outermost:
            self._is_in_call = True
            if phase is DATA:
                loop.before_fetch(self._lengths.may_have_batch(args[0]))
            elif phase is FORWARD:
                loop.before_forward(args[0])
            elif phase is OPTIMIZER:
                loop.before_update(optimizer)
            elif is_training:
                loop.before_backward()
        elif not (self._is_in_call and (outer or is_training)):
            return None
        if phase is OPTIMIZER:
            loop.note_update(optimizer)
        if phase is outer or not loop.iterations.has_step:
            return _Call(is_outermost, None, None)
        backward = None
        if phase is BACKWARD:
            backward = BackwardPass(self._integration, torch, self.thread, phase, args[0])
        return _Call(is_outermost, begin_range(phase), backward)

    def _optimizer_in(self, args: Any, kwargs: Any) -> object:
        """``args`` are those of an optimizer's ``step``, or of a gradient scaler's."""
        if isinstance(args[0], self._torch.optim.Optimizer):
            return args[0]
        return args[1] if len(args) > 1 else kwargs.get("optimizer")

    def _leave(self, call: _Call, has_failed: bool) -> None:
        """It is not guarded as a whole, since a range has to end even if the integration is off by now."""
        if call.backward is not None:
            call.backward.finish(has_failed)
        end_range(call.range)
        if call.is_outermost:
            self._is_in_call = False
            self._guarded_after_call(has_failed)

    def _stop(self) -> None:
        self.thread = None
        self._loop.iterations.end_step()
