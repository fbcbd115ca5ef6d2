"""What a step hands to the bridge, from the C extension and from Python alike."""

from __future__ import annotations

import math
import random
from typing import Any

import pytest

import rocm_otel
from rocm_otel import Request
from rocm_otel._steps import begin_batch, end_step
from rocm_otel.integrations import _serving
from rocm_otel.integrations._serving import Origin, ServedRequests
from support import tracer

Calls = list[tuple[str, Any]]
HEADER = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def served(calls: Calls, requests: Any, *fields: str) -> list[tuple[Any, ...]]:
    with rocm_otel.step("batch", 3, requests):
        pass
    return [tuple(request[field] for field in fields) for request in calls[-2][1]["requests"]]


def test_each_kind_of_context_gives_the_same_ids(calls: Calls) -> None:
    span = tracer.start_span("request")
    header = rocm_otel.traceparent(span)
    contexts: list[Any] = [span, span.get_span_context(), header, f" {header}\t", f"01{str(header)[2:]}-more"]
    assert served(calls, map(Request, contexts), "traceparent") == [(header,)] * 5
    assert served(calls, [[header, "decode"], (header,)], "phase", "weight") == [("decode", 1), (None, 1)]


def test_every_field_of_a_request_arrives(calls: Calls) -> None:
    requests = [
        Request(HEADER, "prefill", 7, arrival=2**63, preemptions=2),
        Request(HEADER, "d\xe9\0", 0.5, "a=b,ot=rv:f0000000000002", 5, 3),
    ]
    assert served(calls, requests, "phase", "weight", "randomness", "arrival", "preemptions") == [
        ("prefill", 7, None, 2**63, 2),
        ("d\xe9\ufffd", 0.5, 0xF0000000000002, 5, 3),
    ]
    rocm_otel.end_request(requests[0])
    assert (calls[-1][0], calls[-1][1]["preemptions"]) == ("end_request", 2)


def test_requests_that_are_not_traced_keep_their_tokens(calls: Calls) -> None:
    weights = [0, -1, math.nan, math.inf, 5]
    requests = [Request(None, "prefill", 300), *(Request(HEADER, "decode", it) for it in weights)]
    assert served(calls, requests, "weight") == [(1,), (1,), (1,), (1,), (5,)]
    assert calls[0][1]["untraced"] == [("prefill", 300)]


def test_a_damaged_header_is_read_as_the_grammar_says(calls: Calls) -> None:
    chance = random.Random(17)
    places = [chance.randrange(len(HEADER)) for _ in range(2_000)]
    headers = [HEADER[:at] + chance.choice("0f9aFg-\0\xe9\ud800 ") + HEADER[at + 1 :] for at in places]
    headers += [f"00-{0:032x}-{1:016x}-01", f"00-{1:032x}-{0:016x}-01", ""]
    identities = [rocm_otel._requests.identify(header) for header in headers]
    expected = [(rocm_otel._requests.header(identity),) for identity in identities if identity]
    assert 100 < len(expected) < 1_900
    assert served(calls, map(Request, headers), "traceparent") == expected


@pytest.mark.parametrize(
    ("request_", "error"),
    [
        (Request(HEADER, arrival=-1), ValueError),
        (Request(HEADER, preemptions=2**32), ValueError),
        ((HEADER, None, "heavy"), TypeError),
        ((), TypeError),
        (7, TypeError),
    ],
)
def test_a_bad_request_raises_and_begins_no_step(calls: Calls, request_: Any, error: type[Exception]) -> None:
    with pytest.raises(error):
        served(calls, [request_])
    assert calls == []


@pytest.mark.parametrize("is_first_rank", [True, False])
def test_requests_that_share_a_span_end_it_once(calls: Calls, is_first_rank: bool) -> None:
    requests = ServedRequests(is_first_rank)
    for key in "ab":
        requests.admit(key, Origin.of(HEADER, None, 9))
    requests.admit("c", Origin.of("malformed", None, 9))
    requests.preempt("b")
    requests.admit("b", Origin.of(None, None, 1))
    end_step(begin_batch(0, {"a": 8, "b": 1, "c": 2, "unknown": 4}, requests.packed, {"a"}))
    step = calls[0][1]
    assert [(it["phase"], it["weight"], it["preemptions"], it["is_root"]) for it in step["requests"]] == [
        ("prefill", 8, 0, False),
        ("decode", 1, 1, False),
        ("decode", 2, 0, True),
    ]
    assert (step["name"], step["untraced"]) == ("batch", [("decode", 4)])
    assert {it["arrival"] for it in step["requests"]} == {9 * is_first_rank}
    for key in "aab":
        requests.finish(key)
    assert [(name, it["traceparent"]) for name, it in calls[2:]] == [("end_request", HEADER)]


@pytest.mark.parametrize("size", [0, 256, 257, 3_000])
def test_a_batch_of_any_size_has_all_its_requests(calls: Calls, size: int) -> None:
    requests = ServedRequests(True)
    for key in range(size):
        requests.admit(key, Origin.of(None, None, key))
    end_step(begin_batch(7, {key: key + 1 for key in range(size)}, requests.packed, [1]))
    found = [(it["arrival"], it["weight"], it["phase"]) for it in calls[0][1]["requests"]]
    assert found == [(key, key + 1, "prefill" if key == 1 else "decode") for key in range(size)]


def test_a_batch_with_bad_tokens_raises_and_begins_no_step(calls: Calls) -> None:
    tokens: Any = {"a": "many"}
    with pytest.raises(TypeError):
        begin_batch(7, tokens, {}, ())
    assert calls == []


def test_requests_that_never_end_are_ended_oldest_first(
    calls: Calls, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(_serving, "_MAX_REQUESTS", 100)
    requests = ServedRequests(True)
    for key in range(1_000):
        requests.admit(key, Origin.of(None, None, key))
    assert [it["arrival"] for _, it in calls] == list(range(900))


def test_a_number_may_be_any_integer_such_as_numpys(calls: Calls) -> None:
    class Counter:
        def __index__(self) -> int:
            return 7

    number: Any = Counter()
    with rocm_otel.step("train", number):
        assert calls[0][1]["number"] == 7
