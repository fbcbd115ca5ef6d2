"""Makes steps in SGLang's schedulers, of which each rank has one that also runs the model."""

from __future__ import annotations

import importlib
import operator
import time
from typing import TYPE_CHECKING, Any, Callable

from ._serving import Origin, say_headers_are_missing
from ._serving_steps import WorkerSteps, in_range
from ._sglang_front_end import ORIGIN

if TYPE_CHECKING:
    from collections.abc import Iterable

    from ._integration import Integration

MODULES = _SCHEDULER, _STREAMER, _SENDER, _CONTEXT = (
    "sglang.srt.managers.scheduler",
    "sglang.srt.managers.scheduler_components.output_streamer",
    "sglang.srt.managers.scheduler_components.output_sender",
    "sglang.srt.runtime_context",
)
_START_UP_RANGES = {
    "init_tp_model_worker": "load model",
    "init_memory_pools": "allocate KV cache",
    "init_all_cuda_graphs": "capture graphs",
}
# SGLang does not always end the spans of these, and a trace for each probe would be noise.
_HEALTH_CHECK = "HEALTH_CHECK"

_id_of = operator.attrgetter("rid")
_is_finished = operator.attrgetter("finished_reason")


class _Hooks:
    def __init__(self, integration: Integration) -> None:
        self._steps = WorkerSteps(integration)
        self._decode_tokens = 1

    def begin_start_up(self, *_: object, **__: object) -> Callable[[], None]:
        context = importlib.import_module(_CONTEXT)
        parallel = context.get_parallel()
        # With data-parallel attention, a group of one replica's ranks counts as a data-parallel rank.
        replicas = getattr(parallel, "num_dp_ranks", parallel.dp_size) // parallel.attn_dp_size
        replica = (parallel.dp_rank or 0) // parallel.attn_dp_size
        rank = (replica * parallel.pp_size + parallel.pp_rank) * parallel.tp_size + parallel.tp_rank
        size = replicas * parallel.pp_size * parallel.tp_size
        self._steps.take_rank(rank, rank % max(size // parallel.nnodes, 1), size)
        if context.get_spec().speculative_algorithm:
            self._decode_tokens = context.get_spec().speculative_num_draft_tokens or 1
        self._steps.begin_start_up(not (parallel.pp_rank or parallel.attn_tp_rank or parallel.attn_cp_rank))
        return self._steps.end

    def admit(self, _scheduler: object, req: Any, *_: object, **__: object) -> None:
        requests = self._steps.requests
        if req.rid in requests:
            if req.retraction_count:
                requests.preempt(req.rid)
        elif req.rid.startswith(_HEALTH_CHECK):
            pass
        elif origin := getattr(req.time_stats, ORIGIN):
            requests.admit(req.rid, Origin(*origin))
        elif self._steps.is_first_rank:  # The ranks could not agree on a root.
            say_headers_are_missing("SGLang")
            requests.admit(req.rid, Origin.of(None, None, time.time_ns()))

    def begin_batch(self, _scheduler: object, batch: Any, *_: object, **__: object) -> Callable[[], None]:
        mode, ids = batch.forward_mode, map(_id_of, batch.reqs)
        if mode.is_decode() or mode.is_target_verify():
            self._steps.begin_batch(dict.fromkeys(ids, self._decode_tokens), ())
        elif mode.is_idle():
            self._steps.begin_idle_batch()
        elif not mode.is_prebuilt():  # Such a batch only takes over another instance's prefills.
            tokens = dict(zip(ids, batch.extend_lens))
            self._steps.begin_batch(tokens, tokens.keys() - map(_id_of, batch.decoding_reqs or ()))
        return self._steps.end

    def finish(self, _streamer: object, reqs: Iterable[Any], *_: object, **__: object) -> None:
        for req in filter(_is_finished, reqs):
            self._steps.requests.finish(req.rid)

    def finish_aborted(self, _sender: object, output: Any, *_: object, **__: object) -> None:
        """A request that ends outside a batch has this message in place of an output."""
        if type(output).__name__ == "AbortReq":
            self._steps.requests.finish(output.rid)


def hook(integration: Integration) -> None:
    hooks = _Hooks(integration)
    for method, name in _START_UP_RANGES.items():
        integration.patch(_SCHEDULER, f"Scheduler.{method}", in_range(integration, name), optional=True)
    integration.patch(_SCHEDULER, "Scheduler.__init__", integration.around(hooks.begin_start_up))
    integration.patch(_SCHEDULER, "Scheduler._add_request_to_queue", integration.before(hooks.admit))
    integration.patch(_SCHEDULER, "Scheduler.run_batch", integration.around(hooks.begin_batch))
    integration.patch(_STREAMER, "SchedulerOutputStreamer.stream_output", integration.before(hooks.finish))
    integration.patch(_SENDER, "SenderWrapper.send_output", integration.before(hooks.finish_aborted))
    # The Rust front end is sent that message in another way.
    aborted = integration.before(hooks.finish_aborted)
    integration.patch(_SCHEDULER, "Scheduler.send_abort_output", aborted, optional=True)
