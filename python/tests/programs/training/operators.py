# mypy: allow-untyped-defs, allow-untyped-calls, allow-subclassing-any
"""Trains with matrix products that launch real HIP kernels, as those of a ROCm build do.

The arguments are HIP's file, that of `stacks_plugin.c`, and a scenario with its own.
"""

import ctypes
import sys
import time
import warnings

import torch

hip, plugin = ctypes.CDLL(sys.argv[1]), ctypes.CDLL(sys.argv[2])
plugin.find_gemm.restype = ctypes.c_void_p
gemm, stream, pointer = ctypes.c_void_p(plugin.find_gemm()), ctypes.c_void_p(), ctypes.c_void_p()
hip.hipStreamCreate(ctypes.byref(stream))
arguments = (gemm, 1001, 1, 1, 64, 1, 1, 0, stream, (ctypes.c_void_p * 1)(ctypes.addressof(pointer)), None)

# This stands for PyTorch's own code, so it is not in the program's file.
BACKEND = """
def addmm(bias, a, b, *, beta=1, alpha=1, out=None):
    return torch.add(beta * bias, alpha * mm(a, b), out=out)

def mm(a, b, *, out=None):
    assert hip.hipModuleLaunchKernel(*arguments) == 0
    return torch.sum(a.unsqueeze(2) * b, 1, out=out)

library = torch.library.Library("aten", "IMPL")
for function in addmm, mm:
    for overload in "", ".out":
        library.impl(function.__name__ + overload, function, "CPU")
"""
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    exec(compile(BACKEND, "<backend>", "exec"))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(4, 4), torch.nn.Parameter(torch.randn(4, 4))

    def forward(self, x):
        hidden = self.first(x).tanh()
        return hidden @ self.second


def step(model):
    loss = model(torch.ones(2, 4)).square().mean()
    loss.backward()
    return loss.item()


def eager():
    model = Model()
    print([step(model) for _ in range(3)])


def captured():
    graph, executable = ctypes.c_void_p(), ctypes.c_void_p()
    assert hip.hipStreamBeginCapture(stream, 0) == 0
    step(Model())
    assert hip.hipStreamEndCapture(stream, ctypes.byref(graph)) == 0
    assert hip.hipGraphInstantiate(ctypes.byref(executable), graph, None, None, 0) == 0
    for _ in range(3):
        assert hip.hipGraphLaunch(executable, stream) == 0


def compiled(backend):
    model = torch.compile(Model(), backend=backend, fullgraph=True)
    print([step(model) for _ in range(3)], dict(torch._dynamo.utils.counters["stats"]))


def long():
    """Repeats a step, with many operators between, until tracking stops. Then it launches from a new line."""
    callbacks = ctypes.CDLL("libtorch_cpu.so")._ZN2at27getStepCallbacksUnlessEmptyENS_11RecordScopeE

    def is_tracked():
        # An empty `std::optional` leaves its place all zeros.
        result = (ctypes.c_uint8 * 256)()
        callbacks(result, 0)
        return any(result)

    def print_state():
        print("tracked" if is_tracked() else "untracked", flush=True)

    model, x, deadline = Model(), torch.ones(2, 2), time.monotonic() + 100
    print_state()
    untracked_steps = 0
    while untracked_steps < 20 and time.monotonic() < deadline:
        untracked_steps += not is_tracked()
        step(model)
        for _ in range(5_000):
            x.t()
    print_state()
    for _ in range(20):
        torch.mm(x, x)
        time.sleep(0.1)
    print_state()


torch.manual_seed(0)
globals()[sys.argv[3]](*sys.argv[4:])
hip.hipDeviceSynchronize()
