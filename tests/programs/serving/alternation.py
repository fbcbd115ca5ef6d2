"""For `cargo xtask bench`: one worker runs traced and untraced in turns, and measures its own CPU time.

An untraced turn has none of the integration's hooks, no callback in HIP, and none of HIP's imports
redirected. The benchmark sends commands to the socket `SERVING_BENCHMARK`, and gets a line for each.
"""

import ctypes
import os
import random
import socket
import sys
import threading
import time
import types
from ctypes import c_size_t

from simulated_model import Gpu

import rocm_otel

# The kernels of a step before its graph and after it, unless a real model runner launches those.
PREPARING, SAMPLING = 8, 8
# A turn's first steps refill the caches, and are not measured.
LEAD_IN, MEASURED = 2, 14


def is_ours(value):
    folder = os.path.dirname(rocm_otel.__file__) + os.sep
    return isinstance(value, types.FunctionType) and value.__code__.co_filename.startswith(folder)


def find_hooks():
    """Each function that the integration has put in a class, and what was there before, or None."""
    classes = {
        value
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in ("vllm", "sglang")
        for value in list(vars(module).values())
        if issubclass(type(value), type) and not value.__module__.startswith("rocm_otel")
    }
    for owner in classes:
        for name, hook in vars(owner).items():
            original = hook
            while is_ours(original):
                original = getattr(original, "__wrapped__", None)
            if original is not hook:
                yield owner, name, hook, original


class Switch:
    def __init__(self):
        self._library = ctypes.PyDLL(os.environ["SERVING_SWITCH"])
        self._hooks = None
        self.is_traced = True

    def turn(self, is_traced):
        if self._hooks is None:
            self._hooks = list(find_hooks())
            self._library.find_bridge()
        self.is_traced = is_traced
        self._library.use_bridge(is_traced)
        for owner, name, hook, original in self._hooks:
            if wanted := hook if is_traced else original:
                setattr(owner, name, wanted)
            elif name in vars(owner):
                delattr(owner, name)


class AlternatingGpu(Gpu):
    """Its steps are like a decode: a graph of the layers, between single kernels and two small copies."""

    def __init__(self, index):
        self._switch = Switch()
        super().__init__(index)
        self._clock = time.pthread_getcpuclockid(threading.get_ident())
        self._waited = self._size = self._traced_steps = 0
        self._turns = iter(())
        # For each pair of turns, the nanoseconds of an untraced step and then those of a traced one.
        self._pairs = []
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(os.environ["SERVING_BENCHMARK"])
        listener.listen()
        threading.Thread(target=self._obey, args=[listener], daemon=True).start()

    def run(self, size, served):
        for _ in range(PREPARING):
            self.launch()
        self.forward(size, served)
        for _ in range(SAMPLING):
            self.launch()
        return self.record()

    def forward(self, size, _served):
        self._size = size
        self._traced_steps += self._switch.is_traced
        self._call("hipMemcpyHtoDAsync", self._weights, self._pinned, c_size_t(1 << 12), self._stream)
        self._call("hipGraphLaunch", self._graph, self._stream)

    def record(self):
        self._call("hipMemcpyDtoHAsync", self._pinned, self._weights, c_size_t(1 << 12), self._stream)
        return super().record()

    def wait(self, event):
        """Both servers call it once between two steps. The time for which HIP spins does not count."""
        if self._hip.hipEventQuery(event):
            start = self._now()
            super().wait(event)
            self._waited += self._now() - start
        super().wait(event)
        next(self._turns, None)

    def _now(self):
        return time.clock_gettime_ns(self._clock) - self._waited

    def _turn(self, is_traced):
        # HIP reports a kernel to the tracer that it has when the kernel ends.
        self._call("hipStreamSynchronize", self._stream)
        self._switch.turn(is_traced)

    def _alternate(self, size):
        """Takes pairs of turns for as long as the batch has this size. It yields for each step."""
        while self._size != size:
            yield
        while True:
            spent = [0, 0]
            for is_traced in random.sample([False, True], 2):
                self._turn(is_traced)
                for step in range(LEAD_IN + MEASURED):
                    if step == LEAD_IN:
                        start = self._now()
                    yield
                    if self._size != size:
                        self._turn(True)
                        return
                spent[is_traced] = (self._now() - start) / MEASURED
            self._pairs += spent

    def _obey(self, listener):
        """Commands come while the server is idle."""
        connection, _ = listener.accept()
        for line in connection.makefile():
            command, _, argument = line.strip().partition(" ")
            answer = ()
            if command == "switch":
                self._switch.turn(argument == "true")
            elif command == "alternate":
                self._size, self._pairs = 0, []
                self._turns = self._alternate(int(argument))
            elif command == "pairs":
                self._turns = iter(())
                self._switch.turn(True)
                answer = self._pairs
            elif command == "status":
                answer = os.getpid(), self._traced_steps, self._now()
            connection.sendall(f"{' '.join(map(str, answer))}\n".encode())
