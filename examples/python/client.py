"""Sends requests of the given sizes all at once, each in a trace of its own, and prints the trace ids."""

from __future__ import annotations

import argparse
import asyncio

import aiohttp
from opentelemetry import propagate, trace

import telemetry
from telemetry import tracer


async def infer(session: aiohttp.ClientSession, size: int) -> None:
    with tracer.start_as_current_span("GET", kind=trace.SpanKind.CLIENT, attributes={"size": size}) as span:
        headers: dict[str, str] = {}
        propagate.inject(headers)
        async with session.get("/infer", params={"size": size}, headers=headers) as response:
            await response.read()
        print(size, trace.format_trace_id(span.get_span_context().trace_id))


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="as the server printed it")
    parser.add_argument("sizes", type=int, nargs="+")
    arguments = parser.parse_args()
    telemetry.set_up()

    async with aiohttp.ClientSession(arguments.url, raise_for_status=True) as session:
        await asyncio.gather(*(infer(session, size) for size in arguments.sizes))


if __name__ == "__main__":
    asyncio.run(main())
