"""Gives the other programs a kernel to launch, and launches it once if it is run itself."""

import contextlib

import hip

_held = contextlib.ExitStack()
_kernel = hip.Module("KERNEL touch(float *x) { x[ITEM] = 1; }").kernel("touch")
_stream = hip.Stream()
_vector = _held.enter_context(hip.vector(64))


def launch(size: int) -> None:
    """Runs a kernel that a test can tell by its `size` workgroups."""
    _stream.launch(_kernel, size, _vector)
    _stream.synchronize()


if __name__ == "__main__":
    launch(1)
