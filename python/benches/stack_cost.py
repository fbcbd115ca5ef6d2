"""usage: stack_cost.py LIBRARY KIND DEPTH

Has the library of `benches/stacks` time a stack of DEPTH functions, each from a file of its own.
"""

import ctypes
import functools
import sys
from typing import Any

kind, depth = int(sys.argv[2]), int(sys.argv[3])
inner: Any = functools.partial(ctypes.CDLL(sys.argv[1]).time_stack, kind, depth)
# The module is a frame too.
for number in range(depth - 1):
    names = {"inner": inner}
    file = f"/opt/venv/lib/python3/site-packages/framework/models/layers/module_{number}.py"
    exec(compile(f"def forward_{number}():\n    return inner()", file, "exec"), names)
    inner = names[f"forward_{number}"]
inner()
