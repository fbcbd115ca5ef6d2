"""A server with continuous batching: one process speaks HTTP, and a worker drives the GPU in steps.

A request of size N asks for N tokens, and each step makes one token for every request in the batch. No kernel
belongs to a single request, so the worker tells rocm-otel which requests each step serves.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import multiprocessing
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection

from aiohttp import web

import hip
import rocm_otel
import serving
import telemetry

KERNELS = """
KERNEL attention(float *x) { x[ITEM] = x[ITEM] * 0.5f + ITEM; }
KERNEL sample(float *x) { x[ITEM] = x[ITEM] > 1; }
"""
PROMPT_TOKENS = 16
MAX_BATCH = 64
MAX_TOKENS = 10_000


@dataclass
class Job:
    id: int
    traceparent: str | None
    wanted: int
    made: int = 0

    def next_part(self) -> rocm_otel.Request:
        """The first step reads the whole prompt, and later ones a token each."""
        if self.made == 0:
            return rocm_otel.Request(self.traceparent, "prefill", weight=PROMPT_TOKENS)
        return rocm_otel.Request(self.traceparent, "decode", weight=1)


def batches(front_end: Connection) -> Iterator[list[Job]]:
    """The unfinished jobs, again and again until the front end sends None."""
    batch: list[Job] = []
    while True:
        while not batch or (len(batch) < MAX_BATCH and front_end.poll()):
            if (job := front_end.recv()) is None:
                return
            batch.append(job)
        yield batch
        batch = [job for job in batch if job.made < job.wanted]


def work(front_end: Connection, other_end: Connection) -> None:
    """The worker process. It needs no OpenTelemetry SDK."""
    other_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The front end decides when to stop.
    module, stream = hip.Module(KERNELS), hip.Stream()
    attention, sample = module.kernel("attention"), module.kernel("sample")

    with hip.vector(MAX_BATCH * PROMPT_TOKENS) as vector, contextlib.suppress(EOFError):
        for number, batch in enumerate(batches(front_end)):
            parts = [job.next_part() for job in batch]
            with rocm_otel.step("batch", number, parts):
                stream.launch(attention, int(sum(part.weight for part in parts)), vector)
                stream.launch(sample, len(batch), vector)
                stream.synchronize()

            for job in batch:
                job.made += 1
                if job.made == job.wanted:
                    rocm_otel.end_request(job.traceparent)
                    front_end.send(job.id)


class FrontEnd:
    def __init__(self, worker: Connection) -> None:
        self.worker = worker
        self.ids = itertools.count()
        self.waiting: dict[int, asyncio.Event] = {}

    async def infer(self, request: web.Request) -> web.Response:
        job = Job(next(self.ids), rocm_otel.traceparent(), serving.size(request, MAX_TOKENS))
        done = self.waiting[job.id] = asyncio.Event()
        self.worker.send(job)
        await done.wait()
        return web.json_response({"size": job.wanted})

    def on_reply(self) -> None:
        try:
            self.waiting.pop(self.worker.recv()).set()
        except (EOFError, ConnectionError):
            raise SystemExit("the worker has died") from None

    async def serve(self, port: int) -> None:
        asyncio.get_running_loop().add_reader(self.worker, self.on_reply)
        application = web.Application(middlewares=[telemetry.server_span])
        application.router.add_get("/infer", self.infer)
        await serving.serve(application, port)


def main() -> None:
    arguments = serving.parser(__doc__).parse_args()
    # Forking is safe this early, since neither HIP nor any thread has started.
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(target=work, args=(theirs, ours), daemon=True)
    worker.start()
    theirs.close()

    telemetry.set_up()
    asyncio.run(FrontEnd(ours).serve(arguments.port))
    ours.send(None)
    worker.join()


if __name__ == "__main__":
    main()
