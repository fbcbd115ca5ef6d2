//! The ids and the kernels of numbered requests.

use std::sync::{LazyLock, Mutex};

use anyhow::Result;
use rocm_otel_examples::hip::{Buffer, Code, Gpu, Module, Stream};

pub const NONE: u64 = 0;

static DEVICE: LazyLock<Mutex<(Stream, Module, Buffer<f32>)>> = LazyLock::new(|| Mutex::new(open().unwrap()));

fn open() -> Result<(Stream, Module<'static>, Buffer<f32>)> {
    let gpu = Gpu::all()?[0];
    let code =
        Code::compile("__global__ void work(float *x) { x[0] = 1; }", &["work"], &gpu.architecture()?)?;
    Ok((Stream::new(gpu)?, Module::load(gpu, Box::leak(Box::new(code)))?, Buffer::new(gpu, 1)?))
}

pub fn trace_id(request: u64) -> u128 {
    u128::from(request) << 64 | u128::from(request.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 0x00f0 << 48)
}

pub fn span_id(request: u64) -> u64 {
    0x5000 + request
}

/// Launches a kernel that should end up under this request. It sets no context.
pub fn work(request: u64) {
    let (stream, module, buffer) = &*DEVICE.lock().unwrap();
    let blocks = 1001 + 2 * request as usize;
    // SAFETY: the kernel takes a pointer to one number, and its module is never unloaded.
    unsafe { stream.launch(module.kernel("work").unwrap(), blocks, 64, &[buffer.at(0)]) }.unwrap();
}

pub fn synchronize() {
    DEVICE.lock().unwrap().0.synchronize().unwrap();
}
