"""Follows the current span into AnyIO's threads, where Starlette and FastAPI run plain ``def`` endpoints."""

import functools
from typing import Any

from .._patches import Patches
from .._switches import Function, run_callback


def install(patches: Patches, to_thread: Any) -> None:
    original = to_thread.run_sync

    @functools.wraps(original)
    async def run_sync(func: Function, *args: Any, **kwargs: Any) -> Any:
        return await original(run_callback, func, *args, **kwargs)

    patches.set(to_thread, "run_sync", run_sync)
