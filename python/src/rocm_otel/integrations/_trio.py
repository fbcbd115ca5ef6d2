"""Follows the current span across Trio's tasks, and into its threads."""

import functools
from typing import Any

from .._current import refresh
from .._patches import Patches
from .._ranges import close_ranges, thread
from .._switches import Function, run_callback


class _TrioInstrument:
    """Trio calls these around each step of a task."""

    _depth = 0

    def before_task_step(self, task: Any) -> None:
        self._depth = len(thread.ranges)
        task.context.run(refresh)

    def after_task_step(self, _: object) -> None:
        close_ranges(self._depth)
        refresh()


def install(patches: Patches, trio: Any) -> None:
    def with_instrument(original: Function) -> Function:
        @functools.wraps(original)
        def run(*args: Any, instruments: Any = (), **kwargs: Any) -> Any:
            return original(*args, instruments=[*instruments, _TrioInstrument()], **kwargs)

        return run

    original_run_sync = trio.to_thread.run_sync

    @functools.wraps(original_run_sync)
    async def run_sync(sync_fn: Function, *args: Any, **kwargs: Any) -> Any:
        # Trio names the thread after the function.
        return await original_run_sync(
            functools.wraps(sync_fn)(lambda: run_callback(sync_fn, *args)), **kwargs
        )

    patches.set(trio, "run", with_instrument(trio.run))
    patches.set(trio.lowlevel, "start_guest_run", with_instrument(trio.lowlevel.start_guest_run))
    patches.set(trio.to_thread, "run_sync", run_sync)
