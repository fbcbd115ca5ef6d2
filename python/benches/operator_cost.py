"""usage: operator_cost.py LIBRARY

Prints samples of the nanoseconds that the library of `benches/stacks` adds to one of PyTorch's operators.
"""

import ctypes
import sys
import time

import torch

CALLS = 20_000
set_tracking, tensor = ctypes.CDLL(sys.argv[1]).set_tracking, torch.ones(2, 2)


def timed(is_tracked: bool) -> int:
    set_tracking(is_tracked)
    start = time.thread_time_ns()
    for _ in range(CALLS):
        tensor.t()
    return time.thread_time_ns() - start


with torch.profiler.profile() as profile:
    tensor.t()
operators = len(profile.events())
for number in range(41):
    times = {is_tracked: timed(is_tracked) for is_tracked in (number % 2 == 0, number % 2 == 1)}
    print((times[True] - times[False]) / CALLS / operators)
