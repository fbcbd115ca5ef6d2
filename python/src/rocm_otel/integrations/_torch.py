"""Makes a step of each iteration of a PyTorch training loop, with a range for each of its phases.

Until the process makes an optimizer, only the optimizers' constructor is wrapped. PyTorch's own hooks are not
used: ``torch.compile`` traces them and warns of global ones, and those on a module are pickled with it.
"""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any, Callable

from ._torch_compile import adopt_module_call, is_guarded, never_compile

if TYPE_CHECKING:
    from ._integration import Function, Integration


def hook(integration: Integration) -> None:
    torch: Any = sys.modules["torch"]
    hook_optimizer = integration.guard(_hooks_of_optimizers(integration, torch))
    is_dynamo_compiling = torch.compiler.is_dynamo_compiling

    def then_hook(original: Function, is_new: bool) -> Function:
        def method(self: Any, /, *args: Any, **kwargs: Any) -> None:
            original(self, *args, **kwargs)
            if not is_dynamo_compiling():
                hook_optimizer(self, is_new)

        never_compile(torch, method)
        return method

    never_compile(torch, hook_optimizer, with_callees=True)
    integration.patch("torch.optim", "Optimizer.__init__", lambda original: then_hook(original, True))
    integration.patch("torch.optim", "Optimizer.__setstate__", lambda original: then_hook(original, False))


def _hooks_of_optimizers(integration: Integration, torch: Any) -> Callable[[Any, bool], None]:
    from_first_optimizer = functools.cache(lambda: _hook_phases(integration, torch))

    def hook_optimizer(optimizer: Any, is_new: bool) -> None:
        from ._torch_phases import OPTIMIZER

        phases, kind = from_first_optimizer(), type(optimizer)
        # PyTorch wraps `step` in the same way. A subclass inherits the mark, and `functools.wraps` copies it.
        if getattr(kind.step, "_rocm_otel_phases", None) is not phases:
            kind.step = phases.wrap(OPTIMIZER, kind.step)
            kind.step._rocm_otel_phases = phases
        if is_new:
            phases.add_optimizer(optimizer)

    return hook_optimizer


def _hook_phases(integration: Integration, torch: Any) -> Any:
    from ._torch_phases import BACKWARD, DATA, FORWARD, OPTIMIZER, Phases

    phases, module_call = Phases(integration, torch), torch.nn.Module.__call__
    # Code that has already been compiled may depend on every module's call. Only compiled ones are seen then.
    is_taken = is_guarded(module_call)
    modules, kind = ("torch._dynamo.eval_frame", "OptimizedModule") if is_taken else ("torch.nn", "Module")
    for module, path, phase in (
        ("torch.utils.data.dataloader", "_BaseDataLoaderIter.__next__", DATA),
        (modules, f"{kind}.__call__", FORWARD),
        ("torch.autograd", "_engine_run_backward", BACKWARD),
        # It skips the optimizer's own `step` if a gradient has overflowed.
        ("torch.amp", "GradScaler.step", OPTIMIZER),
    ):
        integration.patch(module, path, functools.partial(phases.wrap, phase))
    adopt_module_call(module_call, torch.nn.Module.__call__)
    return phases
