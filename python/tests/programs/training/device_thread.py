# mypy: allow-untyped-defs, allow-untyped-calls, allow-subclassing-any
"""Trains on a device that is defined in Python, for which autograd starts its thread as it does for a GPU."""

import contextlib
import pathlib

import parts
import torch
from opentelemetry import trace
from parts import Work
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

import rocm_otel


def empty(size, *_, **__):
    return torch._C._acc.create_empty_tensor(size, torch.float32)


_setup_privateuseone_for_python_backend("gpu")
for name in ("empty.memory_format", "empty_strided"):
    torch.library.impl(f"aten::{name}", "privateuseone")(empty)


class Layer(torch.autograd.Function):
    @staticmethod
    def forward(context, x, during_backward):
        parts.launch(Work.FORWARD)
        context.device, context.during_backward = x.device, during_backward
        return torch.empty(1, device="gpu")

    @staticmethod
    def backward(context, _):
        assert pathlib.Path("/proc/thread-self/comm").read_text() == "pt_autograd_0\n"
        parts.launch(Work.BACKWARD)
        context.during_backward()
        return torch.empty(1, device=context.device), None


class Model(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(1, device=device))

    def forward(self, during_backward):
        return Layer.apply(self.weight, during_backward)


class Optimizer(torch.optim.Optimizer):
    def step(self):
        parts.launch(Work.UPDATE)


def iterate(device="gpu", during_backward=lambda: None, around_backward=contextlib.nullcontext):
    loss = Model(device)(during_backward)
    with around_backward():
        loss.backward(torch.empty(1, device="gpu"))
    if during_backward != optimizer.step:
        optimizer.step()
    parts.end_iteration()


def launch_at_the_end():
    """DDP and FSDP finish their reductions in this way."""
    torch.autograd.Variable._execution_engine.queue_callback(lambda: parts.launch(Work.OTHER))


def own_span():
    return trace.use_span(trace.NonRecordingSpan(trace.SpanContext(7, 7, False, trace.TraceFlags(1))))


with parts.printed_warnings():
    rocm_otel.instrument()
    optimizer = Optimizer([torch.zeros(1)], {})
    iterate()
    iterate(during_backward=launch_at_the_end)
    iterate(during_backward=optimizer.step)
    iterate(around_backward=own_span)
    with contextlib.suppress(ZeroDivisionError):
        iterate(during_backward=lambda: 1 / 0)
    iterate()
    iterate(device="cpu")
