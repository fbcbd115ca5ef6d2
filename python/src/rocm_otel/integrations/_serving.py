"""What servers' integrations share: where a request comes from, and which requests are open."""

from __future__ import annotations

import collections
import functools
import os
from typing import TYPE_CHECKING, NamedTuple

from .. import _requests
from .._bridge import bridge
from ._integration import say

if TYPE_CHECKING:
    from collections.abc import Hashable

# A server that never reports some requests' ends can't make the table grow past this.
_MAX_REQUESTS = 32_768


class Origin(NamedTuple):
    """Where a request's spans go. It is made once, and sent to every rank."""

    traceparent: str
    tracestate: str | None
    arrival: int
    """When the server received the request, in nanoseconds since 1970."""
    is_root: bool
    """Whether nobody else exports the span, so that the first rank has to."""

    @classmethod
    def of(cls, traceparent: str | None, tracestate: str | None, arrival: int) -> Origin:
        """Under the span that the headers name, or else under a new root."""
        if traceparent and (identity := _requests.identify(traceparent, tracestate)):
            return cls.under(identity, arrival)
        return cls(f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-01", None, arrival, True)

    @classmethod
    def under(cls, identity: _requests.Identity, arrival: int) -> Origin:
        return cls(_requests.header(identity), f"ot={identity.ot}" if identity.ot else None, arrival, False)


@functools.cache
def say_headers_are_missing(server: str) -> None:
    say(
        f"{server}'s front end passes on no trace headers, as is so with the Rust one. "
        "Steps and metrics work, but each request is a trace of its own, and not a part of its caller's"
    )


class ServedRequests:
    """A worker's open requests, by the server's ids for them. Several may share one origin."""

    def __init__(self, is_first_rank: bool) -> None:
        """Of the ranks that serve a request, only the first exports its root and its time in the queue."""
        self._is_first_rank = is_first_rank
        self._origins: dict[Hashable, tuple[Origin, int]] = {}
        self.packed: dict[Hashable, bytes | None] = {}
        """Each in the bridge's form, so that no line of Python runs for it in a step."""
        self._sharing: collections.Counter[str] = collections.Counter()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._origins

    def admit(self, key: Hashable, origin: Origin) -> None:
        """Does nothing for a request that is known, such as one that returns after a preemption."""
        if key in self._origins:
            return
        if len(self._origins) >= _MAX_REQUESTS:
            self.finish(next(iter(self._origins)))
        self._sharing[origin.traceparent] += 1
        self._store(key, origin, 0)

    def preempt(self, key: Hashable) -> None:
        if known := self._origins.get(key):
            self._store(key, known[0], known[1] + 1)

    def finish(self, key: Hashable) -> None:
        """Call it for an aborted request too."""
        if not (known := self._origins.pop(key, None)):
            return
        span, packed = known[0].traceparent, self.packed.pop(key)
        self._sharing[span] -= 1
        if not self._sharing[span]:
            del self._sharing[span]
            if bridge is not None and packed:
                bridge.end_request(packed)

    def finish_all(self) -> None:
        for key in list(self._origins):
            self.finish(key)

    def _store(self, key: Hashable, origin: Origin, preemptions: int) -> None:
        self._origins[key] = origin, preemptions
        arrival = origin.arrival if self._is_first_rank else None
        request = _requests.Request(origin.traceparent, None, 1, origin.tracestate, arrival, preemptions)
        self.packed[key] = _requests.pack(request, is_root=origin.is_root)
