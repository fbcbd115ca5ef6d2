"""What the servers' integrations share. `tests/e2e/serving` runs them on the real servers."""

from __future__ import annotations

import asyncio
import os
import subprocess
import sys
import types
from pathlib import Path
from typing import Any
from unittest import mock

import pytest

import rocm_otel
from rocm_otel.integrations import _serving_callers, _vllm_worker
from rocm_otel.integrations._integration import Integration
from rocm_otel.integrations._serving import Origin
from rocm_otel.integrations._serving_endpoint import share_endpoint
from rocm_otel.integrations._vllm_scheduler import ADDITIONS
from support import tracer

Calls = list[tuple[str, Any]]


def header(number: int) -> str:
    return f"00-{number:032x}-{number:016x}-01"


@pytest.fixture(autouse=True)
def environment() -> Any:
    with mock.patch.dict(os.environ):
        yield


def module_with(monkeypatch: pytest.MonkeyPatch, name: str, **members: object) -> None:
    module = types.ModuleType(name)
    vars(module).update(members)
    monkeypatch.setitem(sys.modules, name, module)


@pytest.mark.parametrize("place", ["before", "after", "enter", "leave"])
def test_an_error_in_a_hook_costs_one_line_and_no_call(
    place: str, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    class Engine:
        @staticmethod
        def double(number: int) -> int:
            return 2 * number

    def fail(*_: object) -> None:
        raise KeyError("renamed")

    module_with(monkeypatch, "server", Engine=Engine)
    integration = Integration("server")
    wraps = {
        "before": integration.before(fail),
        "after": integration.after(fail),
        "enter": integration.around(fail),
        "leave": integration.around(lambda _: fail),
    }
    integration.patch("server", "Missing.method", wraps[place], optional=True)
    integration.patch("server", "Engine.double", wraps[place])
    assert integration.is_on
    assert [Engine.double(1), Engine().double(2)] == [2, 4]
    (line,) = capsys.readouterr().err.splitlines()
    assert "server" in line and "KeyError" in line


@pytest.mark.parametrize("server", ["vllm", "sglang"])
def test_an_unknown_version_costs_one_line_for_all_processes(server: str, tmp_path: Path) -> None:
    (tmp_path / server).mkdir()
    (tmp_path / server / "__init__.py").write_text("__version__ = '99.0'")
    child = f"import {server}; print('served')"
    script = (
        f"import subprocess, sys, {server}; subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    (line,) = run.stderr.splitlines()
    assert (run.stdout, f"{server} 99.0 is off" in line) == ("served\n", True)


@pytest.mark.parametrize(
    ("variables", "endpoint", "traces", "metrics"),
    [
        ({}, "host:1", "grpc://host:1", "grpc://host:1"),
        ({}, "https://host", "https://host", "https://host"),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "host:1"}, "host:1", None, "grpc://host:1"),
        ({"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "http://other"}, "host:1", "grpc://host:1", None),
        ({"OTEL_METRICS_EXPORTER": "none"}, "host:1", "grpc://host:1", None),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://other"}, "host:1", None, None),
        ({"ROCM_OTEL_ENDPOINT": "http://other"}, "host:1", None, None),
        (
            {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"},
            "http://host/v1/traces",
            "http://host/v1/traces",
            "http://host/v1/metrics",
        ),
    ],
)
def test_only_a_signal_without_an_endpoint_gets_the_servers(
    variables: dict[str, str], endpoint: str, traces: str | None, metrics: str | None
) -> None:
    with mock.patch.dict(os.environ, variables, clear=True):
        share_endpoint(endpoint)
        found = [os.environ.get(f"ROCM_OTEL_EXPORTER_OTLP_{it}_ENDPOINT") for it in ("TRACES", "METRICS")]
    assert found == [traces, metrics]


def test_a_request_is_under_the_current_span_its_own_header_or_a_root(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    origins: dict[str, Origin] = {}

    class FastAPI:
        async def __call__(self, scope: dict[str, Any], receive: object, send: object) -> None:
            await asyncio.sleep(0)
            origins[scope["path"]] = _serving_callers.origin_of_caller(7)
            if scope["path"] == "first":
                await asyncio.create_task(request("inherited"))
                with tracer.start_as_current_span("server"):
                    origins["span"] = _serving_callers.origin_of_caller(7)
                    assert origins["span"].traceparent == rocm_otel.traceparent()

    async def request(path: str, *headers: tuple[bytes, bytes]) -> None:
        await FastAPI()({"path": path, "headers": headers}, None, None)

    async def serve() -> None:
        states = (b"tracestate", b"a=b"), (b"tracestate", b"ot=th:8")
        await asyncio.gather(
            request("first", (b"traceparent", header(1).encode())),
            request("second", (b"traceparent", header(2).encode()), *states),
            request("malformed", (b"traceparent", b"\xff")),
        )

    module_with(monkeypatch, "fastapi.applications", FastAPI=FastAPI)
    _serving_callers.watch_http(Integration("server"))
    asyncio.run(serve())
    assert origins["first"] == (header(1), None, 7, False)
    assert origins["second"] == (header(2), "ot=th:8", 7, False)
    assert [origins[path].is_root for path in ("inherited", "malformed", "span")] == [True, True, False]


def test_a_reused_id_in_vllm_ends_one_request_and_begins_another(calls: Calls) -> None:
    execute = _vllm_worker._Hooks(Integration("vllm")).execute_model(lambda *_: "output")

    def step(arrivals: dict[str, int], finished: set[str], tokens: dict[str, int]) -> None:
        output = types.SimpleNamespace(
            finished_req_ids=finished, preempted_req_ids=None, num_scheduled_tokens=tokens
        )
        origins = {key: (header(number), None, 7, False) for key, number in arrivals.items()}
        setattr(output, ADDITIONS, (origins, set(arrivals)))
        assert execute(None, output) == "output"

    step({"a": 1}, set(), {"a": 5})
    step({"a": 2, "aborted": 3}, {"a", "aborted"}, {"a": 6})
    served = [it["requests"][0]["traceparent"] for name, it in calls if name == "begin_step"]
    ended = [it["traceparent"] for name, it in calls if name == "end_request"]
    assert (served, ended) == ([header(1), header(2)], [header(1), header(3)])
