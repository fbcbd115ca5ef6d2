"""Keeps our wrappers out of ``torch.compile``, without importing it.

Dynamo meets a wrapper in two ways. Where it traces a caller, ``is_dynamo_compiling()`` is true and the
wrapper only calls the original. Where the wrapper really runs, as after a graph break, Dynamo would compile
its frame, unless it is marked here. ``torch.compiler.disable`` would be a graph break itself.
"""

from __future__ import annotations

import contextlib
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


def is_compilers_graph(torch: Any, module: Any) -> bool:
    """Some back ends run any phase as a module. Unlike a traced model, it takes parameters as arguments."""
    return isinstance(module, torch.fx.GraphModule) and next(module.parameters(), None) is None


def is_guarded(function: Function) -> bool:
    """Whether some compiled code would be compiled again if ``function`` were replaced."""
    with contextlib.suppress(Exception):  # Dynamo may not even be imported.
        entries_of = sys.modules["torch._dynamo.eval_frame"]._debug_get_cache_entry_list
        codes = (code() for code in sys.modules["torch._dynamo.convert_frame"].input_codes.seen)
        guards = (str(entry.guard_manager) for code in codes if code for entry in entries_of(code))
        return any(str(id(function.__code__)) in text for text in guards)
    return False


def adopt_module_call(original: Function, wrapper: Function) -> None:
    """Dynamo goes straight to a module's ``forward`` only if ``__call__`` is what it was at its import."""
    for name in ("torch._dynamo.utils", "torch._dynamo.variables.nn_module"):
        module: Any = sys.modules.get(name)
        if getattr(module, "unpatched_nn_module_call", None) is original:
            module.unpatched_nn_module_call = wrapper
