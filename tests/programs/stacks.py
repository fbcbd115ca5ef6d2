"""Launches from Python, each with 1,000 workgroups more than the number of its line.

The arguments are a scenario, HIP's file and that of `stacks_plugin.c`.
"""

from __future__ import annotations

import asyncio
import atexit
import ctypes
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

released, held = ctypes.CDLL(sys.argv[2]), ctypes.PyDLL(sys.argv[2])
plugin = ctypes.CDLL(sys.argv[3])
plugin.find_gemm.restype = ctypes.c_void_p
gemm = ctypes.c_void_p(plugin.find_gemm())
pointer = ctypes.c_void_p()
kernel_arguments = (ctypes.c_void_p * 1)(ctypes.addressof(pointer))
launch = released.hipModuleLaunchKernel


def here() -> tuple[Any, ...]:
    return gemm, 1_000 + sys._getframe(1).f_lineno, 1, 1, 64, 1, 1, 0, None, kernel_arguments, None


class Model:
    def __init__(self) -> None:
        launch(*here())

    def forward(self) -> None:
        launch(*here())
        held.hipModuleLaunchKernel(*here())


def generator() -> Iterator[int]:
    for _ in range(2):
        yield launch(*here())


async def coroutine() -> None:
    await asyncio.sleep(0)
    launch(*here())


def größe_数() -> None:
    launch(*here())


def kinds() -> None:
    # Often enough for the interpreter to specialise each call.
    for _ in range(100):
        Model().forward()
        list(generator())
        größe_数()
    asyncio.run(coroutine())
    threads = [threading.Thread(target=Model) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    # The launch itself is called from a file of the standard library.
    threading.Timer(0, launch, here()).run()


def innermost() -> None:
    plugin.run_plugin(gemm)


def through_c(function: Callable[[], None]) -> None:
    plugin.call_back(ctypes.CFUNCTYPE(None)(function))


def middle() -> None:
    through_c(innermost)


def mixed() -> None:
    through_c(middle)


def descend(depth: int) -> None:
    if depth:
        descend(depth - 1)
    else:
        launch(*here())


def recursion() -> None:
    sys.setrecursionlimit(10_000)
    for depth in range(0, 3_000, 50):
        descend(depth)


def generated() -> None:
    """Each function is freed before the next is compiled, so it usually gets the same address."""
    for number in range(1, 300):
        source = "\n" * (number % 7) + f"def made_{number % 5}():" + "\n" * number + "    launch(*here())"
        names: dict[str, Any] = {"launch": launch, "here": here}
        exec(compile(source, f"made_{number % 3}.py", "exec"), names)
        names.pop(f"made_{number % 5}")()


def shutdown() -> None:
    """Daemon threads are in HIP, without the GIL, while the interpreter frees their frames."""

    def forever() -> None:
        while True:
            descend(100)

    class Destructed:
        last = functools.partial(launch, *here())

        def __del__(self) -> None:
            type(self).__dict__["last"]()

    atexit.register(Model)
    globals()["destructed"] = Destructed()
    for _ in range(4):
        threading.Thread(target=forever, daemon=True).start()
    time.sleep(0.05)


globals()[sys.argv[1]]()
released.hipDeviceSynchronize()
print("done")
