"""Steps from a training loop, on stand-ins for PyTorch's classes. programs/training/ runs the real ones."""

from __future__ import annotations

import copy
import pickle
import sys
import threading
from types import SimpleNamespace
from typing import Any

import pytest

import rocm_otel
import torch_stand_in
from rocm_otel import _steps
from rocm_otel._bridge import bridge
from rocm_otel.integrations import _torch, _torch_iterations
from rocm_otel.integrations._integration import Integration
from rocm_otel.integrations._torch_iterations import Iterations

Calls = list[tuple[str, Any]]


@pytest.fixture
def torch(calls: Calls, monkeypatch: pytest.MonkeyPatch) -> Any:
    """A hooked stand-in, whose ranges are listed in `calls` too."""
    torch = torch_stand_in.make()
    for name in ("", ".amp", ".autograd", ".nn", ".optim", ".utils.data.dataloader"):
        monkeypatch.setitem(sys.modules, f"torch{name}", torch)

    def push_range(name: bytes) -> int:
        calls.append(("push", name.decode()))
        return 0

    monkeypatch.setattr(bridge, "push_range", push_range)
    monkeypatch.setattr(bridge, "pop_range", lambda: calls.append(("pop", None)))
    monkeypatch.setattr(_steps, "_open_step", None)
    monkeypatch.setattr(Iterations, "are_marked_by_program", False)
    monkeypatch.setattr(_torch_iterations, "_thread", SimpleNamespace(start_new_thread=lambda *_: None))
    _torch.hook(Integration("torch"))
    return torch


def outline(calls: Calls) -> str:
    """`3[f b o(f)]` is step 3 with ranges for forward, backward and an optimizer, which has one inside."""
    text = ""
    for call, value in calls:
        if call == "begin_step":
            text += f" {value['number'] if value['name'] == 'train' else value['name']}["
        else:
            text += f" {value[0]}(" if call == "push" else {"pop": ")", "end_step": "]"}[call]
    return text.replace("()", "").replace("( ", "(").replace("[ ", "[").strip()


def run(torch: Any, script: str) -> None:
    """Each character is an action: see `actions`. A digit is the update of that optimizer."""
    model, loss = torch.Module(torch.Module()), torch.Module()
    optimizers = {key: torch.Optimizer() for key in sorted(set(filter(str.isdigit, script)))}
    actions = {
        "d": lambda: next(torch.Loader(1)),
        "f": model,
        "l": loss,
        "g": torch.GraphModule(),
        "b": torch.backward,
        "E": lambda: setattr(model, "training", False),
        "T": lambda: setattr(model, "training", True),
        "N": lambda: setattr(torch, "has_grad", False),
        "G": lambda: setattr(torch, "has_grad", True),
        "+": lambda: optimizers.update({"0": torch.Optimizer()}),
    }
    for action in script.replace(" ", ""):
        actions.get(action, lambda key=action: optimizers[key].step())()


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        pytest.param("dfb0 dfb0", "0[f b o] 1[d f b o]", id="plain"),
        pytest.param("fb fb0 dfb dfb0", "0[f b f b o] 1[d f b d f b o]", id="accumulation"),
        pytest.param("fb01 fb01", "0[f b o o] 1[f b o o]", id="two optimizers"),
        pytest.param("fb0fb1 fb0fb1", "0[f b o f b o] 1[f b o f b o]", id="adversarial"),
        pytest.param("dfb0 dfb1 dfb0 dfb1", "0[f b o] 1[d f b o] 2[d f b o] 3[d f b o]", id="taking turns"),
        pytest.param(
            "dfb0 dfb0 dfb0fb1 dfb0 dfb0",
            "0[f b o] 1[d f b o] 2[d f b o] 3[f b o d f b o] 4[d f b o]",
            id="an occasional optimizer",
        ),
        pytest.param(
            "dfb0 dfb0 dfb01 dfb01 dfb01",
            "0[f b o] 1[d f b o] 2[d f b o] 3[o d f b o] 4[o d f b o o]",
            id="an optimizer that joins later",
        ),
        pytest.param("fb0 + fb0 fb0", "0[f b o] 1[f b o] 2[f b o]", id="a new optimizer"),
        pytest.param("Ndfl G Edfl T fb0 Ndfl G Edfl T dfb0", "0[f b o] 1[d f b o]", id="evaluation"),
        pytest.param("fb0 dfb Edf T dfb0", "0[f b o] 1[d f b] 1[d f b o]", id="interrupted accumulation"),
        pytest.param("fb0 dNfGfb0", "0[f b o] 1[d f f b o]", id="a teacher"),
        pytest.param("E dfb0 dfb0", "0[b o] 1[d f b o]", id="training in evaluation mode"),
        pytest.param("b0 b0", "0[b o] 1[b o] 2[", id="a compiled forward pass"),
        pytest.param("dgb0 dgb0", "0[b o] 1[d b o]", id="the same with a loader"),
    ],
)
def test_a_loop_gets_a_step_for_each_iteration(torch: Any, calls: Calls, script: str, expected: str) -> None:
    run(torch, script)
    assert outline(calls) == expected


def test_only_the_constructor_is_wrapped_until_there_is_an_optimizer(torch: Any) -> None:
    def functions() -> list[object]:
        return [
            torch.Module.__call__,
            torch.Loader.__next__,
            torch._engine_run_backward,
            torch.Optimizer.step,
        ]

    assert not any(hasattr(each, "__wrapped__") for each in functions())
    optimizer = torch.Optimizer()
    wrapped = functions()
    assert all(hasattr(each, "__wrapped__") for each in wrapped)
    assert vars(copy.copy(optimizer)).keys() == {"param_groups"}
    assert functions() == wrapped
    assert pickle.loads(pickle.dumps(torch.Optimizer.step._rocm_otel_phases)).thread is None


