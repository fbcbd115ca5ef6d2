"""The little of PyTorch that its integration touches, as one flat namespace."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, Callable

Inside = Callable[[], object]
_SUBMODULES = "_C _dynamo _guards autograd compiler data eval_frame fx nn optim utils"


def _nothing() -> None:
    pass


def make() -> Any:
    """New classes each time, since they get patched. A call runs the function that it is given."""

    class Module:
        def __init__(self, *children: Module) -> None:
            self.training, self._parameters, self._modules = True, (), children

        def __call__(self, inside: Inside = _nothing) -> object:
            for child in self._modules:
                child()
            return inside()

    class Optimizer:
        def __init__(self) -> None:
            self.param_groups = [{"params": [SimpleNamespace(requires_grad=True, _version=0)]}]

        def __setstate__(self, state: dict[str, Any]) -> None:
            vars(self).update(state)

        def step(self, inside: Inside = _nothing) -> object:
            return inside()

    class GradScaler:
        def step(self, optimizer: Optimizer, is_finite: bool) -> None:
            if is_finite:
                optimizer.step()

    class Loader:
        def __init__(self, batches: int, sampler_module: str = "torch.utils.data") -> None:
            sampler = type("Sampler", (list,), {"__module__": sampler_module})
            self._index_sampler, self._num_yielded = sampler(range(batches)), 0

        def __iter__(self) -> Loader:
            return self

        def __next__(self) -> None:
            if self._num_yielded == len(self._index_sampler):
                raise StopIteration
            self._num_yielded += 1

    torch: Any = SimpleNamespace(
        Module=Module,
        Optimizer=Optimizer,
        GradScaler=GradScaler,
        GraphModule=type("GraphModule", (Module,), {"parameters": lambda self: iter(self._parameters)}),
        Loader=Loader,
        _BaseDataLoaderIter=Loader,
        backward=lambda inside=_nothing: torch._engine_run_backward((), inside, accumulate_grad=True),
        _engine_run_backward=lambda roots, inside, accumulate_grad: inside(),
        Variable=SimpleNamespace(_execution_engine=None),
        _is_multithreading_enabled=lambda: False,
        has_grad=True,
        is_grad_enabled=lambda: torch.has_grad,
        worker=None,
        get_worker_info=lambda: torch.worker,
        tracing_context=None,
        TracingContext=SimpleNamespace(try_get=lambda: torch.tracing_context),
        is_traced=False,
        is_dynamo_compiling=lambda: torch.is_traced,
        _FrameAction=SimpleNamespace(DEFAULT=0, SKIP=1),
        _FrameExecStrategy=lambda *_: None,
        set_code_exec_strategy=lambda *_: None,
    )
    for name in _SUBMODULES.split():
        setattr(torch, name, torch)
    return torch
