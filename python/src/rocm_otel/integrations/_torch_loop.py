"""Tells training from evaluation, by what a program's outermost calls into PyTorch are."""

from __future__ import annotations

import weakref
from typing import Any, Callable

from ._torch_iterations import Iterations


class Loop:
    """Only the thread that trains calls this, except for ``note_update``."""

    def __init__(self, is_grad_enabled: Callable[[], bool]) -> None:
        self.iterations = Iterations()
        self._is_grad_enabled = is_grad_enabled
        self._has_trained = False
        # The first module in training mode before the last backward pass, and the first since.
        self._model: weakref.ref[Any] | None = None
        self._next_model: weakref.ref[Any] | None = None
        # A forward pass inside a compiled function is not seen, and may be the first part of an iteration.
        self._has_seen_start = False
        self._has_missed_start = False
        self._updates: set[int] = set()
        # Nor is an update that is compiled whole. Until one is seen, a parameter's version stands in.
        self._unseen_optimizer: weakref.ref[Any] | None = None
        self._version: int | None = None

    def add_optimizer(self, optimizer: object) -> None:
        self.iterations.add_optimizer(id(optimizer))
        self._unseen_optimizer, self._version = weakref.ref(optimizer), None

    def before_fetch(self, has_batch: bool) -> None:
        self._find_unseen_update()
        if not (has_batch and self._is_grad_enabled()) or self._is_model_evaluating():
            self.iterations.end_step()
            return
        self._has_seen_start = True
        # Until then, the batch may be for anything, or for a step that the program is about to begin.
        if self._has_trained:
            self.iterations.advance()
            self.iterations.begin_step()

    def before_forward(self, module: Any) -> None:
        self._find_unseen_update()
        if not self._is_grad_enabled():
            return
        # A loss or a transform has neither, and nobody puts it in evaluation mode.
        is_model = bool(module._parameters or module._modules)
        self._has_seen_start |= is_model
        if is_model and module.training:
            self._next_model = self._next_model or weakref.ref(module)
            self.iterations.begin_step()
        elif self._has_trained and not self._is_model_evaluating():
            self.iterations.begin_step()

    def before_backward(self) -> None:
        self._find_unseen_update()
        self.iterations.yield_to_program()
        # A model that is trained in evaluation mode says nothing by its mode.
        if self._next_model or self._is_model_evaluating():
            self._model, self._next_model = self._next_model, None
        self._has_trained = True
        self._has_missed_start = not self._has_seen_start
        self.iterations.begin_step()

    def before_update(self, optimizer: object) -> None:
        self.iterations.yield_to_program()
        self.iterations.before_updates({id(optimizer)})
        self.iterations.begin_step()

    def note_update(self, optimizer: object) -> None:
        """An update may be inside any other call, and counts when the outermost returns."""
        self._updates.add(id(optimizer))
        self._unseen_optimizer = None

    def after_call(self, has_failed: bool) -> None:
        updates, self._updates = self._updates, set()
        if has_failed:
            self.iterations.end_step()
        elif updates:
            self.iterations.yield_to_program()
            self._has_trained = True
            if self.iterations.after_updates(updates):
                if self._has_missed_start:
                    self.iterations.begin_step()
                self._has_seen_start = self._has_missed_start = False

    def _is_model_evaluating(self) -> bool:
        model = self._model() if self._model else None
        return model is not None and not model.training

    def _find_unseen_update(self) -> None:
        optimizer = self._unseen_optimizer() if self._unseen_optimizer else None
        if optimizer is None:
            return
        parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
        version = next((parameter._version for parameter in parameters if parameter.requires_grad), None)
        if self._version not in (None, version) and self._has_trained and self.iterations.has_step:
            self.iterations.after_updates({id(optimizer)})
            self.iterations.advance()
        self._version = version
