"""What the package adds to a span of the stock SDK, and to a switch of asyncio tasks.

Run it with the bridge loaded. Blocks with and without the package alternate in one process. Each round prints
the difference of their medians, in nanoseconds of the thread's CPU time.
"""

from __future__ import annotations

import argparse
import asyncio
import statistics
import sys
import time
from typing import Callable

from opentelemetry.sdk.trace import TracerProvider

import rocm_otel

PAIRS = 100
BLOCK = 100

tracer = TracerProvider().get_tracer("benchmark")


def spans(count: int) -> float:
    """Each is made current and ended under a parent, so that leaving it has a span to restore."""
    with tracer.start_as_current_span("parent"):
        start = time.thread_time_ns()
        for _ in range(count):
            with tracer.start_as_current_span("child"):
                pass
        return (time.thread_time_ns() - start) / count


def switches(count: int) -> float:
    async def task() -> float:
        with tracer.start_as_current_span("task"):
            start = time.thread_time_ns()
            for _ in range(count):
                await asyncio.sleep(0)
            return (time.thread_time_ns() - start) / count

    return asyncio.run(task())


def added(block: Callable[[int], float]) -> float:
    times: dict[bool, list[float]] = {False: [], True: []}
    for pair in range(PAIRS):
        for instrumented in (False, True) if pair % 2 else (True, False):
            if instrumented:
                rocm_otel.instrument()
            block(BLOCK)  # The interpreter specialises again after each change of the hooks.
            times[instrumented].append(block(BLOCK))
            rocm_otel.uninstrument()
    return statistics.median(times[True]) - statistics.median(times[False])


def main() -> None:
    blocks = {"span": spans, "switch": switches}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=blocks)
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    if not rocm_otel.instrument():
        sys.exit("the bridge is not loaded: start this under `rocm-otel run`")
    rocm_otel.uninstrument()
    for _ in range(arguments.rounds):
        print(f"{added(blocks[arguments.what]):.0f}")


if __name__ == "__main__":
    main()
