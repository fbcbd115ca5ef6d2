"""Makes steps in vLLM's workers. All hooks are on the class that wraps a worker of any platform."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import TYPE_CHECKING, Any, Callable

from .. import _ranges
from ._serving import Origin
from ._serving_steps import WorkerSteps, in_range
from ._vllm_scheduler import ADDITIONS

if TYPE_CHECKING:
    from collections.abc import Collection, Iterator
    from types import ModuleType

    from ._integration import Function, Integration

MODULE = "vllm.v1.worker.worker_base"
# A data-parallel replica of a dense model is told that it is the only one.
_REPLICAS = "_ROCM_OTEL_VLLM_REPLICAS"
_START_UP_RANGES = {
    "init_device": "initialize device",
    "load_model": "load model",
    "determine_available_memory": "profile memory",
    "initialize_from_config": "allocate KV cache",
    "compile_or_warm_up_model": "warm up",
}


def announce_replicas(count: int) -> None:
    os.environ[_REPLICAS] = str(count)


def _define_forwarders(module: ModuleType) -> None:
    """The wrapper forwards most methods through ``__getattr__``, where they can't be patched one by one."""

    def forwarder(name: str) -> Function:
        return lambda wrapper, *args, **kwargs: getattr(wrapper.worker, name)(*args, **kwargs)

    for name in (*_START_UP_RANGES, "sample_tokens", "execute_dummy_batch"):
        if not hasattr(module.WorkerWrapperBase, name):
            setattr(module.WorkerWrapperBase, name, forwarder(name))


class _Hooks:
    def __init__(self, integration: Integration) -> None:
        self._integration = integration
        self._steps = WorkerSteps(integration)
        self._runner_classes: set[type] = set()

    def begin_start_up(self, wrapper: Any, *_: object, **__: object) -> None:
        parallel = wrapper.vllm_config.parallel_config
        if parallel.distributed_executor_backend != "external_launcher":  # That one sets RANK.
            size = parallel.world_size
            replicas = max(parallel.data_parallel_size, int(os.environ.get(_REPLICAS, 1)))
            self._steps.take_rank(
                parallel.data_parallel_index * size + wrapper.global_rank,
                (parallel.data_parallel_rank_local or 0) * size + wrapper.worker.local_rank,
                replicas * size,
            )
        self._steps.begin_start_up(is_first_rank=wrapper.global_rank == 0)

    def watch_graph_capture(self, wrapper: Any, *_: object, **__: object) -> Callable[[], None]:
        """The model runner's class depends on the platform and the model. Start-up ends with this call."""
        runner: Any = type(getattr(wrapper.worker, "model_runner", None))
        if hasattr(runner, "capture_model") and runner not in self._runner_classes:
            self._runner_classes.add(runner)
            original = runner.capture_model
            wrapped = in_range(self._integration, "capture graphs")(original)
            runner.capture_model = functools.wraps(original)(wrapped)
        return self._steps.end

    def _update_requests(self, scheduler_output: Any) -> Collection[str]:
        """Returns the requests that are in prefill."""
        requests, prefilling = self._steps.requests, ()
        finished = scheduler_output.finished_req_ids
        if additions := getattr(scheduler_output, ADDITIONS, None):
            arrivals, prefilling = additions
            # An id in both is that of a request that was aborted in the queue, or else it is being reused.
            reused = {key for key in finished if key in arrivals and key in requests}
            for key in reused:
                requests.finish(key)
            for key, origin in arrivals.items():
                requests.admit(key, Origin(*origin))
            finished = finished - reused
        for key in scheduler_output.preempted_req_ids or ():
            requests.preempt(key)
        for key in finished:
            requests.finish(key)
        return prefilling

    def execute_model(self, original: Function) -> Function:
        integration, steps = self._integration, self._steps
        end = integration.guard(steps.end)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if integration.is_on:
                try:
                    scheduled = args[1] if len(args) > 1 else kwargs["scheduler_output"]
                    prefilling = self._update_requests(scheduled)
                    if tokens := scheduled.num_scheduled_tokens:
                        steps.begin_batch(tokens, prefilling)
                except Exception as error:
                    integration.turn_off(error)
            try:
                output = original(*args, **kwargs)
            except BaseException:
                end()
                raise
            if output is not None:  # Otherwise `sample_tokens` follows, if the step has begun at all.
                end()
            return output

        return wrapper

    def sample_tokens(self, original: Function) -> Function:
        return self._steps.end_after(original)

    def begin_idle_batch(self, *_: object, **__: object) -> Callable[[], None]:
        self._steps.begin_idle_batch()
        return self._steps.end


def _in_compile_range(original: Function) -> Function:
    @contextlib.contextmanager
    def wrapper(*args: Any, **kwargs: Any) -> Iterator[object]:
        with _ranges.range("compile"), original(*args, **kwargs) as value:
            yield value

    return wrapper


def hook(integration: Integration) -> None:
    hooks = _Hooks(integration)
    integration.when_imported(MODULE, _define_forwarders)
    # A later patch of a method is outside an earlier one.
    for method, wrap in (
        *((method, in_range(integration, name)) for method, name in _START_UP_RANGES.items()),
        ("init_device", integration.before(hooks.begin_start_up)),
        ("compile_or_warm_up_model", integration.around(hooks.watch_graph_capture)),
        ("execute_model", hooks.execute_model),
        ("sample_tokens", hooks.sample_tokens),
        ("execute_dummy_batch", integration.around(hooks.begin_idle_batch)),
    ):
        integration.patch(MODULE, f"WorkerWrapperBase.{method}", wrap)
    integration.patch("vllm.compilation.monitor", "monitor_torch_compile", _in_compile_range, optional=True)
