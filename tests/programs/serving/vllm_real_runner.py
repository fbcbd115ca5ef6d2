"""vLLM's own GPU worker and model runner, as ROCm has them. Only what would run on the GPU is replaced.

The tensors are on the CPU. Each of the runner's Triton kernels launches a HIP kernel, which computes nothing,
so the few results that the host reads are filled in here.
"""

# It replaces PyTorch's streams and events with placeholders, and so has to come first.
import vllm.v1.worker.cpu.shm  # isort: skip

import contextlib
import sys

import numpy
import torch
from simulated_model import OUTPUT, number_of, open_gpu
from vllm.triton_utils import triton
from vllm.v1.worker import gpu_worker
from vllm.v1.worker.cpu.buffer_utils import UvaBuffer
from vllm.v1.worker.gpu import buffer_utils, model_runner
from vllm.v1.worker.worker_base import CompilationTimes

TOKENS = numpy.array(list(OUTPUT))


class Kernel:
    """Is launched as Triton's are. ``fill`` is given the arguments."""

    def __init__(self, gpu, fill=None):
        self._gpu, self._fill = gpu, fill

    def __getitem__(self, _grid):
        return self._launch

    def _launch(self, *args, **_):
        self._gpu.launch()
        if self._fill:
            self._fill(*args)


class Event:
    def __init__(self, gpu):
        self._gpu = gpu

    def record(self, _stream=None):
        self._event = self._gpu.record()

    def synchronize(self):
        self._gpu.wait(self._event)


class Runner(model_runner.GPUModelRunner):
    def __init__(self, config, device, gpu):
        self.gpu = gpu
        self._prompts = {}
        fills = {
            "_combine_sampled_and_draft_tokens_kernel": self._fill_logits_indices,
            "_gumbel_combine_kernel": self._fill_tokens,
            "_get_num_sampled_and_rejected_kernel": self._fill_counts,
        }
        for name, module in list(sys.modules.items()):
            if name.startswith("vllm.v1.worker."):
                for kernel in [it for it in vars(module) if it.startswith("_") and it.endswith("_kernel")]:
                    setattr(module, kernel, Kernel(gpu, fills.get(kernel)))
        triton.next_power_of_2 = vllm.utils.math_utils.next_power_of_2
        buffer_utils.NonUvaBuffer = UvaBuffer
        super().__init__(config, device)
        torch.Event = lambda **_: Event(gpu)

    def load_model(self, *args, **kwargs):
        self.gpu.load()
        super().load_model(*args, **kwargs)
        hidden = torch.zeros(self.max_num_tokens, 1)
        logits = torch.zeros(self.max_num_reqs, self.vocab_size)
        self.model.forward = lambda positions, **_: self._forward() or hidden[: len(positions)]
        self.model.compute_logits = lambda states: logits[: len(states)]

    def capture_model(self):
        self.gpu.capture()

    def add_requests(self, step):
        self._prompts.update((new.req_id, new.prompt_token_ids) for new in step.scheduled_new_reqs)
        super().add_requests(step)

    def prepare_inputs(self, *args, **kwargs):
        self._batch = super().prepare_inputs(*args, **kwargs)
        return self._batch

    def _forward(self):
        self.gpu.forward(self._batch.num_reqs, self._served())

    def _served(self):
        batch = self._batch
        for key, is_prefill, tokens in zip(batch.req_ids, batch.is_prefilling_np, batch.num_scheduled_tokens):
            yield number_of(self._prompts[key]), "prefill" if is_prefill else "decode", int(tokens)

    def _lengths(self):
        return self._batch.num_computed_tokens_np + self._batch.num_scheduled_tokens

    def _fill_logits_indices(self, *args):
        args[-1].numpy()[:] = 0

    def _fill_tokens(self, _argmax, _argmax_stride, _max, _max_stride, sampled, *_):
        generated = self._lengths() - self.req_states.prompt_len.np[self._batch.idx_mapping_np]
        sampled.numpy()[:] = TOKENS[generated % len(TOKENS)]

    def _fill_counts(self, sampled, *_):
        """A prefill's chunks before the last yield no token."""
        sampled.numpy()[:] = self._lengths() >= self._batch.prefill_len_np


class Worker(gpu_worker.Worker):
    def _validate_triton(self):
        pass

    def init_device(self):
        self.device = torch.device("cpu")
        gpu_worker.init_worker_distributed_environment(
            self.vllm_config, self.rank, self.distributed_init_method, self.local_rank, "gloo"
        )
        self.model_runner = Runner(self.vllm_config, self.device, open_gpu(self.rank))

    def _maybe_get_memory_pool_context(self, tag):
        return contextlib.nullcontext()

    def determine_available_memory(self):
        return 512 << 20

    def compile_or_warm_up_model(self):
        self.model_runner.capture_model()
        return CompilationTimes(0.0, 0.0)
