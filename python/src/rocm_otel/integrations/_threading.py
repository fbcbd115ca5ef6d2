"""Follows the current span into threads, and into the tasks of a ``ThreadPoolExecutor``."""

import contextvars
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .._current import refresh
from .._patches import Patches
from .._switches import Function, entered, then_refresh
from ._greenlet import GreenletTracer


def _refreshing(function: Any) -> Any:
    """If ``function`` is a ``Context.run``, bare or in a ``partial``, makes it publish its span."""
    run, args, keywords = function, (), {}
    if type(function) is functools.partial:
        run, args, keywords = function.func, function.args, function.keywords
    if type(getattr(run, "__self__", None)) is contextvars.Context and run.__name__ == "run":
        return functools.partial(run, entered, *args, **keywords)
    return function


def install(patches: Patches, threading: Any) -> None:
    original_submit: Function = ThreadPoolExecutor.submit
    original_run = threading.Thread.run

    @functools.wraps(original_submit)
    def submit(pool: Any, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        refreshing = _refreshing(function)
        if refreshing is function:
            return original_submit(pool, function, *args, **kwargs)
        return original_submit(pool, then_refresh(refreshing), *args, **kwargs)

    @functools.wraps(original_run)
    def run(self: Any) -> None:
        refresh()  # From Python 3.14, a thread can start in a copy of its creator's context.
        GreenletTracer.join_thread()
        if getattr(self, "_target", None) is not None:
            self._target = _refreshing(self._target)
        original_run(self)

    patches.set(ThreadPoolExecutor, "submit", submit)
    patches.set(threading.Thread, "run", run)
