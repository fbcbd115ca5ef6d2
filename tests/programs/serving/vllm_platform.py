"""A platform for vLLM whose tensors are on the CPU, and whose worker runs the simulated model."""

import os

import torch
from vllm.platforms.interface import Platform, PlatformEnum


class SimulatedPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dist_backend = "gloo"

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = os.environ["SERVING_WORKER"]
        if hasattr(vllm_config.cache_config, "enable_extensible_kv_cache"):
            vllm_config.cache_config.enable_extensible_kv_cache = False

    @classmethod
    def get_attn_backend_cls(cls, *_, **__):
        return "vllm.v1.attention.backends.triton_attn.TritonAttentionBackend"

    @classmethod
    def get_current_memory_usage(cls, device=None):
        return 0

    @classmethod
    def get_device_name(cls, device_id=0):
        return "virtual"

    @classmethod
    def is_pin_memory_available(cls):
        return False

    @classmethod
    def set_device(cls, device):
        pass

    @classmethod
    def manual_seed_all(cls, seed):
        pass

    @classmethod
    def inference_mode(cls):
        return torch.no_grad()
