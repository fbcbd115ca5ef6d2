"""Follows the current span across greenlets, such as gevent's."""

from __future__ import annotations

from typing import Any

from .._current import refresh
from .._patches import Patches
from .._switches import Function


class GreenletTracer:
    """Runs in the greenlet that has just been switched to. Each thread needs its own, and keeps it."""

    greenlet: Any = None

    def __init__(self, previous: Function | None) -> None:
        self._previous = previous

    def __call__(self, *args: Any) -> None:
        refresh()
        if self._previous is not None:
            self._previous(*args)

    @classmethod
    def join_thread(cls) -> None:
        greenlet = cls.greenlet
        if greenlet is not None and not isinstance(greenlet.gettrace(), cls):
            greenlet.settrace(cls(greenlet.gettrace()))


def install(patches: Patches, greenlet: Any) -> None:
    patches.set(GreenletTracer, "greenlet", greenlet)
    GreenletTracer.join_thread()
