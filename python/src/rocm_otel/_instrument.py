"""Installs and removes the hooks that tell the bridge OpenTelemetry's current span.

Imports are late, so that a process without the bridge pays for none of them.
"""

from __future__ import annotations

import contextvars
import logging
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from ._bridge import bridge
from ._patches import Patches

if TYPE_CHECKING:
    from collections.abc import Collection

T = TypeVar("T")

_patches = Patches()
_instrumented = False


def instrument() -> bool:
    """Makes OpenTelemetry's current span the parent of GPU work, and returns whether that is in force.

    Call it once at start-up, before or after setting up the SDK. Further calls do nothing.
    """
    global _instrumented
    if bridge is None or _instrumented:
        return _instrumented
    try:
        _install()
    except Exception:  # The hooks use other packages' internals, and must not break the application.
        logging.getLogger("rocm_otel").exception("GPU work will not be put under OpenTelemetry's spans")
        _patches.undo()
        return False
    _instrumented = True
    return True


def _install() -> None:
    from _rocm_otel_imports import watch_frameworks

    from . import _current, integrations

    watch_frameworks()  # Python reads no `.pth` file in a folder that only PYTHONPATH names.
    _patches.undo()
    _current.start(_patches)
    integrations.install_all(_patches)
    try:
        from opentelemetry.sdk import trace as sdk
    except ImportError:
        pass  # Another SDK's spans are followed all the same, and a timeout replaces their end.
    else:
        from .resource import _add_to_providers

        _current.read_directly(lambda context: sdk._Span("sample", context))
        _current.report_ends(_patches, sdk.Span)
        _add_to_providers(_patches)
    _current.refresh()


def uninstrument() -> None:
    """Undoes ``instrument``. Resources keep their ``host.*`` attributes."""
    global _instrumented
    if _instrumented:
        from . import _current

        _instrumented = False
        _current.stop(_patches)


def run_in_context(
    context: contextvars.Context, function: Callable[..., T], /, *args: Any, **kwargs: Any
) -> T:
    """Does what ``context.run`` does, and lets the bridge see the change of span on the way in and out."""
    if not _instrumented:
        return context.run(function, *args, **kwargs)
    from . import _current, _switches

    try:
        result: T = context.run(_switches.entered, function, *args, **kwargs)
        return result
    finally:
        _current.refresh()


class Instrumentor:
    """What ``opentelemetry-instrument`` loads. It avoids depending on ``BaseInstrumentor``."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def instrument(self, **_: object) -> None:
        instrument()

    def uninstrument(self, **_: object) -> None:
        uninstrument()
