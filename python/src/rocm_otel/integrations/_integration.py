"""What keeps a framework running as it would without rocm-otel, whatever goes wrong in its hooks."""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from _rocm_otel_imports import when_imported

if TYPE_CHECKING:
    from types import ModuleType

T = TypeVar("T")
Function = Callable[..., Any]


def say(message: str) -> None:
    """Prints one line. A logger would not do, since servers configure logging as they like."""
    text = "".join(character if character.isprintable() else " " for character in message)
    with contextlib.suppress(Exception):  # Standard error may be closed.
        sys.stderr.write(f"rocm-otel: {text}\n")


class Integration:
    """One framework's hooks. The first error in any of them is reported, and turns them all off."""

    def __init__(self, framework: str) -> None:
        self._framework = framework
        self._clean_ups: list[Callable[[], object]] = []
        self.is_on = True

    def guard(self, function: Callable[..., T]) -> Callable[..., T | None]:
        """Wraps code of ours so that it raises nothing, and returns None once the integration is off."""

        @functools.wraps(function)
        def guarded(*args: Any, **kwargs: Any) -> T | None:
            if self.is_on:
                try:
                    return function(*args, **kwargs)
                except Exception as error:
                    self._turn_off(error)
            return None

        return guarded

    def when_imported(self, module: str, callback: Callable[[ModuleType], object]) -> None:
        when_imported(module, self.guard(callback))

    def patch(self, module: str, path: str, wrap: Callable[[Function], Function]) -> None:
        """Replaces a function or a method, such as ``Class.method``, once its module is imported.

        ``wrap`` is given the original. What it returns must call that outside any guard, and do all else
        inside one.
        """

        def replace(imported: ModuleType) -> None:
            *owners, name = path.split(".")
            owner = functools.reduce(getattr, owners, imported)
            original = getattr(owner, name)
            setattr(owner, name, functools.wraps(original)(wrap(original)))

        self.when_imported(module, replace)

    def when_turned_off(self, clean_up: Callable[[], object]) -> None:
        """Registers what an error must not leave behind, such as an open step."""
        self._clean_ups.append(clean_up)

    def _turn_off(self, error: Exception) -> None:
        if not self.is_on:
            return
        self.is_on = False
        version = getattr(sys.modules.get(self._framework), "__version__", "of an unknown version")
        say(
            f"the integration for {self._framework} {version} is off in this process, so its GPU work gets "
            f"no steps: {type(error).__name__}: {str(error)[:200]}"
        )
        for clean_up in self._clean_ups:
            with contextlib.suppress(Exception):
                clean_up()
