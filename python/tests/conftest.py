"""These tests read the real bridge's thread record, and need no GPU: `cargo xtask test pytest`."""

import ctypes
from collections.abc import Iterator
from typing import Any

import pytest

import rocm_otel
from rocm_otel import _current, _steps
from rocm_otel._bridge import REQUEST, STEP, bridge, native

NO_IDS = f"00-{0:032x}-{0:016x}-00"


@pytest.fixture(autouse=True, params=["native", "pure"])
def instrumented(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    assert native is not None, "the C extension was not built"
    if request.param == "pure":
        monkeypatch.setattr(_current, "native", None)
        monkeypatch.setattr(_steps, "native", None)
    assert rocm_otel.instrument(), "run pytest under `rocm-otel run`"
    yield
    rocm_otel.uninstrument()


def _request(packed: bytes) -> dict[str, Any]:
    ids, flags, phase, weight, randomness, has_randomness, arrival, preemptions, is_root = REQUEST.unpack(
        packed
    )
    return {
        "traceparent": f"00-{ids[:16].hex()}-{ids[16:].hex()}-{flags:02x}",
        "phase": ctypes.string_at(phase).decode() if phase else None,
        "weight": weight,
        "randomness": randomness if has_randomness else None,
        "arrival": arrival,
        "preemptions": preemptions,
        "is_root": bool(is_root),
    }


@pytest.fixture
def calls(monkeypatch: pytest.MonkeyPatch) -> list[tuple[str, Any]]:
    """Takes the place of the bridge's functions for steps, and lists what each was given."""
    made: list[tuple[str, Any]] = []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # type: ignore[misc,untyped-decorator,unused-ignore]
    def begin_step(address: int) -> None:
        _, name, number, first, count, size, *_ = STEP.unpack(ctypes.string_at(address, STEP.size))
        every = [_request(ctypes.string_at(first + index * size, size)) for index in range(count)]
        requests = [request for request in every if request["traceparent"] != NO_IDS]
        untraced = [(it["phase"], it["weight"]) for it in every if it["traceparent"] == NO_IDS]
        step = {"name": ctypes.string_at(name).decode(), "number": number, "requests": requests}
        made.append(("begin_step", {**step, "untraced": untraced}))

    end_step = ctypes.CFUNCTYPE(None)(lambda: made.append(("end_step", None)))

    monkeypatch.setattr(bridge, "begin_step", begin_step)
    monkeypatch.setattr(bridge, "begin_step_address", ctypes.cast(begin_step, ctypes.c_void_p).value)
    monkeypatch.setattr(bridge, "end_step", end_step)
    monkeypatch.setattr(bridge, "end_step_address", ctypes.cast(end_step, ctypes.c_void_p).value)
    monkeypatch.setattr(bridge, "end_request", lambda packed: made.append(("end_request", _request(packed))))
    return made
