"""One module for each framework that rocm-otel supports.

To add one that ``instrument`` patches, write a module with ``install(patches, module)`` and list it below.
"""

import importlib

from .._patches import Patches

# Each integration, and the module that its `install` is given.
_INTEGRATIONS = {
    "_asyncio": "asyncio",
    "_threading": "threading",
    "_uvloop": "uvloop",
    "_anyio": "anyio.to_thread",
    "_trio": "trio",
    "_greenlet": "greenlet",
}


def install_all(patches: Patches) -> None:
    """Patches each framework that is installed. It is imported now, since a later import would go unseen."""
    for integration, name in _INTEGRATIONS.items():
        try:
            module = importlib.import_module(name)
        except Exception:  # Trio fails in other ways too, as where gevent has patched `select`.
            continue
        importlib.import_module(f".{integration}", __name__).install(patches, module)
