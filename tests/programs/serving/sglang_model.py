"""Replaces the forward pass of SGLang's Llama. The tensors around it are real, and on the CPU."""

import collections

import torch
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from simulated_model import OUTPUT, number_of, open_gpu

VOCABULARY = 256
TOKENS = torch.tensor(list(OUTPUT))


def drafts_of(batch):
    """The tokens that a step verifies for each request, or 0 if it is not speculative."""
    return batch.spec_info.draft_token_num if batch.forward_mode.is_target_verify() else 0


def served_by(batch):
    decoded = drafts_of(batch) or int(batch.forward_mode.is_decode())
    for at, req in enumerate(batch.reqs):
        phase = "decode" if decoded or req in (batch.decoding_reqs or ()) else "prefill"
        yield number_of(req.origin_input_ids), phase, decoded or batch.extend_lens[at]


class Model:
    def __init__(self):
        self._gpu = None
        self._events = collections.deque()
        self._next_tokens = None

    def load(self, original, runner):
        from sglang.srt.runtime_context import get_parallel

        ranks = get_parallel()
        self._gpu = open_gpu(
            ((ranks.dp_rank or 0) * ranks.pp_size + ranks.pp_rank) * ranks.tp_size + ranks.tp_rank
        )
        self._gpu.load()
        return original(runner)

    def capture(self, original, *args, **kwargs):
        self._gpu.capture()
        return original(*args, **kwargs)

    def launch(self, original, worker, batch, *args, **kwargs):
        prompts = torch.tensor([len(req.origin_input_ids) for req in batch.reqs])
        generated = batch.seq_lens - prompts
        if drafts := drafts_of(batch):
            generated = (generated[:, None] + torch.arange(1, drafts + 1)).flatten()
        self._next_tokens = TOKENS[generated % len(TOKENS)]
        self._events.append(self._gpu.run(len(batch.reqs), served_by(batch)))
        return original(worker, batch, *args, **kwargs)

    def forward(self, _original, model, input_ids, *_, **__):
        from sglang.srt.layers.logits_processor import LogitsProcessorOutput
        from sglang.srt.model_executor.forward_batch_info import PPProxyTensors

        if not model.pp_group.is_last_rank:
            hidden = torch.zeros(len(input_ids), model.config.hidden_size)
            return PPProxyTensors({"hidden_states": hidden, "residual": hidden.clone()})
        logits = torch.nn.functional.one_hot(self._next_tokens, VOCABULARY) * 100.0
        return LogitsProcessorOutput(next_token_logits=logits)

    def wait(self, original, *args, **kwargs):
        """SGLang waits here for the batch's tokens to be copied from the GPU."""
        if self._events:
            self._gpu.wait(self._events.popleft())
        return original(*args, **kwargs)


def install():
    model = Model()
    for target, hook in {
        "model_executor.model_runner.ModelRunner.load_model": model.load,
        "model_executor.model_runner.ModelRunner.init_cuda_graphs": model.capture,
        "managers.tp_worker.TpModelWorker.forward_batch_generation": model.launch,
        "models.llama.LlamaForCausalLM.forward": model.forward,
        "managers.scheduler.Scheduler.process_batch_result": model.wait,
    }.items():
        HookRegistry.register(f"sglang.srt.{target}", hook, HookType.AROUND)
