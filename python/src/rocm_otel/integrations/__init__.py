"""One module for each framework that rocm-otel supports.

To follow the current span through another way of switching tasks, write a module with
``install(patches, module)`` and list it below. To give a framework steps with no code change, write one with
``hook(integration)`` and list it in ``_rocm_otel_imports``.
"""

from __future__ import annotations

import functools
import importlib
import os

from _rocm_otel_imports import FRAMEWORKS

from .._bridge import bridge
from .._patches import Patches
from ._integration import Integration, say

# Each module that follows switches of context, and the module that its `install` is given.
_SWITCHES = {
    "_asyncio": "asyncio",
    "_threading": "threading",
    "_uvloop": "uvloop",
    "_anyio": "anyio.to_thread",
    "_trio": "trio",
    "_greenlet": "greenlet",
}
_VARIABLE = "ROCM_OTEL_INTEGRATIONS"


def install_all(patches: Patches) -> None:
    """Patches each framework that is installed. It is imported now, since a later import would go unseen."""
    for integration, name in _SWITCHES.items():
        try:
            module = importlib.import_module(name)
        except Exception:  # Trio fails in other ways too, as where gevent has patched `select`.
            continue
        importlib.import_module(f".{integration}", __name__).install(patches, module)


@functools.cache
def _chosen() -> set[str]:
    words = set(os.environ.get(_VARIABLE, "").lower().replace("pytorch", "torch").replace(",", " ").split())
    if unknown := words - {"auto", "none", *FRAMEWORKS}:
        known = ", ".join(FRAMEWORKS)
        say(f"{_VARIABLE}: ignored {', '.join(sorted(unknown))}: expected auto, none, or some of {known}")
    words -= unknown
    return set(FRAMEWORKS) if not words or "auto" in words else words


def hook_framework(name: str) -> None:
    """Hooks a framework that has just been imported, unless the user has chosen others."""
    if bridge is not None and name in _chosen():
        integration = Integration(name)
        integration.guard(lambda: importlib.import_module(f"._{name}", __name__).hook(integration))()
