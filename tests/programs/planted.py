"""The steps of `planted.c` in Python, which adds the garbage collector to their causes."""

import ctypes
import gc
import os

import rocm_otel

planted = ctypes.CDLL(os.environ["PLANTED_LIBRARY"])
heap: list[list[int]] = [[] for _ in range(200_000)]
collect = ctypes.CFUNCTYPE(None)(gc.collect)
planted.planted_open(None, collect)
for _ in range(int(os.environ["PLANTED_STEPS"])):
    planted.planted_plan()
    with rocm_otel.step("batch"):
        planted.planted_work()
        planted.hipStreamSynchronize(None)
