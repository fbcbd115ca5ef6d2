"""Foresees the end of a ``DataLoader``'s epoch, since a step that has begun can't be taken back."""

from __future__ import annotations

import contextlib
import math
import weakref
from typing import Any


def _length(sampler: Any) -> float:
    """Only PyTorch's own samplers are asked. Another's ``__len__`` may be slow, or draw random numbers."""
    samplers = (sampler, getattr(sampler, "sampler", sampler))
    if all(type(each).__module__.startswith("torch.") for each in samplers):
        with contextlib.suppress(Exception):  # An iterable data set's sampler has no length.
            return len(sampler)
    return math.inf


class Lengths:
    def __init__(self) -> None:
        self._known: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()

    def may_have_batch(self, iterator: Any) -> bool:
        if hasattr(iterator, "_send_idx"):  # Its workers are sent each batch's indices in advance.
            return bool(iterator._rcvd_idx < iterator._send_idx)
        if (length := self._known.get(iterator)) is None:
            length = self._known[iterator] = _length(iterator._index_sampler)
        # A data set that has grown in the meantime yields more.
        return bool(iterator._num_yielded != length)
