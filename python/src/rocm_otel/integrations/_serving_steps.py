"""The steps of a server's worker: its start-up, and then its batches."""

from __future__ import annotations

import contextlib
import itertools
from typing import TYPE_CHECKING, Any, Callable

from .. import _ranges, _steps
from .._bridge import set_rank
from ._serving import ServedRequests

if TYPE_CHECKING:
    from collections.abc import Collection, Hashable

    from ._integration import Function, Integration


class WorkerSteps:
    """All ranks of a replica run the same steps, so they count alike and sample the same ones."""

    def __init__(self, integration: Integration) -> None:
        self._integration = integration
        self.requests = ServedRequests(is_first_rank=True)
        self.is_first_rank = True
        self._numbers = itertools.count()
        self._open: object = None
        integration.when_turned_off(self.end)
        integration.when_turned_off(lambda: self.requests.finish_all())

    def take_rank(self, rank: int, local_rank: int, world_size: int) -> None:
        # A replica that is added to a running server may not know the new size.
        world_size = max(world_size, rank + 1, local_rank + 1)
        set_rank(rank, local_rank, world_size)

    def begin_start_up(self, is_first_rank: bool) -> None:
        """``is_first_rank`` is true of one of the ranks that serve the same requests."""
        if is_first_rank != self.is_first_rank:
            self.requests, self.is_first_rank = ServedRequests(is_first_rank), is_first_rank
        self._open = _steps.begin_step("start-up", next(self._numbers))

    def begin_batch(self, tokens: dict[Hashable, int], prefilling: Collection[Hashable]) -> None:
        self._open = _steps.begin_batch(next(self._numbers), tokens, self.requests.packed, prefilling)

    def begin_idle_batch(self) -> None:
        """Begins the step of a rank that has no requests, and runs the model since other ranks need it."""
        self._open = _steps.begin_step("idle batch", next(self._numbers))

    def end(self) -> None:
        _steps.end_step(self._open)

    def end_after(self, original: Function) -> Function:
        """For ``Integration.patch``: ends the step however a call ends."""

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                return original(*args, **kwargs)
            finally:
                try:
                    _steps.end_step(self._open)
                except Exception as error:
                    self._integration.turn_off(error)

        return wrapper


def in_range(integration: Integration, name: str) -> Callable[[Function], Function]:
    """For ``Integration.patch``: makes a range of each call."""

    def enter(*_: object, **__: object) -> Callable[[], None]:
        stack = contextlib.ExitStack()
        stack.enter_context(_ranges.range(name))
        return stack.close

    return integration.around(enter)
