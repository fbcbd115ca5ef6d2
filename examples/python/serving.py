"""What the two servers share that has nothing to do with tracing."""

from __future__ import annotations

import argparse
import asyncio
import signal

from aiohttp import web


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--port", type=int, default=8000, help="on 127.0.0.1; 0 takes any free one")
    return parser


def size(request: web.Request, maximum: int) -> int:
    """The request's `size` parameter."""
    try:
        if 1 <= (value := int(request.query["size"])) <= maximum:
            return value
    except (KeyError, ValueError):
        pass
    raise web.HTTPBadRequest(text=f"size must be a number from 1 to {maximum}\n")


async def serve(application: web.Application, port: int) -> None:
    """Prints the URL, and serves until SIGINT or SIGTERM."""
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    runner = web.AppRunner(application)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await stopped.wait()
    await runner.cleanup()
