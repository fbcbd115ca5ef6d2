"""Just enough of HIP, through ctypes, to compile kernels and run them on a stream."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_size_t, c_void_p
from typing import Any

BLOCK = 64
FLOAT_SIZE = 4

# What hipcc's headers would declare. Without them hipRTC needs none of ROCm's include files.
PRELUDE = f"""
#define KERNEL extern "C" __attribute__((global)) void
#define ITEM (__builtin_amdgcn_workgroup_id_x() * {BLOCK} + __builtin_amdgcn_workitem_id_x())
"""


def _open(name: str) -> ctypes.CDLL:
    reasons = []
    for folder in ("", os.environ.get("ROCM_PATH", "/opt/rocm") + "/lib/"):
        for version in (".7", ".6", ""):
            try:
                return ctypes.CDLL(f"{folder}lib{name}.so{version}")
            except OSError as reason:
                reasons.append(f"\n  {reason}")
    raise OSError(
        f"can't load lib{name}.so: install ROCm, or name its folder in ROCM_PATH" + "".join(reasons)
    )


_hip, _hiprtc = _open("amdhip64"), _open("hiprtc")


def _call(function: str, *arguments: Any) -> None:
    library = _hiprtc if function.startswith("hiprtc") else _hip
    if status := getattr(library, function)(*arguments):
        raise RuntimeError(f"{function} failed with status {status}")


def _create(function: str, *arguments: Any) -> c_void_p:
    """Calls a function that returns a handle through its first argument."""
    handle = c_void_p()
    _call(function, byref(handle), *arguments)
    return handle


class Module:
    """Kernels compiled for this machine's GPU."""

    def __init__(self, source: str) -> None:
        _call("hipInit", 0)
        program = _create("hiprtcCreateProgram", (PRELUDE + source).encode(), b"kernels.hip", 0, None, None)
        _call("hiprtcCompileProgram", program, 1, (c_char_p * 1)(b"-O2"))
        size = c_size_t()
        _call("hiprtcGetCodeSize", program, byref(size))
        self._code = ctypes.create_string_buffer(size.value)
        _call("hiprtcGetCode", program, self._code)
        _call("hiprtcDestroyProgram", byref(program))
        self._module = _create("hipModuleLoadData", self._code)

    def kernel(self, name: str) -> c_void_p:
        return _create("hipModuleGetFunction", self._module, name.encode())


class Stream:
    """A queue of work. Kernels on it run in order, and `launch` does not wait for them."""

    def __init__(self) -> None:
        self._stream = _create("hipStreamCreate")

    def launch(self, kernel: c_void_p, blocks: int, vector: c_void_p) -> None:
        arguments = (c_void_p * 1)(ctypes.addressof(vector))
        _call("hipModuleLaunchKernel", kernel, blocks, 1, 1, BLOCK, 1, 1, 0, self._stream, arguments, None)

    def synchronize(self) -> None:
        _call("hipStreamSynchronize", self._stream)


@contextlib.contextmanager
def vector(blocks: int) -> Iterator[c_void_p]:
    """Device memory with a float for each work-item of `blocks` workgroups."""
    memory = _create("hipMalloc", c_size_t(blocks * BLOCK * FLOAT_SIZE))
    try:
        yield memory
    finally:
        _call("hipFree", memory)
