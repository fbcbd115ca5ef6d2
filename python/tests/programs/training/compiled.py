# mypy: allow-untyped-defs, allow-untyped-calls, allow-subclassing-any, allow-untyped-decorators
"""Two iterations each of several ways to use `torch.compile`, on the back end that the argument names."""

import functools
import sys

import parts
import torch

compiled = functools.partial(torch.compile, backend=sys.argv[1])


class Descent(torch.optim.Optimizer):
    """Unlike most of PyTorch's, its update has no graph break."""

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.sub_(parameter.grad, alpha=0.1)


def wrapped_model():
    layers = torch.nn.Sequential(parts.Layer(), torch.nn.Linear(4, 4))
    layers[1].register_forward_hook(lambda module, inputs, output: output * 2)
    model = compiled(layers, fullgraph=True)
    parts.train(model, parts.sgd(model.parameters()), parts.loader(2))


def model_in_place():
    model = parts.Model()
    optimizer = parts.sgd(model.parameters())
    model.compile(backend=sys.argv[1], fullgraph=True)
    parts.train(model, optimizer, parts.loader(2))


def update_alone():
    model = parts.Model()
    optimizer = parts.launching(torch.optim.AdamW(model.parameters(), lr=torch.tensor(0.1)))
    torch.optim.lr_scheduler.StepLR(optimizer, 1)
    optimizer.step = compiled(optimizer.step)
    parts.train(model, optimizer, parts.loader(2))


def update_in_one_graph():
    model = parts.Model()
    optimizer = parts.launching(Descent(model.parameters(), {}))
    update = compiled(lambda: optimizer.step(), fullgraph=True)
    for x in parts.loader(2):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        update()
        parts.end_iteration(loss)


def backward_pass():
    with torch._dynamo.config.patch(compiled_autograd=True):
        whole_iteration(parts.loader(2))
    # Dynamo is then also shown hundreds of SymPy's frames, whose number varies between runs.
    torch._dynamo.utils.counters["frames"].clear()


def whole_iteration(batches):
    model = parts.Model()
    optimizer = parts.sgd(model.parameters())

    @compiled
    def iterate(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    for x in batches:
        parts.end_iteration(iterate(x))


with parts.printed_warnings():
    for way in (
        wrapped_model,
        model_in_place,
        update_alone,
        update_in_one_graph,
        lambda: whole_iteration(parts.loader(2)),
        backward_pass,
        lambda: whole_iteration([parts.batch()] * 3),
    ):
        way()
        parts.print_compilations()
        torch._dynamo.reset()
