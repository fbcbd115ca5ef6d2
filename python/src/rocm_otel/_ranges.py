"""Named intervals of a thread's work, and marks within them."""

from __future__ import annotations

import contextlib
import threading
from typing import TYPE_CHECKING

from ._bridge import bridge, c_text

if TYPE_CHECKING:
    from collections.abc import Iterator


class _Thread(threading.local):
    def __init__(self) -> None:
        # A token for each range that this package has open in the bridge, outermost first.
        self.ranges: list[object] = []


thread = _Thread()


def close_ranges(depth: int) -> None:
    """Ends the thread's ranges, except the outermost ``depth``."""
    while bridge is not None and len(thread.ranges) > depth:
        thread.ranges.pop()
        bridge.pop_range()


@contextlib.contextmanager
def range(name: str) -> Iterator[None]:
    """Makes a span that is the parent of the thread's HIP calls. It also decorates a plain function.

    A range belongs to its thread, so one inside a task ends when the task is first suspended.
    """
    if bridge is None or bridge.push_range(c_text(name)) != 0:
        yield
        return
    token, depth = object(), len(thread.ranges)
    thread.ranges.append(token)
    try:
        yield
    finally:
        if token in thread.ranges:
            close_ranges(depth)


def mark(text: str) -> None:
    """Adds an event to the thread's innermost range, or else makes a range of no length for it."""
    if bridge is not None:
        bridge.mark(c_text(text))
