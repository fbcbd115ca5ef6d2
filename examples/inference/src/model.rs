//! A small transformer with random weights, served as real ones are: a prompt is processed by plain
//! launches, and each further token by replaying a graph.

use anyhow::{Context, Result, ensure};

use crate::hip::{Argument, Buffer, Code, Gpu, Graph, Module, Stream};

/// The most tokens that a prompt and its answer may have together.
pub const CONTEXT: usize = 512;
/// Tokens are numbers below this.
pub const VOCABULARY: usize = 4096;

const WIDTH: usize = 512;
const HIDDEN: usize = 1536;
const HEADS: usize = 8;
const LAYERS: usize = 4;
const BLOCK: usize = 64;

const EMBEDDING: &str = "embedding_lookup";
const RMS_NORM: &str = "rms_norm<float>";
const GEMM: &str = "gemm<float>";
const GEMV: &str = "gemv<float>";
const ROPE: &str = "rope";
const CACHE: &str = "reshape_and_cache";
const ATTENTION: &str = "flash_attention<float>";
const SILU: &str = "silu_and_mul";
const ADD: &str = "residual_add";
const SAMPLING: &str = "greedy_sampling";

/// The model's kernels, compiled for one architecture.
pub struct Kernels(Code);

impl Kernels {
    /// Compiles them for what [`Gpu::architecture`] returns.
    pub fn compile(architecture: &str) -> Result<Self> {
        let source = format!(
            "constexpr size_t WIDTH = {WIDTH}, HIDDEN = {HIDDEN}, HEADS = {HEADS}, VOCABULARY = {VOCABULARY}, \
             BLOCK = {BLOCK}; {}",
            include_str!("kernels.hip")
        );
        let kernels = [EMBEDDING, RMS_NORM, GEMM, GEMV, ROPE, CACHE, ATTENTION, SILU, ADD, SAMPLING];
        Code::compile(&source, &kernels, architecture).map(Self)
    }
}

/// The model on one GPU. It serves one request at a time.
pub struct Model<'kernels> {
    // Dropped first: its stream waits for the work that uses the graph.
    network: Network<'kernels>,
    decode: Graph,
    gpu: Gpu,
    /// Where the queued work leaves the newest token.
    position: Option<usize>,
}

impl<'kernels> Model<'kernels> {
    /// Uploads the weights, and captures the graph of one step of decoding.
    pub fn load(gpu: Gpu, kernels: &'kernels Kernels) -> Result<Self> {
        let network = Network::load(gpu, kernels)?;
        // SAFETY: a capture runs nothing.
        let decode = network.stream.capture(|| unsafe { network.forward(1) })?;
        Ok(Self { network, decode, gpu, position: None })
    }

    /// Queues the processing of a new prompt, which gives the first token of its answer.
    pub fn prefill(&mut self, prompt: &[u32]) -> Result<()> {
        ensure!(!prompt.is_empty(), "the prompt is empty");
        ensure!(prompt.len() < CONTEXT, "a request may have {CONTEXT} tokens in all");
        let Self { gpu, network, .. } = self;
        gpu.make_current()?;
        self.position = None;
        network.stream.upload(prompt, &network.tokens)?;
        network.stream.clear(&network.position)?;
        // SAFETY: this leaves the position at `prompt.len()`, which is below CONTEXT.
        unsafe { network.forward(prompt.len()) }?;
        self.position = Some(prompt.len());
        Ok(())
    }

    /// Queues the work for the answer's next token.
    pub fn decode(&mut self) -> Result<()> {
        let next = self.position.take().context("there is no prompt")? + 1;
        ensure!(next < CONTEXT, "a request may have {CONTEXT} tokens in all");
        self.gpu.make_current()?;
        // SAFETY: this leaves the position at `next`, which is below CONTEXT.
        unsafe { self.network.stream.replay(&self.decode) }?;
        self.position = Some(next);
        Ok(())
    }

    /// Waits for the queued work, and returns the token that it gave.
    pub fn token(&self) -> Result<u32> {
        let (Network { stream, tokens, .. }, mut token) = (&self.network, [0]);
        self.gpu.make_current()?;
        stream.synchronize()?;
        stream.download(tokens, self.position.context("there is no prompt")?, &mut token)?;
        Ok(token[0])
    }
}

struct Matrix {
    weights: Buffer<f32>,
    inputs: usize,
    outputs: usize,
}

struct Layer {
    qkv: Matrix,
    projection: Matrix,
    gate_up: Matrix,
    down: Matrix,
    cache: Buffer<f32>,
}

