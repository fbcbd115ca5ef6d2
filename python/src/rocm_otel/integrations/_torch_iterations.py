"""Counts a training loop's iterations from its optimizers' updates, and gives each a step.

An iteration is known to be over only when the next has begun: a batch is fetched after an update, or an
optimizer updates again. The numbers follow from that alone, so they are the same on all ranks. A step has to
end sooner, and does so once the optimizers of the last two iterations have all updated.
"""

from __future__ import annotations

import _thread
import os
import time
from typing import NamedTuple

from .._steps import begin_step, end_step, open_step

_NAME = "train"
# Seconds after which a step is taken to be no iteration at all, but whatever the program does after training.
_TIME_LIMIT = 600.0
_MAX_AWAITED = 64


class _Step(NamedTuple):
    token: object
    number: int
    deadline: float


class Iterations:
    """Optimizers are known by their ``id``, so that none is kept alive."""

    are_marked_by_program = False
    """Whether the program makes steps of its iterations itself. It then gets no others."""

    def __init__(self) -> None:
        self._number = 0
        self._is_complete = False
        self._updated: set[int] = set()
        self._updated_before: set[int] | None = None
        self._awaited: set[int] = set()
        self._step: _Step | None = None
        self._has_timed_out = False
        self._timed_process: int | None = None

    @property
    def has_step(self) -> bool:
        return (step := self._step) is not None and step.token is open_step()

    def add_optimizer(self, optimizer: int) -> None:
        """New optimizers replace the old ones, until those turn out to be still in use."""
        if self._is_complete:
            self.advance()
        if self._updated_before is not None and not self._updated:
            self._awaited, self._updated_before = set(), None
        if len(self._awaited) < _MAX_AWAITED:
            self._awaited.add(optimizer)

    def yield_to_program(self) -> None:
        """Call it for work that is certainly training. If a step of the program's covers it, ours stop."""
        if open_step() is not None and not self.has_step:
            self.are_marked_by_program = True

    def begin_step(self) -> None:
        """Does nothing if any step is open. Work after a complete iteration belongs to the next."""
        if self.are_marked_by_program:
            self.end_step()
        elif open_step() is None and not self._has_timed_out:
            number = self._number + self._is_complete
            self._step = _Step(begin_step(_NAME, number), number, time.monotonic() + _TIME_LIMIT)
            if self._timed_process != os.getpid():
                self._timed_process = os.getpid()
                # `threading` would list the thread, and some programs join all that it lists.
                _thread.start_new_thread(self._enforce_time_limit, ())

    def end_step(self) -> None:
        step, self._step = self._step, None
        if step is not None:
            end_step(step.token)

    def advance(self) -> None:
        """Goes on to the next iteration, unless this one has had no update."""
        if not self._updated:
            return
        self._awaited = self._updated & (self._updated_before or self._updated)
        self._updated_before, self._updated = self._updated, set()
        self._number += 1
        self._is_complete = False
        if (step := self._step) is not None and step.number < self._number:
            self.end_step()

    def before_updates(self, optimizers: set[int]) -> None:
        self._has_timed_out = False
        if not optimizers.isdisjoint(self._updated):
            self.advance()

    def after_updates(self, optimizers: set[int]) -> bool:
        """Returns whether they have completed the iteration."""
        self.before_updates(optimizers)
        self._updated |= optimizers
        if self._is_complete or not self._awaited <= self._updated:
            return False
        self._is_complete = True
        self.end_step()
        return True

    def _enforce_time_limit(self) -> None:
        while (left := step.deadline - time.monotonic() if (step := self._step) else _TIME_LIMIT) > 0:
            time.sleep(left)
        self._has_timed_out, self._timed_process = self.has_step, None
        self.end_step()
