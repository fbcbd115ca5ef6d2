"""vLLM's GPU worker with another model runner. Its `execute_model` and `sample_tokens` are the real ones."""

import dataclasses
import types

import torch
from simulated_model import number_of, open_gpu, token_at
from vllm.compilation import monitor
from vllm.v1 import kv_cache_interface, outputs
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.worker import gpu_worker
from vllm.v1.worker.worker_base import CompilationTimes

LAYER = {"num_kv_heads": 1, "head_size": 16, "dtype": torch.float32}
HAS_INDEX = "req_id_to_index" in {field.name for field in dataclasses.fields(outputs.ModelRunnerOutput)}


@dataclasses.dataclass
class Sequence:
    number: int
    prompt_length: int
    prefill_length: int


class PendingOutput(outputs.AsyncModelRunnerOutput):
    def __init__(self, gpu, event, output):
        self._gpu, self._event, self._output = gpu, event, output

    def get_output(self):
        self._gpu.wait(self._event)
        return self._output

    def get_kv_connector_output(self):
        return None


class Runner:
    is_pooling_model = False
    kv_connector = types.SimpleNamespace(next_poll_time=lambda: None)

    def __init__(self, config, gpu):
        self.gpu = gpu
        self._is_async = config.scheduler_config.async_scheduling
        self._drafts = config.speculative_config.num_speculative_tokens if config.speculative_config else 0
        self._sequences = {}

    def capture_model(self):
        self.gpu.capture()

    def execute_model(self, step, _intermediate_tensors):
        for key in step.finished_req_ids:
            self._sequences.pop(key, None)
        cached = step.scheduled_cached_reqs
        computed = dict(zip(cached.req_ids, cached.num_computed_tokens))
        for new in step.scheduled_new_reqs:
            prompt, computed[new.req_id] = new.prompt_token_ids, new.num_computed_tokens
            lengths = len(prompt), len(new.prefill_token_ids or prompt)
            self._sequences[new.req_id] = Sequence(number_of(prompt), *lengths)
        for key in getattr(cached, "resumed_req_ids", ()):
            sequence, generated = self._sequences[key], cached.num_output_tokens[cached.req_ids.index(key)]
            sequence.prefill_length = sequence.prompt_length + generated
        if not step.num_scheduled_tokens:
            return outputs.EMPTY_MODEL_RUNNER_OUTPUT

        served, self._sampled = [], {}
        for key, tokens in step.num_scheduled_tokens.items():
            sequence, end = self._sequences[key], computed[key] + tokens
            is_prefill = computed[key] < sequence.prefill_length
            served.append((sequence.number, "prefill" if is_prefill else "decode", tokens))
            # Every draft is accepted, and a prefill's chunks before the last yield no token.
            count = int(end >= sequence.prefill_length) if is_prefill else tokens
            last = end - sequence.prompt_length
            self._sampled[key] = [token_at(index) for index in range(last + 1 - count, last + 1)]
        self._event = self.gpu.run(len(served), served)
        return None

    def sample_tokens(self, _grammar):
        keys = list(self._sampled)
        index = {"req_id_to_index": {key: at for at, key in enumerate(keys)}} if HAS_INDEX else {}
        output = outputs.ModelRunnerOutput(keys, sampled_token_ids=list(self._sampled.values()), **index)
        pending = PendingOutput(self.gpu, self._event, output)
        return pending if self._is_async else pending.get_output()

    def take_draft_token_ids(self):
        return outputs.DraftTokenIds(list(self._sampled), [[0] * self._drafts for _ in self._sampled])

    def get_supported_tasks(self):
        return ("generate",)

    def reset_mm_cache(self):
        pass

    reset_encoder_cache = shutdown = reset_mm_cache


class SimulatedWorker(gpu_worker.Worker):
    def _validate_triton(self):
        pass

    def init_device(self):
        self.device = torch.device("cpu")
        gpu_worker.init_worker_distributed_environment(
            self.vllm_config, self.rank, self.distributed_init_method, self.local_rank, "gloo"
        )
        parallel = self.parallel_config
        self.model_runner = Runner(
            self.vllm_config, open_gpu(parallel.data_parallel_index * parallel.world_size + self.rank)
        )
        # Stages of a pipeline pass no tensors on.
        self._pp_transport = types.SimpleNamespace(wait_sends=lambda: None, recv=lambda _: None)

    def load_model(self, **_):
        self.model_runner.gpu.load()

    def get_kv_cache_layer_configs(self):
        spec = kv_cache_interface.AttentionSpec(block_size=self.cache_config.block_size, **LAYER)
        return {self._layer_name(): FullAttentionManager.layer_config(spec)}

    def get_kv_cache_spec(self):
        """What the method above replaced."""
        spec = kv_cache_interface.FullAttentionSpec(block_size=self.cache_config.block_size, **LAYER)
        return {self._layer_name(): spec}

    def _layer_name(self):
        return f"layers.{self.rank // self.parallel_config.tensor_parallel_size}.attention"

    def get_supported_kv_cache_layouts(self):
        return ["LBHNC"]

    def determine_available_memory(self):
        return 256 << 20

    def initialize_from_config(self, kv_cache_config):
        self.cache_config.num_gpu_blocks = kv_cache_config.num_blocks

    def compile_or_warm_up_model(self):
        with monitor.monitor_torch_compile(self.vllm_config):
            assert torch.compile(lambda x: x + 1, backend="eager", fullgraph=True)(torch.zeros(1)) == 1
        self.model_runner.capture_model()
        return CompilationTimes(0.0, 0.0)
