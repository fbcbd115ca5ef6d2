"""Takes the place of a model's computation in vLLM and SGLang. The folder beside it registers the plugins.

A step is one kernel, whose length on the virtual GPU grows with its tokens. The journal says which requests
each kernel served, so that a test can divide the ledger's times among them without asking rocm-otel.
"""

import ctypes
import itertools
import os
from ctypes import byref, c_size_t, c_void_p

# Every completion repeats this.
OUTPUT = b"confidential-output "
# HIP's own kernels have smaller grids than any step's.
STEP_BLOCKS, TOKEN_BLOCKS, BLOCK = 800, 16, 64
# The kernels of the captured graph.
LAYERS = 320

# No timing, and a wait that sleeps.
EVENT_FLAGS = 3


def vllm_platform():
    _set_up_process()
    return "vllm_platform.SimulatedPlatform"


def sglang_plugin():
    import sglang_model

    _set_up_process()
    sglang_model.install()


def _set_up_process():
    if "SERVING_INSTRUMENT" in os.environ:
        import rocm_otel

        rocm_otel.instrument()
    if "SERVING_FAULT" in os.environ:
        from rocm_otel import _steps

        original, calls = _steps.begin_batch, itertools.count()
        _steps.begin_batch = lambda *args: original(*args) if next(calls) < 5 else 1 / 0


def number_of(prompt):
    """A test's prompts end in their request's number. The server's own get 0."""
    digits = bytes(token % 256 for token in prompt[-4:])
    return int(digits) if digits.isdigit() else 0


def token_at(index):
    return OUTPUT[index % len(OUTPUT)]


def open_gpu(index):
    if "SERVING_BENCHMARK" in os.environ:
        from alternation import AlternatingGpu

        return AlternatingGpu(index)
    if "PLANTED_LIBRARY" in os.environ:
        from planted_gpu import PlantedGpu

        return PlantedGpu(index)
    return Gpu(index)


class Gpu:
    def __init__(self, index):
        self._hip = ctypes.CDLL(os.environ["SERVING_HIP"])
        self._journal = os.open(os.environ["SERVING_JOURNAL"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._call("hipSetDevice", index)
        self._stream = self._create("hipStreamCreate")
        self._events = itertools.cycle(
            [self._create("hipEventCreateWithFlags", EVENT_FLAGS) for _ in range(16)]
        )

    def _call(self, function, *arguments):
        if status := getattr(self._hip, function)(*arguments):
            raise RuntimeError(f"{function} failed with status {status}")

    def _create(self, function, *arguments):
        handle = c_void_p()
        self._call(function, byref(handle), *arguments)
        return handle

    def launch(self, blocks=1, block=1):
        shape = blocks, 1, 1, block, 1, 1
        self._call("hipModuleLaunchKernel", self._kernel, *shape, 0, self._stream, self._arguments, None)

    def load(self):
        module = self._create("hipModuleLoad", os.environ["SERVING_KERNELS"].encode())
        self._kernel = self._create("hipModuleGetFunction", module, b"scale")
        self._weights = self._create("hipMalloc", c_size_t(1 << 20))
        self._pinned = self._create("hipHostMalloc", c_size_t(1 << 12), 0)
        self._arguments = (c_void_p * 1)(ctypes.addressof(self._weights))
        self.launch(1, BLOCK)
        self._call("hipStreamSynchronize", self._stream)

    def capture(self):
        graph = c_void_p()
        self._call("hipStreamBeginCapture", self._stream, 0)
        for _ in range(LAYERS):
            self.launch()
        self._call("hipStreamEndCapture", self._stream, byref(graph))
        self._graph = self._create("hipGraphInstantiate", graph, None, None, c_size_t(0))

    def run(self, size, served):
        """Queues a whole step, and returns its event."""
        self.forward(size, served)
        return self.record()

    def forward(self, _size, served):
        """``served`` yields each request's number, phase and tokens."""
        served = list(served)
        parts = (f"{number}:{phase}:{tokens}" for number, phase, tokens in served)
        os.write(self._journal, f"{os.getpid()} {' '.join(parts)}\n".encode())
        self.launch(STEP_BLOCKS + TOKEN_BLOCKS * sum(tokens for _, _, tokens in served), BLOCK)

    def record(self):
        event = next(self._events)
        self._call("hipEventRecord", event, self._stream)
        return event

    def wait(self, event):
        self._call("hipEventSynchronize", event)
