"""``trace_optimizer``: steps from the hooks of one PyTorch optimizer. PyTorch itself is not imported."""

from __future__ import annotations

from typing import Any, Callable, Protocol

from .._bridge import bridge
from .._steps import begin_step, end_step
from ._torch_iterations import Iterations


class _Removable(Protocol):
    def remove(self) -> None: ...


class _Optimizer(Protocol):
    def register_step_post_hook(self, hook: Callable[..., None], /) -> _Removable: ...


class _Module(Protocol):
    def register_forward_pre_hook(self, hook: Callable[..., None], /) -> _Removable: ...


class OptimizerSteps:
    """The hooks of ``trace_optimizer``. As a context manager, it removes them at its end."""

    def __init__(self, name: str, number: int) -> None:
        self._name = name
        self._number = number
        self._open: object = None
        self._hooks: list[_Removable] = []

    def _begin(self) -> None:
        self._open = begin_step(self._name, self._number)
        self._number += 1

    def _end(self) -> None:
        end_step(self._open)
        self._open = None

    def remove(self) -> None:
        """Ends the open step, and makes no more."""
        while self._hooks:
            self._hooks.pop().remove()
        self._end()

    def __enter__(self) -> OptimizerSteps:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def trace_optimizer(
    optimizer: _Optimizer, *, model: _Module | None = None, name: str = "train", first: int = 0
) -> OptimizerSteps:
    """Makes a step of each training iteration, numbered from ``first``, with forward and backward inside.

    A step ends when ``optimizer.step()`` returns. The next begins at once, or, if ``model`` is given, at that
    module's next forward pass in training mode, which leaves evaluation and loading out. The process
    makes no automatic steps from then on.
    """
    steps = OptimizerSteps(name, first)
    if bridge is None:
        return steps
    Iterations.are_marked_by_program = True
    if model is None:
        steps._hooks.append(optimizer.register_step_post_hook(lambda *_: steps._begin()))
        steps._begin()
        return steps

    def before_forward(module: Any, _: object) -> None:
        if steps._open is None and module.training:
            steps._begin()

    steps._hooks.append(optimizer.register_step_post_hook(lambda *_: steps._end()))
    steps._hooks.append(model.register_forward_pre_hook(before_forward))
    return steps
