"""Wrappers that publish the current span when a ``contextvars`` context is entered without ``attach``.

``Context.run`` belongs to a built-in type and can't be replaced, so ``integrations`` wraps its callers.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

from ._current import clear, refresh
from ._ranges import close_ranges, thread

Function = Callable[..., Any]


def entered(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Calls ``function`` from inside a context that has just been entered."""
    refresh()
    return function(*args, **kwargs)


def run_callback(function: Function, /, *args: Any) -> Any:
    """As ``entered``, but afterwards closes the ranges that it left open and publishes no span."""
    depth = len(thread.ranges)
    refresh()
    try:
        return function(*args)
    finally:
        if len(thread.ranges) > depth:
            close_ranges(depth)
        clear()


def then_refresh(original: Function) -> Function:
    """Wraps a function so that the current span is published again after it."""

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        finally:
            refresh()

    return method