struct Network<'kernels> {
    // Dropped first, which waits for the work that uses the rest.
    stream: Stream,
    module: Module<'kernels>,
    /// Turns tokens into vectors, and the last vector into logits.
    embedding: Matrix,
    layers: Vec<Layer>,
    tokens: Buffer<u32>,
    position: Buffer<u32>,
    residual: Buffer<f32>,
    /// Each step reads one of these and writes the other. Either holds the widest result for a full context.
    scratch: [Buffer<f32>; 2],
}

impl<'kernels> Network<'kernels> {
    fn load(gpu: Gpu, kernels: &'kernels Kernels) -> Result<Self> {
        let stream = Stream::new(gpu)?;
        let zeros = |length| -> Result<Buffer<f32>> {
            let buffer = Buffer::new(gpu, length)?;
            stream.clear(&buffer).map(|()| buffer)
        };
        let mut seed = 1_u32;
        let mut matrix = |inputs, outputs| -> Result<Matrix> {
            let random = |_| {
                seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                (seed as f32 / u32::MAX as f32 - 0.5) / 8.0
            };
            let weights = Buffer::new(gpu, inputs * outputs)?;
            stream.upload(&(0..inputs * outputs).map(random).collect::<Vec<_>>(), &weights)?;
            Ok(Matrix { weights, inputs, outputs })
        };
        let layer = |_| {
            Ok(Layer {
                qkv: matrix(WIDTH, 3 * WIDTH)?,
                projection: matrix(WIDTH, WIDTH)?,
                gate_up: matrix(WIDTH, 2 * HIDDEN)?,
                down: matrix(HIDDEN, WIDTH)?,
                cache: zeros(CONTEXT * 2 * WIDTH)?,
            })
        };
        Ok(Self {
            module: Module::load(gpu, &kernels.0)?,
            layers: (0..LAYERS).map(layer).collect::<Result<_>>()?,
            embedding: matrix(WIDTH, VOCABULARY)?,
            tokens: Buffer::new(gpu, CONTEXT)?,
            position: Buffer::new(gpu, 1)?,
            residual: zeros(CONTEXT * WIDTH)?,
            scratch: [zeros(CONTEXT * 2 * HIDDEN)?, zeros(CONTEXT * 2 * HIDDEN)?],
            stream,
        })
    }

    /// Queues the processing of `count` tokens from the position on, and the sampling of the next.
    ///
    /// # Safety
    /// When that runs, the position plus `count` must be below `CONTEXT`.
    unsafe fn forward(&self, count: usize) -> Result<()> {
        let launch = |kernel, items: usize, arguments: &[Argument]| {
            // SAFETY: each call below has the arguments and the grid that `kernels.hip` describes, and the
            // buffers have room for CONTEXT tokens.
            unsafe { self.stream.launch(self.module.kernel(kernel)?, items / BLOCK, BLOCK, arguments) }
        };
        let multiply = |matrix: &Matrix, count, from, to| {
            let (weights, inputs, outputs) = (matrix.weights.at(0), matrix.inputs, matrix.outputs);
            match count {
                1 => launch(GEMV, outputs * BLOCK, &[from, weights, to, inputs.into()]),
                _ => launch(GEMM, count * outputs, &[from, weights, to, inputs.into(), outputs.into()]),
            }
        };
        let (tokens, position, x) = (self.tokens.at(0), self.position.at(0), self.residual.at(0));
        let (a, b) = (self.scratch[0].at(0), self.scratch[1].at(0));

        launch(EMBEDDING, count * WIDTH, &[tokens, position, self.embedding.weights.at(0), x])?;
        for layer in &self.layers {
            let cache = layer.cache.at(0);
            launch(RMS_NORM, count * BLOCK, &[x, a])?;
            multiply(&layer.qkv, count, a, b)?;
            launch(ROPE, count * WIDTH, &[b, position])?;
            launch(CACHE, count * 2 * WIDTH, &[b, position, cache])?;
            launch(ATTENTION, count * WIDTH, &[b, cache, position, a])?;
            multiply(&layer.projection, count, a, b)?;
            launch(ADD, count * WIDTH, &[x, b])?;

            launch(RMS_NORM, count * BLOCK, &[x, a])?;
            multiply(&layer.gate_up, count, a, b)?;
            launch(SILU, count * HIDDEN, &[b, a])?;
            multiply(&layer.down, count, a, b)?;
            launch(ADD, count * WIDTH, &[x, b])?;
        }
        launch(RMS_NORM, BLOCK, &[self.residual.at((count - 1) * WIDTH), a])?;
        multiply(&self.embedding, 1, a, b)?;
        launch(SAMPLING, BLOCK, &[b, tokens, position, count.into()])
    }
}
