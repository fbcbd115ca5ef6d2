"""Keeps our wrappers out of ``torch.compile``, without importing it.

Dynamo meets a wrapper in two ways. Where it traces a caller, ``is_dynamo_compiling()`` is true and the
wrapper only calls the original. Where the wrapper really runs, as after a graph break, Dynamo would compile
its frame, unless it is marked here. ``torch.compiler.disable`` would not do, since it is a graph break itself.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._integration import Function


def never_compile(torch: Any, *functions: Function, with_callees: bool = False) -> None:
    frames = torch._C._dynamo.eval_frame
    actions = frames._FrameAction
    strategy = frames._FrameExecStrategy(actions.SKIP, actions.SKIP if with_callees else actions.DEFAULT)
    for function in functions:
        frames.set_code_exec_strategy(function.__code__, strategy)


def adopt_module_call(original: Function, wrapper: Function) -> None:
    """Dynamo goes straight to a module's ``forward`` only if ``__call__`` is what it was at its import."""
    for name in ("torch._dynamo.utils", "torch._dynamo.variables.nn_module"):
        module: Any = sys.modules.get(name)
        if getattr(module, "unpatched_nn_module_call", None) is original:
            module.unpatched_nn_module_call = wrapper
