//! The service's work on the GPU. Nothing here knows of tracing.

use anyhow::{Result, ensure};
use rocm_otel_examples::hip::{Buffer, Code, Gpu, Module, Stream};

use crate::WIDTH;

const SUBTRACT_MEAN: &str = "subtract_mean";
const L2_NORM: &str = "l2_norm";

/// The first GPU, with the kernels loaded.
pub struct Device {
    gpu: Gpu,
    module: Module<'static>,
}

impl Device {
    /// Compiles and loads the kernels, which stay until the process ends.
    pub fn open() -> Result<&'static Self> {
        let gpu = Gpu::all()?[0];
        let source = format!("constexpr size_t WIDTH = {WIDTH};\n{}", include_str!("kernels.hip"));
        let code = Code::compile(&source, &[SUBTRACT_MEAN, L2_NORM], &gpu.architecture()?)?;
        let module = Module::load(gpu, Box::leak(Box::new(code)))?;
        Ok(Box::leak(Box::new(Self { gpu, module })))
    }

    /// Copies rows to the GPU, and blocks until they are there.
    pub fn upload(&'static self, values: &[f32]) -> Result<Batch> {
        ensure!(!values.is_empty() && values.len().is_multiple_of(WIDTH), "a row has {WIDTH} numbers");
        let (stream, buffer) = (Stream::new(self.gpu)?, Buffer::new(self.gpu, values.len())?);
        stream.upload(values, &buffer)?;
        Ok(Batch { stream, buffer, rows: values.len() / WIDTH, device: self })
    }
}

/// One request's rows on the GPU, with a stream of their own.
pub struct Batch {
    stream: Stream,
    buffer: Buffer<f32>,
    rows: usize,
    device: &'static Device,
}

impl Batch {
    /// Queues a kernel that gives each row a mean of 0.
    pub fn subtract_mean(&mut self) -> Result<()> {
        self.launch(SUBTRACT_MEAN)
    }

    /// Queues a kernel that gives each row a length of 1.
    pub fn scale_to_unit_length(&mut self) -> Result<()> {
        self.launch(L2_NORM)
    }

    /// Blocks until the kernels have run, and returns the rows.
    pub fn download(self) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.rows * WIDTH];
        self.stream.synchronize()?;
        self.stream.download(&self.buffer, 0, &mut values)?;
        Ok(values)
    }

    fn launch(&self, name: &str) -> Result<()> {
        let kernel = self.device.module.kernel(name)?;
        // SAFETY: both kernels take the rows alone, the grid covers them exactly, and the module is never unloaded.
        unsafe { self.stream.launch(kernel, self.rows, WIDTH, &[self.buffer.at(0)]) }
    }
}
