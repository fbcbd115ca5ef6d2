"""A parent that never uses the GPU, and eight workers that do: workers.py LIBRARY fork|spawn|forkserver.

LIBRARY is that of registering_library.c. Once the test answers, a third of the workers end by SIGKILL,
a third by `_exit`, and the rest by returning.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
from typing import Any

WORKERS = 8


def work(library: str, number: int, barrier: Any, leave: Any) -> None:
    ctypes.CDLL(library).run_first_kernel()
    barrier.wait()
    leave.acquire()
    if number % 3 == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    if number % 3 == 1:
        os._exit(0)


def main() -> None:
    context: Any = multiprocessing.get_context(sys.argv[2])
    if interpreter := os.environ.get("WORKERS_PYTHON"):
        context.set_executable(interpreter)
    barrier, leave = context.Barrier(WORKERS + 1), context.Semaphore(0)
    workers = [context.Process(target=work, args=(sys.argv[1], n, barrier, leave)) for n in range(WORKERS)]
    for worker in workers:
        worker.start()
    barrier.wait()
    print("working", flush=True)
    sys.stdin.readline()
    for _ in workers:
        leave.release()
    for worker in workers:
        worker.join()
    print([worker.exitcode for worker in workers])


if __name__ == "__main__":
    main()
