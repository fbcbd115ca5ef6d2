"""Follows the current span across the tasks and callbacks of asyncio's own event loop."""

from typing import Any

from .._current import clear, refresh
from .._patches import Patches
from .._ranges import close_ranges, thread
from .._switches import then_refresh


def install(patches: Patches, asyncio: Any) -> None:
    original = asyncio.Handle._run

    # Every step of a task, timer and I/O callback comes through here.
    def run(handle: Any) -> None:
        depth = len(thread.ranges)
        try:
            handle._context.run(refresh)
        except RuntimeError:  # The context is in use, which the loop is about to report.
            clear()
        try:
            original(handle)
        finally:
            if len(thread.ranges) > depth:
                close_ranges(depth)
            refresh()

    patches.set(asyncio.Handle, "_run", run)
    # An eager task takes its first step inside `create_task`, and may be suspended within a span.
    patches.set(asyncio.BaseEventLoop, "create_task", then_refresh(asyncio.BaseEventLoop.create_task))
