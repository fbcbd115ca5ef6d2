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


def begin_range(name: bytes) -> object:
    """Opens a range on this thread. Returns a token for ``end_range``."""
    if bridge is None or bridge.push_range(name) != 0:
        return None
    thread.ranges.append(token := object())
    return token


def end_range(token: object) -> None:
    """Ends a range and those inside it, unless it has ended or belongs to another thread."""
    if token in thread.ranges:
        close_ranges(thread.ranges.index(token))


@contextlib.contextmanager
def range(name: str) -> Iterator[None]:
    """Makes a span that is the parent of the thread's HIP calls. It also decorates a plain function.

    A range belongs to its thread, so one inside a task ends when the task is first suspended.
    """
    token = None if bridge is None else begin_range(c_text(name))
    try:
        yield
    finally:
        end_range(token)


def mark(text: str) -> None:
    """Adds an event to the thread's innermost range, or else makes a range of no length for it."""
    if bridge is not None:
        bridge.mark(c_text(text))
