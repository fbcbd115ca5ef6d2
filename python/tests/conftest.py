"""These tests read the real bridge's thread record, and need no GPU: `cargo xtask test pytest`."""

from collections.abc import Iterator

import pytest

import rocm_otel
from rocm_otel import _current


@pytest.fixture(autouse=True, params=["native", "pure"])
def instrumented(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    assert _current._native is not None, "the C extension was not built"
    if request.param == "pure":
        monkeypatch.setattr(_current, "_native", None)
    assert rocm_otel.instrument(), "run pytest under `rocm-otel run`"
    yield
    rocm_otel.uninstrument()
