"""The bridge's C functions, found among the process's symbols."""

from __future__ import annotations

import ctypes
import errno
import gc
import importlib
import struct
from typing import Any

_TEXT_LIMIT = 256

# `rocm_otel_request`, with the trace and span ids as one field, and `rocm_otel_step`.
REQUEST = struct.Struct("24sBPdQBQIB0Q")
PHASE_AT, PHASE_AND_WEIGHT = 32, struct.Struct("Pd")
STEP = struct.Struct("NPQPNNQQ")

try:
    native: Any = importlib.import_module("._native", __package__)
except ImportError:
    native = None


class Bridge:
    """Raises AttributeError if a function is missing.

    Calls that never wait keep the GIL, since retaking it can take a whole switch interval. They have no
    ``argtypes``, which would double their cost, and take only bytes and pointers.
    """

    def __init__(self) -> None:
        quick: Any = ctypes.PyDLL(None)  # type: ignore[arg-type,unused-ignore]
        self.thread_record = quick.rocm_otel_thread_record
        self.thread_record.restype = ctypes.c_void_p
        self.thread_record_size: int = getattr(quick, "rocm_otel_thread_record_size", lambda: 40)()
        self.end_context = quick.rocm_otel_end_context
        self.begin_step = quick.rocm_otel_begin_step
        self.begin_step_address = ctypes.cast(self.begin_step, ctypes.c_void_p).value
        self._end_request = quick.rocm_otel_end_request
        self.set_rank = quick.rocm_otel_set_rank
        self.end_step = quick.rocm_otel_end_step
        self.end_step_address = ctypes.cast(self.end_step, ctypes.c_void_p).value
        self.push_range = quick.rocm_otel_push_range
        self.pop_range = quick.rocm_otel_pop_range
        self.mark = quick.rocm_otel_mark
        self.note_collection = getattr(quick, "rocm_otel_note_collection", None)
        waiting = ctypes.CDLL(None)
        self.set_detail = waiting.rocm_otel_set_detail
        self.flush = waiting.rocm_otel_flush
        self.flush.argtypes = (ctypes.c_uint32,)

    def end_request(self, packed: bytes) -> None:
        self._end_request(packed, ctypes.c_size_t(len(packed)))


def _find() -> Bridge | None:
    try:
        return Bridge()
    except (AttributeError, OSError, TypeError):  # The last two on systems without dlopen(NULL).
        return None


bridge = _find()
if bridge is not None and bridge.note_collection is not None and native is not None:
    gc.callbacks.append(native.gc_callback(ctypes.cast(bridge.note_collection, ctypes.c_void_p).value))


def c_text(text: str) -> bytes:
    """UTF-8 for any string, with no NUL to cut it short. The bridge keeps only its start."""
    return text[:_TEXT_LIMIT].replace("\0", "\ufffd").encode(errors="replace")


def available() -> bool:
    """Whether the bridge is in this process."""
    return bridge is not None


def set_detail(detail: str) -> None:
    """Sets how much is traced, as ``rocm-otel ctl PID detail`` does.

    Raises ValueError if the bridge does not know ``detail``.
    """
    if bridge is not None and bridge.set_detail(c_text(detail)) == errno.EINVAL:
        raise ValueError(f"{detail!r} is not a detail of rocm-otel, such as auto, tail, all, metrics or off")


def set_rank(rank: int, local_rank: int, world_size: int) -> None:
    """Gives the process the rank that no job launcher's variables do. It applies to all later exports."""
    if not (0 <= rank < world_size < 1 << 21 and 0 <= local_rank < world_size):
        raise ValueError(f"expected 0 <= rank ({rank}, locally {local_rank}) < size ({world_size}) < 2**21")
    if bridge is not None:
        bridge.set_rank(int(rank), int(local_rank), int(world_size))


def flush(timeout: float = 5.0) -> bool:
    """Exports what is pending. Returns False if some is still undelivered after ``timeout`` seconds."""
    if not timeout >= 0:
        raise ValueError(f"the timeout must be zero or more seconds, not {timeout!r}")
    return bridge is None or bool(bridge.flush(int(min(timeout * 1000, 0xFFFF_FFFF))) == 0)
