# mypy: allow-untyped-defs, allow-untyped-calls, allow-subclassing-any
"""Two iterations each under DDP, ZeRO, compiled DDP, FSDP and FSDP2, for `torchrun`."""

import contextlib
import os

import parts
import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel


def accumulate(model, optimizer):
    for index, x in enumerate(parts.loader(4)):
        loss = model(x).square().mean()
        loss.backward()
        if index % 2:
            optimizer.step()
            optimizer.zero_grad()
            parts.end_iteration(loss)


rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
with open(f"printed-{rank}", "w") as file, contextlib.redirect_stdout(file), parts.printed_warnings():
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=size)
    torch.manual_seed(rank)

    model = DistributedDataParallel(parts.Model())
    accumulate(model, parts.sgd(model.parameters()))
    if rank == 0:
        with parts.evaluation(), torch.no_grad():
            for x in parts.loader(1):
                model.module(x)

    zero = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW)
    parts.launching(zero.optim)
    parts.train(model, zero, [parts.batch()] * 2)

    model = torch.compile(DistributedDataParallel(parts.Model()), backend="aot_eager")
    parts.train(model, parts.sgd(model.parameters()), parts.loader(2))
    parts.print_compilations()

    model = FullyShardedDataParallel(parts.Model(), device_id=torch.device("cpu"))
    accumulate(model, parts.sgd(model.parameters()))

    model, mesh = parts.Model(), dist.init_device_mesh("cpu", (size,))
    for module in (model.first, model):
        fully_shard(module, mesh=mesh)
    accumulate(model, parts.sgd(model.parameters()))
    dist.barrier()
    dist.destroy_process_group()
