"""Runs the examples of `docs/jax.md` on JAX's CPU backend. Callbacks on XLA's threads launch the kernels."""

import re
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy
from jax.experimental import io_callback
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import hip
import rocm_otel

training, serving = re.findall(r"```python\n(.*?)```", Path(sys.argv[1]).read_text(), re.DOTALL)
module = hip.Module("KERNEL learn(float *x) { x[ITEM] = 1; } KERNEL infer(float *x) { x[ITEM] = 2; }")
stream, threads = hip.Stream(), set()


def launch(name, result):
    def callback(value):
        threads.add(threading.get_ident())
        stream.launch(module.kernel(name), 1, vector)
        return value

    return io_callback(callback, jax.ShapeDtypeStruct(result.shape, result.dtype), result)


learn = jax.jit(lambda state, batch: (launch("learn", state + batch @ batch), jnp.square(state).mean()))
infer = jax.jit(lambda hidden: launch("infer", jnp.tanh(hidden)))


def train_step(state, batch):
    """On one GPU, a computation's kernels have been launched when its call returns."""
    return jax.block_until_ready(learn(state, batch))


def predict(inputs):
    """XLA leaves a computation to its threads while its input is still being computed."""
    return infer(jnp.dot(inputs, inputs))


trace.set_tracer_provider(TracerProvider())
rocm_otel.instrument()
state = inputs = numpy.ones((1024, 1024), numpy.float32)
batches = [inputs] * 8
with hip.vector(1) as vector:
    exec(training)
    for _ in range(3):
        with trace.get_tracer("example").start_as_current_span("request") as request:
            exec(serving)
            print(f"{request.get_span_context().trace_id:032x}")
    stream.synchronize()
assert threads - {threading.get_ident()}, "XLA ran every computation on the caller's thread"
