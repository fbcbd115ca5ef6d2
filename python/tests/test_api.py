"""Arguments, resources, optimizer hooks, and life without the bridge."""

from __future__ import annotations

import itertools
import os
import pickle
import socket
import subprocess
import sys
from types import SimpleNamespace
from typing import Any

import pytest
from opentelemetry import propagate
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

import rocm_otel
import rocm_otel.resource
from support import tracer

WITHOUT_BRIDGE = """
import sys, rocm_otel
assert not rocm_otel.available() and not rocm_otel.instrument()
with rocm_otel.step("step", requests=[rocm_otel.Request("nonsense")]), rocm_otel.range("range"):
    rocm_otel.mark("mark")
rocm_otel.end_request("nonsense")
rocm_otel.set_detail("all")
rocm_otel.trace_optimizer(object()).remove()
rocm_otel.uninstrument()
assert rocm_otel.flush()
assert not {"opentelemetry", "opentelemetry.context", "asyncio"} & set(sys.modules)
"""


def test_without_the_bridge_nothing_is_done_or_even_imported() -> None:
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run([sys.executable, "-c", WITHOUT_BRIDGE], env=environment, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_a_traceparent_is_the_propagators_and_can_cross_processes() -> None:
    assert rocm_otel.traceparent() is None
    with tracer.start_as_current_span("request") as span:
        headers: dict[str, str] = {}
        propagate.inject(headers)
        request = rocm_otel.Request(rocm_otel.traceparent(), "decode", 3)
    assert request.context == headers["traceparent"] == rocm_otel.traceparent(span.get_span_context())
    assert pickle.loads(pickle.dumps(request)) == request


def test_malformed_traceparents_do_not_flood_the_log(
    caplog: pytest.LogCaptureFixture, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(rocm_otel._requests, "_malformed", itertools.count(1))
    with rocm_otel.step(requests=[rocm_otel.Request("bad\n\x1b[2J")] * 1000):
        pass
    assert 1 <= len(caplog.messages) <= 10
    assert all(message.isprintable() for message in caplog.messages)


def test_bad_arguments_are_named() -> None:
    with pytest.raises(ValueError, match="'most' is not a detail"):
        rocm_otel.set_detail("most")
    with pytest.raises(ValueError, match="is not a detail"):
        rocm_otel.set_detail("all\0")
    with pytest.raises(ValueError, match="timeout"):
        rocm_otel.flush(-1)
    with pytest.raises(ValueError, match="number"), rocm_otel.step(number=-1):
        pass


def test_a_resource_gains_the_host_but_keeps_its_own_values(monkeypatch: pytest.MonkeyPatch) -> None:
    attributes = TracerProvider(resource=Resource({"host.arch": "mine"})).resource.attributes
    assert (attributes["host.name"], attributes["host.arch"]) == (socket.gethostname(), "mine")
    TracerProvider(resource=Resource.get_empty())
    assert not Resource.get_empty().attributes

    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "host.name=given")
    rocm_otel.uninstrument()
    rocm_otel.instrument()
    assert TracerProvider(resource=Resource({})).resource.attributes["host.name"] == "given"


def test_the_detector_can_be_named_without_instrumenting(monkeypatch: pytest.MonkeyPatch) -> None:
    rocm_otel.uninstrument()
    monkeypatch.setenv("OTEL_EXPERIMENTAL_RESOURCE_DETECTORS", "rocm_otel")
    assert Resource.create().attributes["host.name"] == socket.gethostname()


@pytest.mark.parametrize(
    ("root", "is_named"),
    [
        ("/ / rw - ext4", True),
        ("/@ / rw - btrfs", True),
        ("/ / rw - overlay", False),
        ("/a / rw - xfs", False),
    ],
)
def test_only_a_host_has_its_machine_id(monkeypatch: pytest.MonkeyPatch, root: str, is_named: bool) -> None:
    files = {"/etc/machine-id": "ab" * 16, "/proc/self/mountinfo": f"9 8 0:1 {root} none rw"}
    monkeypatch.setattr(rocm_otel.resource, "_read", lambda file: files.get(file, ""))
    monkeypatch.setattr(rocm_otel.resource, "_CONTAINER_MARKS", ())
    assert ("host.id" in rocm_otel.resource.HostResourceDetector().detect().attributes) == is_named
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert "host.id" not in rocm_otel.resource.HostResourceDetector().detect().attributes


class Hooked:
    """Stands in for PyTorch's optimizer and module. programs/training.py uses the real ones."""

    def __init__(self) -> None:
        self.hooks: list[Any] = []
        self.training = True

    def register_step_post_hook(self, hook: Any) -> Any:
        self.hooks.append(hook)
        return SimpleNamespace(remove=lambda: self.hooks.remove(hook))

    register_forward_pre_hook = register_step_post_hook

    def __call__(self) -> None:
        for hook in self.hooks:
            assert hook(self, ()) is None  # PyTorch would take anything else for the module's input.


@pytest.mark.parametrize(
    ("with_model", "expected"), [(True, [5, "end", 6, "end"]), (False, [5, 6, 7, "end"])]
)
def test_an_iteration_of_two_forward_passes_is_one_step(
    calls: list[tuple[str, Any]], with_model: bool, expected: list[object]
) -> None:
    optimizer, model = Hooked(), Hooked()
    with rocm_otel.trace_optimizer(optimizer, model=model if with_model else None, first=5):
        for part in (model, model, optimizer) * 2:
            part()
        model.training = False
        model()
    numbers = [step["number"] if step else "end" for _, step in calls]
    assert (numbers, optimizer.hooks, model.hooks) == (expected, [], [])
