# mypy: allow-untyped-defs, allow-untyped-calls, allow-subclassing-any
"""A usual loop: epochs of accumulated gradients, a schedule, evaluation and checkpoints."""

import copy
import hashlib
import io
import pickle
import subprocess
import sys

import cloudpickle  # type: ignore[import-not-found]
import parts
import torch
from parts import Work
from torch.utils.checkpoint import checkpoint


class OwnOptimizer(torch.optim.SGD):
    def step(self, closure=None):
        return super().step(closure)


class Recomputed(torch.nn.Sequential):
    def forward(self, x):
        return checkpoint(self[0], x.requires_grad_(), use_reentrant=True)


def save(*objects):
    file = io.BytesIO()
    torch.save([model, *(each.state_dict() for each in objects)], file)
    print(hashlib.sha256(file.getvalue()).hexdigest(), [len(pickle.dumps(each)) for each in objects])
    print([sorted(vars(copy.deepcopy(each))) for each in objects])


def evaluate():
    with parts.evaluation():
        with torch.no_grad():
            for x in parts.loader(1):
                model(x)
        model.eval()
        for x in parts.loader(1):
            criterion(model(x), x)
        model.train()


with parts.printed_warnings():
    model, criterion = parts.Model(), torch.nn.MSELoss()
    evaluate()
    # Until there is an optimizer, a module's call is PyTorch's own.
    print(torch.nn.Module.__call__.__code__.co_filename)
    optimizer = parts.launching(torch.optim.AdamW(model.parameters()))
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    evaluate()
    for _ in range(2):
        for index, x in enumerate(parts.loader(4)):
            loss = criterion(model(x), x)
            loss.backward()
            if index % 2:
                parts.launch(Work.OTHER)  # As clipping would.
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
                parts.end_iteration(loss)
        parts.launch(Work.OTHER)
        evaluate()
        save(model, optimizer)

    # A restored optimizer, a loader with a worker, and a layer that runs again in the backward pass.
    model, optimizer = pickle.loads(pickle.dumps((model, optimizer)))
    workers = torch.utils.data.DataLoader(torch.randn(4, 4), 2, num_workers=1)
    parts.train(Recomputed(model), parts.launching(optimizer), workers)

    # Ray sends a script's classes to processes that may have no rocm-otel.
    sent = cloudpickle.dumps(OwnOptimizer(model.parameters()))
    program = "import pickle, sys; pickle.load(sys.stdin.buffer).step()"
    subprocess.run([sys.executable, "-c", program], input=sent, env={}, check=True)
