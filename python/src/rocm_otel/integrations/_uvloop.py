"""Follows the current span across uvloop's tasks and callbacks."""

from typing import Any

from .._patches import Patches
from .._switches import Function, run_callback, then_refresh


def install(patches: Patches, uvloop: Any) -> None:
    """Its handles are compiled, but tasks and futures schedule through methods of a Python class."""

    def callback_first(original: Function) -> Function:
        def method(loop: Any, callback: Function, *args: Any, context: Any = None) -> Any:
            return original(loop, run_callback, callback, *args, context=context)

        return method

    def callback_second(original: Function, first: str) -> Function:
        def method(loop: Any, *args: Any, **kwargs: Any) -> Any:
            if len(args) < 2:
                args = (*args, *(kwargs.pop(name) for name in (first, "callback") if name in kwargs))
            if len(args) >= 2 and args[1] is not run_callback:
                args = (args[0], run_callback, *args[1:])
            return original(loop, *args, **kwargs)

        return method

    loop = uvloop.Loop
    for name in ("call_soon", "call_soon_threadsafe"):
        patches.set(loop, name, callback_first(getattr(loop, name)))
    firsts = {"call_later": "delay", "call_at": "when", "add_reader": "fileobj", "add_writer": "fileobj"}
    for name, first in firsts.items():
        patches.set(loop, name, callback_second(getattr(loop, name), first))
    for name in ("create_task", "run_forever"):
        patches.set(loop, name, then_refresh(getattr(loop, name)))
