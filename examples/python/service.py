"""An HTTP service whose requests launch kernels from the event loop and from a thread pool.

Nothing here mentions rocm-otel: each kernel goes under whichever span is current where it is launched.
"""

from __future__ import annotations

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_void_p

from aiohttp import web

import hip
import serving
import telemetry
from telemetry import tracer

KERNELS = """
KERNEL embed(float *x) { x[ITEM] = ITEM * 0.001f; }
KERNEL transform(float *x) { x[ITEM] = x[ITEM] * x[ITEM] + 0.5f; }
KERNEL normalize(float *x) { x[ITEM] /= 1 + x[ITEM]; }
"""
LAYERS = 3
MAX_SIZE = 4096


class Model:
    """A request of size N launches kernels of N workgroups, so it can be told on the device."""

    def __init__(self, vector: c_void_p) -> None:
        module = hip.Module(KERNELS)
        self.embed, self.transform, self.normalize = map(module.kernel, ("embed", "transform", "normalize"))
        self.vector = vector
        self.stream = hip.Stream()
        self.pool = ThreadPoolExecutor(4)

    async def infer(self, request: web.Request) -> web.Response:
        size = serving.size(request, MAX_SIZE)

        # A launch returns at once, so the event loop can make it.
        self.stream.launch(self.embed, size, self.vector)
        with tracer.start_as_current_span("query"):
            await asyncio.sleep(0.01)  # Other requests run on this thread meanwhile.

        # run_in_executor leaves the context behind unless it is sent along.
        context = contextvars.copy_context()
        await asyncio.get_running_loop().run_in_executor(self.pool, context.run, self.run_layers, size)

        self.stream.launch(self.normalize, size, self.vector)
        await asyncio.to_thread(self.stream.synchronize)  # This one takes the context by itself.
        return web.json_response({"size": size})

    def run_layers(self, size: int) -> None:
        with tracer.start_as_current_span("layers"):
            for _ in range(LAYERS):
                self.stream.launch(self.transform, size, self.vector)
            self.stream.synchronize()


def main() -> None:
    parser = serving.parser(__doc__)
    parser.add_argument("--uvloop", action="store_true", help="use uvloop in place of asyncio's own loop")
    arguments = parser.parse_args()
    telemetry.set_up()

    with hip.vector(MAX_SIZE) as vector:
        application = web.Application(middlewares=[telemetry.server_span])
        application.router.add_get("/infer", Model(vector).infer)
        if arguments.uvloop:
            import uvloop

            uvloop.run(serving.serve(application, arguments.port))
        else:
            asyncio.run(serving.serve(application, arguments.port))


if __name__ == "__main__":
    main()
