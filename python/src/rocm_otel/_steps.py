"""Steps: numbered units of a process's work, such as a training iteration or a batch of many requests."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import math
import operator
from typing import TYPE_CHECKING, Any

from ._bridge import PHASE_AND_WEIGHT, PHASE_AT, REQUEST, STEP, bridge, c_text, native
from ._requests import Request, pack

if TYPE_CHECKING:
    from collections.abc import Collection, Hashable, Iterable, Iterator

_numbers = itertools.count()
_open_step: object = None


def _pack(fields: Iterable[Any]) -> bytes | None:
    return pack(Request(*fields))


def _begin(name: bytes, number: int, requests: Iterable[tuple[bytes | None, str | None, float]]) -> None:
    """What ``_native_steps.c`` does, for an installation without it. It takes packed requests."""
    served, text = bytearray(), functools.cache(ctypes.create_string_buffer)
    for packed, phase, weight in requests:
        served += packed or bytes(REQUEST.size)
        address = 0 if phase is None else ctypes.addressof(text(c_text(phase)))
        at = len(served) - REQUEST.size + PHASE_AT
        PHASE_AND_WEIGHT.pack_into(served, at, address, weight if 0 < weight < math.inf else 1)
    pointers = map(ctypes.addressof, (text(name), text(bytes(served))))
    shape = len(served) // REQUEST.size, REQUEST.size
    if bridge is not None:
        bridge.begin_step(STEP.pack(STEP.size, next(pointers), number, next(pointers), *shape, 0, 0))


def begin_step(name: str, number: int | None, requests: Iterable[Iterable[Any]] = ()) -> object:
    """Ends the open step and begins another. Returns a token for ``end_step``."""
    global _open_step
    number = next(_numbers) if number is None else operator.index(number)
    if not 0 <= number < 1 << 64:
        raise ValueError(f"a step's number must be from 0 to 2**64 - 1, not {number}")
    if bridge is None:
        return None
    if native is None:
        given = itertools.starmap(Request, requests)
        _begin(c_text(name), number, ((pack(request), request.phase, request.weight) for request in given))
    else:
        native.begin_step(bridge.begin_step_address, c_text(name), number, requests, _pack, c_text)
    _open_step = token = object()
    return token


def begin_batch(
    number: int,
    tokens: dict[Hashable, int],
    packed: dict[Hashable, bytes | None],
    prefilling: Collection[Hashable],
) -> object:
    """The same for a server's step, from its requests' ids. Those that are not prefilling are decoding."""
    global _open_step
    if bridge is None:
        return None
    if native is None:
        phases = ("prefill" if key in prefilling else "decode" for key in tokens)
        _begin(b"batch", number, zip(map(packed.get, tokens), phases, tokens.values()))
    else:
        native.begin_batch(bridge.begin_step_address, number, tokens, packed, prefilling)
    _open_step = token = object()
    return token


def open_step() -> object:
    """The token of the step that this package has open, or None."""
    return _open_step


def end_step(token: object) -> None:
    """Ends a step, unless a later one has already."""
    global _open_step
    if bridge is not None and token is not None and token is _open_step:
        _open_step = None
        if native is None:
            bridge.end_step()
        else:
            native.end_step(bridge.end_step_address)


@contextlib.contextmanager
def step(name: str = "step", number: int | None = None, requests: Iterable[Request] = ()) -> Iterator[None]:
    """Makes a trace of the GPU work of every thread that has no span of its own, linked to ``requests``.

    The step's span lasts until that work has ended, so the next step may begin before then. Steps are sampled
    by ``number``, so give all ranks the same; by default it counts the process's steps from 0.
    """
    token = begin_step(name, number, requests)
    try:
        yield
    finally:
        end_step(token)
