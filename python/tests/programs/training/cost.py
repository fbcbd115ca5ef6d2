# mypy: allow-untyped-defs, allow-untyped-calls, allow-subclassing-any
"""Prints the CPU time that automatic steps add to an iteration. Run it under `rocm-otel run`."""

import statistics
import time

import parts
import torch

ITERATIONS, ROUNDS, LAYERS = 100, 60, 200

weight = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(weight.parameters(), lr=0)
WRAPPERS = [
    (owner, name, getattr(owner, name))
    for owner, name in (
        (torch.utils.data.dataloader._BaseDataLoaderIter, "__next__"),
        (torch.nn.Module, "__call__"),
        (torch.autograd, "_engine_run_backward"),
        (torch.optim.SGD, "step"),
    )
]


def microseconds(model, is_wrapped):
    for owner, name, wrapper in WRAPPERS:
        setattr(owner, name, wrapper if is_wrapped else wrapper.__wrapped__)
    start = time.thread_time()
    for x in torch.utils.data.DataLoader(torch.ones(ITERATIONS, 4)):
        model(x).sum().backward()
        optimizer.step()
    return (time.thread_time() - start) / ITERATIONS * 1e6


parts.launch(parts.Work.OTHER)
for layers in (0, LAYERS):
    model = torch.nn.Sequential(weight, *[torch.nn.Identity()] * layers)
    added = [microseconds(model, True) - microseconds(model, False) for _ in range(ROUNDS)]
    print(f"{layers + 2} modules: {statistics.median(added):.0f} µs")
