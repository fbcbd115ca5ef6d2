"""What a step with 256 requests costs the Python thread, from the list of requests to the step's end.

Run it with the bridge loaded and ``examples/python`` on the path. Each round prints the median of its steps,
in microseconds of the thread's CPU time. A step launches one kernel, whose own cost is measured apart and
taken off.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
import sys
import time
from collections.abc import Hashable
from typing import Callable

import hip
import rocm_otel
from rocm_otel._steps import begin_batch, end_step
from rocm_otel.integrations._serving import Origin, ServedRequests

REQUESTS = 256
STEPS = 200

headers = [f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-01" for _ in range(REQUESTS)]
served = ServedRequests(is_first_rank=True)
tokens: dict[Hashable, int] = dict.fromkeys(headers, 1)


def through_api(launch: Callable[[], None]) -> None:
    with rocm_otel.step("batch", None, [rocm_otel.Request(header, "decode", 1) for header in headers]):
        launch()


def through_integration(launch: Callable[[], None]) -> None:
    token = begin_batch(time.monotonic_ns(), tokens, served.packed, ())
    launch()
    end_step(token)


def main() -> None:
    ways = {"api": through_api, "integration": through_integration}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("way", choices=ways)
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    if not rocm_otel.available():
        sys.exit("the bridge is not loaded: start this under `rocm-otel run`")
    for header in headers:
        served.admit(header, Origin.of(header, None, time.time_ns()))
    with contextlib.ExitStack() as held:
        kernel = hip.Module("KERNEL touch(float *x) { x[ITEM] = 1; }").kernel("touch")
        stream, vector = hip.Stream(), held.enter_context(hip.vector(64))

        def cost(step: Callable[[Callable[[], None]], None]) -> int:
            start = time.thread_time_ns()
            step(lambda: stream.launch(kernel, 1, vector))
            end = time.thread_time_ns()
            stream.synchronize()
            return end - start

        for _ in range(arguments.rounds):
            added = (cost(ways[arguments.way]) - cost(lambda launch: launch()) for _ in range(STEPS))
            print(f"{statistics.median(added) / 1000:.1f}")


if __name__ == "__main__":
    main()
