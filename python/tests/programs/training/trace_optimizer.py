"""Trains with the real PyTorch, on the CPU. Hooks launch kernel 10 + N in each part of iteration N."""

import sys
import threading

import torch
from one_kernel import launch

import rocm_otel

size = 0


def launch_elsewhere(*_: object) -> None:
    """On a GPU, autograd runs the backward pass in a thread of its own."""
    thread = threading.Thread(target=launch, args=(size,))
    thread.start()
    thread.join()


model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model.register_forward_hook(lambda *_: launch(size))
model.weight.register_hook(launch_elsewhere)
optimizer.register_step_pre_hook(lambda *_: launch(size))

with rocm_otel.trace_optimizer(optimizer, model=model if sys.argv[1] == "model" else None):
    for size in range(10, 13):  # noqa: B007 - the hooks read it.
        optimizer.zero_grad()
        model(torch.ones(4)).sum().backward()
        optimizer.step()
    size = 20
    model.eval()(torch.ones(4))

size = 21
optimizer.step()
