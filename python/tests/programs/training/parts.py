# mypy: allow-untyped-defs, allow-untyped-calls, allow-subclassing-any
"""Parts of a training program for PyTorch's CPU build, each of which launches a real HIP kernel.

A kernel's size says what launched it, and in which iteration. Programs print what tracing must not change.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch

import hip

Work = enum.IntEnum("Work", "LOAD FORWARD BACKWARD UPDATE EVALUATE OTHER")

_held = contextlib.ExitStack()
_kernel = hip.Module("KERNEL touch(float *x) { x[ITEM] = 1; }").kernel("touch")
_stream = hip.Stream()
_vector = _held.enter_context(hip.vector(1_000))
_iteration = 0
_is_evaluating = False
torch.manual_seed(0)


def launch(work: Work) -> None:
    _stream.launch(_kernel, 10 * _iteration + (Work.EVALUATE if _is_evaluating else work), _vector)
    _stream.synchronize()


def end_iteration(*results: Any) -> None:
    global _iteration
    print(_iteration, *(result.tolist() for result in results), flush=True)
    _iteration += 1


@contextlib.contextmanager
def evaluation() -> Iterator[None]:
    global _is_evaluating
    _is_evaluating = True
    yield
    _is_evaluating = False


@contextlib.contextmanager
def printed_warnings() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    texts = (re.sub(r"\d+", "N", str(warning.message))[:100] for warning in caught)
    print(collections.Counter(texts), flush=True)


def _copy(x: torch.Tensor, work: int) -> torch.Tensor:
    launch(Work(work))
    return x.clone()


def _touch(x: torch.Tensor) -> None:
    launch(Work.UPDATE)


copy = torch.library.custom_op("tests::copy", _copy, mutates_args=())
copy.register_fake(lambda x, work: torch.empty_like(x))
copy.register_autograd(lambda _, gradient: (copy(gradient, int(Work.BACKWARD)), None))
touch = torch.library.custom_op("tests::touch", _touch, mutates_args=("x",))
_FORWARD, _SCRATCH = int(Work.FORWARD), torch.zeros(1)


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.second(copy(self.first(x), _FORWARD).tanh())


class Layer(Model):
    """As in Hugging Face's models, Dynamo has to trace this one's way through `Module.__call__`."""

    def __call__(self, x: torch.Tensor) -> Any:
        return super().__call__(x)


def launching(optimizer: Any) -> Any:
    """Makes each of the optimizer's updates launch a kernel."""
    optimizer.register_step_pre_hook(lambda *_: touch(_SCRATCH))
    return optimizer


def sgd(parameters: Iterable[torch.Tensor], lr: float = 0.1) -> Any:
    return launching(torch.optim.SGD(parameters, lr=lr))


def _collate(rows: list[torch.Tensor]) -> torch.Tensor:
    launch(Work.LOAD)
    return torch.stack(rows)


def loader(batches: int) -> Any:
    return torch.utils.data.DataLoader(torch.randn(2 * batches, 4), 2, shuffle=True, collate_fn=_collate)


def batch() -> torch.Tensor:
    return torch.randn(2, 4)


def train(model: Any, optimizer: Any, batches: Iterable[torch.Tensor]) -> None:
    for x in batches:
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        end_iteration(loss)


def print_compilations() -> None:
    counters = torch._dynamo.utils.counters
    print(
        dict(counters["frames"]), dict(counters["stats"]), sum(counters["graph_break"].values()), flush=True
    )
