"""The ``host.*`` attributes that the bridge reports, for the application's own resource.

Jaeger takes spans whose resources name different hosts to have different clocks, and may shift them.
This module needs ``opentelemetry-sdk``.
"""

from __future__ import annotations

import functools
import os
import platform
import re
import socket
from pathlib import Path
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource, ResourceDetector
from opentelemetry.sdk.trace import TracerProvider

from ._patches import Patches

__all__ = ["HostResourceDetector"]

_ID_FILES = ("/etc/machine-id", "/var/lib/dbus/machine-id")
_CONTAINER_VARIABLES = ("KUBERNETES_SERVICE_HOST", "container")
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "ppc64"}


class HostResourceDetector(ResourceDetector):
    """Finds ``host.name``, ``host.id`` and ``host.arch`` as the bridge does, with or without the bridge."""

    def detect(self) -> Resource:
        machine = platform.machine()
        found = {
            "host.name": socket.gethostname(),
            "host.id": _host_id(),
            "host.arch": _ARCHITECTURES.get(machine, machine),
        }
        configured = OTELResourceDetector().detect().attributes
        detected = Resource({key: value for key, value in found.items() if value})
        return detected.merge(
            Resource({key: configured[key] for key in configured if key.startswith("host.")})
        )


def _read(file: str) -> str:
    try:
        return Path(file).read_text("ascii", "replace").strip()
    except OSError:
        return ""


def _in_container() -> bool:
    """The same test as the bridge's."""
    roots = re.findall(r"^\S+ \S+ \S+ (\S+) / .*? - (\S+)", _read("/proc/self/mountinfo"), re.MULTILINE)
    source, kind = roots[-1] if roots else ("/", "")
    return (
        any(variable in os.environ for variable in _CONTAINER_VARIABLES)
        or any(map(os.path.exists, _CONTAINER_MARKS))
        or "overlay" in kind
        or "squash" in kind
        or (source != "/" and kind != "btrfs")
        or any(re.fullmatch("[0-9a-fA-F]{64}", it) for it in re.split("[-/.:\n]", _read("/proc/self/cgroup")))
    )


def _host_id() -> str | None:
    """None in a container, since an image's machine id is the same on every node that runs it."""
    ids = (text for text in map(_read, _ID_FILES) if re.fullmatch("[0-9a-fA-F]{32}", text))
    return None if _in_container() else next(ids, None)


def _add_to_providers(patches: Patches) -> None:
    """Completes the resource of the global tracer provider, and of each one made from now on."""
    host = HostResourceDetector().detect()
    original = TracerProvider.__init__

    def complete(provider: object) -> None:
        if isinstance(provider, TracerProvider) and provider.resource is not Resource.get_empty():
            # In place: opentelemetry-instrument has shared this object among its tracers, meters and
            # loggers before it loads any instrumentor.
            provider.resource._attributes = host.merge(provider.resource)._attributes

    @functools.wraps(original)
    def initialize(self: TracerProvider, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        complete(self)

    patches.set(TracerProvider, "__init__", initialize)
    complete(trace.get_tracer_provider())