def test_calls_inside_others_are_nested_and_end_no_step(torch: Any, calls: Calls) -> None:
    model, inner, outer = torch.Module(torch.Module()), torch.Optimizer(), torch.Optimizer()
    for _ in range(2):
        outer.step(lambda: (model(), torch.backward(model), inner.step()))
    first, second = torch.Optimizer(), torch.Optimizer()
    for _ in range(2):
        model(lambda: torch.backward(lambda: (first.step(), second.step())))
    assert outline(calls) == "0[o(f b)] 1[o(f b)] 2[f(b(o o))] 3[f(b(o o))]"


def test_an_update_that_the_scaler_skips_ends_its_step(torch: Any, calls: Calls) -> None:
    model, optimizer = torch.Module(torch.Module()), torch.Optimizer()
    for is_finite in (True, False, True):
        model()
        torch.GradScaler().step(optimizer=optimizer, is_finite=is_finite)
    assert outline(calls) == "0[f o] 1[f o] 2[f o]"


def test_an_update_that_is_compiled_whole_is_seen_in_the_parameters(torch: Any, calls: Calls) -> None:
    model, optimizer = torch.Module(torch.Module()), torch.Optimizer()
    for index in range(5):
        model()
        torch.backward()
        optimizer.param_groups[0]["params"][0]._version += index % 2
    assert outline(calls) == "0[f b f b] 1[f b f b] 2[f b"


@pytest.mark.parametrize(("module", "last"), [("torch.utils.data", ""), ("their_own", " 2[d]")])
def test_the_end_of_an_epoch_leaves_no_step_open(torch: Any, calls: Calls, module: str, last: str) -> None:
    model, optimizer = torch.Module(torch.Module()), torch.Optimizer()
    for _ in torch.Loader(2, module):
        model()
        optimizer.step()
    assert outline(calls) == "0[f o] 1[d f o]" + last


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_an_exception_passes_through_and_ends_the_step(torch: Any, calls: Calls, error: Any) -> None:
    def fail() -> None:
        raise error

    model, optimizer = torch.Module(torch.Module()), torch.Optimizer()
    with pytest.raises(error):
        optimizer.step(lambda: model(fail))
    assert model(lambda: 7) == optimizer.step(lambda: 7) == 7
    assert outline(calls) == "0[o(f)] 0[f o]"


def test_an_error_of_ours_costs_a_line_and_leaves_nothing_open(torch: Any, calls: Calls, capsys: Any) -> None:
    model, optimizer = torch.Module(torch.Module()), torch.Optimizer()
    for _ in range(2):
        assert optimizer.step(lambda: (vars(torch).pop("TracingContext", 0), model(lambda: 7))[1]) == 7
    assert outline(calls) == "0[o(])"
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize("where", ["worker", "tracing_context", "is_traced"])
def test_nothing_happens_in_a_loaders_worker_or_the_compiler(torch: Any, calls: Calls, where: str) -> None:
    torch.Optimizer()
    setattr(torch, where, True)
    run(torch, "dfb0 dfb0")
    assert calls == []


def test_only_the_thread_that_trains_begins_steps(torch: Any, calls: Calls) -> None:
    def elsewhere(function: Any) -> None:
        thread = threading.Thread(target=function)
        thread.start()
        thread.join()

    run(torch, "fb0")
    elsewhere(lambda: run(torch, "df"))
    assert outline(calls) == "0[f b o]"
    elsewhere(lambda: run(torch, "fb0 fb0"))
    assert outline(calls).endswith("2[f b o]")


def test_steps_of_the_programs_own_are_left_alone(torch: Any, calls: Calls) -> None:
    run(torch, "fb0")
    with rocm_otel.step("evaluation"):
        run(torch, "df")
    run(torch, "fb0")
    with rocm_otel.step("own"):
        run(torch, "fb0 fb0")
    run(torch, "dfb0")
    assert outline(calls) == "0[f b o] evaluation[] 1[f b o] own[]"


def test_trace_optimizer_stops_the_automatic_steps(torch: Any, calls: Calls) -> None:
    handle = SimpleNamespace(remove=lambda: None)
    hooked: Any = SimpleNamespace(
        register_step_post_hook=lambda _: handle, register_forward_pre_hook=lambda _: handle
    )
    with rocm_otel.trace_optimizer(hooked, model=hooked):
        run(torch, "dfb0 dfb0")
    assert calls == []


def test_a_step_without_an_update_ends_by_itself(
    torch: Any, calls: Calls, monkeypatch: pytest.MonkeyPatch
) -> None:
    timers: list[Any] = []
    slept: list[float] = []
    clock = SimpleNamespace(monotonic=lambda: sum(slept), sleep=slept.append)
    threads = SimpleNamespace(start_new_thread=lambda function, _: timers.append(function))
    monkeypatch.setattr(_torch_iterations, "time", clock)
    monkeypatch.setattr(_torch_iterations, "_thread", threads)
    run(torch, "fb0 f")
    timers.pop()()
    assert (outline(calls), sum(slept), timers) == ("0[f b o] 1[f]", 600, [])
    run(torch, "fb fb0 fb0")
    assert (outline(calls), len(timers)) == ("0[f b o] 1[f] 1[o] 2[f b o]", 1)
