"""What keeps a framework running as it would without rocm-otel, whatever goes wrong in its hooks."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from _rocm_otel_imports import when_imported

if TYPE_CHECKING:
    from types import ModuleType

T = TypeVar("T")
Function = Callable[..., Any]

# The frameworks whose integration failed in an ancestor of this process, which has said so.
_TURNED_OFF = "_ROCM_OTEL_TURNED_OFF"
_OFF_AT_START = os.environ.get(_TURNED_OFF, "").split()


def say(message: str) -> None:
    """Prints one line. A logger would not do, since servers configure logging as they like."""
    text = "".join(character if character.isprintable() else " " for character in message)
    with contextlib.suppress(Exception):  # Standard error may be closed.
        sys.stderr.write(f"rocm-otel: {text}\n")


class Integration:
    """One framework's hooks. The first error in any of them is reported, and turns them all off.

    They are then off in the processes that this one starts, too, so that the error costs only one line.
    """

    def __init__(self, framework: str) -> None:
        self._framework = framework
        self._clean_ups: list[Callable[[], object]] = []
        self.is_on = framework not in _OFF_AT_START

    def guard(self, function: Callable[..., T]) -> Callable[..., T | None]:
        """Wraps code of ours so that it raises nothing, and returns None once the integration is off."""

        @functools.wraps(function)
        def guarded(*args: Any, **kwargs: Any) -> T | None:
            if self.is_on:
                try:
                    return function(*args, **kwargs)
                except Exception as error:
                    self.turn_off(error)
            return None

        return guarded

    def when_imported(self, module: str, callback: Callable[[ModuleType], object]) -> None:
        when_imported(module, self.guard(callback))

    def require(self, *modules: str) -> None:
        """Raises unless the framework has these modules, since hooks on a missing one would never run."""
        folders = sys.modules[self._framework].__path__
        for module in modules:
            paths = [os.path.join(folder, *module.split(".")[1:]) for folder in folders]
            if not any(os.path.exists(path + end) for path in paths for end in (".py", ".pyc", "")):
                raise ImportError(f"it has no module {module}")

    def patch(
        self, module: str, path: str, wrap: Callable[[Function], Function], *, optional: bool = False
    ) -> None:
        """Replaces a function or a method, such as ``Class.method``, once its module is imported.

        ``wrap`` is given the original. What it returns must call that outside any guard, and do all else
        inside one. If the function is missing, that is an error unless it is ``optional``.
        """

        def replace(imported: ModuleType) -> None:
            *owners, name = path.split(".")
            try:
                owner = functools.reduce(getattr, owners, imported)
                original = getattr(owner, name)
            except AttributeError:
                if optional:
                    return
                raise
            wrapper = functools.wraps(original)(wrap(original))
            is_static = isinstance(inspect.getattr_static(owner, name, None), staticmethod)
            setattr(owner, name, staticmethod(wrapper) if is_static else wrapper)

        self.when_imported(module, replace)

    def before(self, callback: Callable[..., object]) -> Callable[[Function], Function]:
        """For ``patch``: calls ``callback`` with the arguments, and then the original."""
        guarded = self.guard(callback)

        def wrap(original: Function) -> Function:
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                guarded(*args, **kwargs)
                return original(*args, **kwargs)

            return wrapper

        return wrap

    def after(self, callback: Callable[..., object]) -> Callable[[Function], Function]:
        """For ``patch``: calls the original, and then ``callback`` with its result and the arguments."""
        guarded = self.guard(callback)

        def wrap(original: Function) -> Function:
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                result = original(*args, **kwargs)
                guarded(result, *args, **kwargs)
                return result

            return wrapper

        return wrap

    def around(self, enter: Callable[..., Callable[[], object] | None]) -> Callable[[Function], Function]:
        """For ``patch``: as ``before``, and what ``enter`` returns is called however the original ends."""
        guarded = self.guard(enter)

        def wrap(original: Function) -> Function:
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                leave = guarded(*args, **kwargs)
                try:
                    return original(*args, **kwargs)
                finally:
                    try:
                        if leave is not None:
                            leave()
                    except Exception as error:
                        self.turn_off(error)

            return wrapper

        return wrap

    def when_turned_off(self, clean_up: Callable[[], object]) -> None:
        """Registers what an error must not leave behind, such as an open step."""
        self._clean_ups.append(clean_up)

    def turn_off(self, error: Exception) -> None:
        """A hook that runs in every step calls this itself, which costs less than a guard's call."""
        if not self.is_on:
            return
        self.is_on = False
        os.environ[_TURNED_OFF] = f"{os.environ.get(_TURNED_OFF, '')} {self._framework}".strip()
        version = getattr(sys.modules.get(self._framework), "__version__", "of an unknown version")
        say(
            f"the integration for {self._framework} {version} is off in this process, so its GPU work gets "
            f"no steps: {type(error).__name__}: {str(error)[:200]}"
        )
        for clean_up in self._clean_ups:
            with contextlib.suppress(Exception):
                clean_up()
