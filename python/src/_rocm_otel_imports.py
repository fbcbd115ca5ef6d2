"""Runs a function once a module has been imported, which is how frameworks are hooked with no code change.

``rocm_otel.pth`` calls ``watch_frameworks`` as a traced interpreter starts. This module is outside the
package and imports nothing, so that a process that uses no framework pays for nothing else.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# Each is the name of a package, and with an underscore that of its module in `rocm_otel.integrations`.
FRAMEWORKS = ("vllm", "sglang", "torch")

_callbacks: dict[str, list[Callable[[ModuleType], object]]] = {}
_is_watching = False


class _Loader:
    """Takes the place of a module's own loader, until the module is executed."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        for callback in _callbacks.pop(self._spec.name, ()):
            callback(sys.modules.get(self._spec.name, module))


class _Finder:
    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another package's import hook may start the search again, as this one does.
        if name not in _callbacks or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


_finder = _Finder()


def when_imported(name: str, callback: Callable[[ModuleType], object]) -> None:
    """Calls ``callback`` with the module after its import, or now if it is imported. It must not raise."""
    if (module := sys.modules.get(name)) is not None:
        callback(module)
        return
    _callbacks.setdefault(name, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def _integrate(framework: ModuleType) -> None:
    try:
        from rocm_otel import integrations
    except Exception as error:
        print(f"rocm-otel: {framework.__name__} is not hooked: {error!r}", file=sys.stderr)
    else:
        integrations.hook_framework(framework.__name__)


def watch_frameworks() -> None:
    """Hooks each framework that the process imports. Further calls do nothing."""
    global _is_watching
    if not _is_watching:
        _is_watching = True
        for name in FRAMEWORKS:
            when_imported(name, _integrate)
