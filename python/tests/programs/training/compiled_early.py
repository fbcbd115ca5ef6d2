"""Runs a compiled model before it makes an optimizer, and so before a module's call is wrapped."""

import parts
import torch

with parts.printed_warnings():
    model = torch.compile(torch.nn.Sequential(parts.Layer()), backend="eager", fullgraph=True)
    with parts.evaluation():
        model(parts.batch())
    parts.train(model, parts.sgd(model.parameters()), parts.loader(2))
    parts.print_compilations()
