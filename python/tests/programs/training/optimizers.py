# mypy: allow-untyped-defs, allow-untyped-calls, allow-subclassing-any
"""Three iterations each of five ways to use optimizers, none with a loader to show their bounds."""

import math

import parts
import torch


def adversarial():
    generator, critic = parts.Model(), parts.Model()
    for_generator, for_critic = parts.sgd(generator.parameters()), parts.sgd(critic.parameters())
    for _ in range(3):
        fake = generator(parts.batch())
        for_critic.zero_grad()
        critic(fake.detach()).mean().backward()
        for_critic.step()
        for_generator.zero_grad()
        loss = -critic(fake).mean()
        loss.backward()
        for_generator.step()
        parts.end_iteration(loss)


def muon_and_adamw():
    model = parts.Model()
    muon = parts.launching(torch.optim.Muon(each for each in model.parameters() if each.dim() == 2))
    adamw = parts.launching(torch.optim.AdamW(each for each in model.parameters() if each.dim() == 1))
    for _ in range(3):
        model.zero_grad()
        loss = model(parts.batch()).square().mean()
        loss.backward()
        muon.step()
        adamw.step()
        parts.end_iteration(loss)


def closure():
    model, x = parts.Model(), parts.batch()
    optimizer = parts.launching(torch.optim.LBFGS(model.parameters(), lr=0.1, max_iter=2, max_eval=3))

    def evaluate():
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        return loss

    for _ in range(3):
        parts.end_iteration(optimizer.step(evaluate))


def skipped_update():
    model, scaler = parts.Model(), torch.amp.GradScaler("cpu")
    optimizer = parts.sgd(model.parameters())
    for factor in (1, math.inf, 1):
        optimizer.zero_grad()
        loss = model(parts.batch()).square().mean() * factor
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        parts.end_iteration(loss)


def in_backward():
    model = parts.Model()
    optimizers = {each: parts.sgd([each]) for each in (model.first.weight, model.second.weight)}

    def update(parameter):
        optimizers[parameter].step()
        optimizers[parameter].zero_grad()

    for parameter in optimizers:
        parameter.register_post_accumulate_grad_hook(update)
    for _ in range(3):
        loss = model(parts.batch()).square().mean()
        loss.backward()
        parts.end_iteration(loss)


with parts.printed_warnings():
    for way in (adversarial, muon_and_adamw, closure, skipped_update, in_backward):
        way()
