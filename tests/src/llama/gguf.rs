//! Writes a small Llama in the GGUF format. Its weights are zero: the virtual GPU computes nothing.

use std::fs;
use std::path::Path;

/// How many layers the model has.
pub const LAYERS: u32 = 8;
const WIDTH: u32 = 256;
const HIDDEN: u32 = 512;
const VOCABULARY: u32 = 512;
const ALIGNMENT: usize = 32;

enum Value {
    Number(u32),
    Float(f32),
    Text(&'static str),
}

const METADATA: [(&str, Value); 9] = [
    ("general.architecture", Value::Text("llama")),
    ("tokenizer.ggml.model", Value::Text("none")),
    ("llama.vocab_size", Value::Number(VOCABULARY)),
    ("llama.context_length", Value::Number(2048)),
    ("llama.block_count", Value::Number(LAYERS)),
    ("llama.embedding_length", Value::Number(WIDTH)),
    ("llama.feed_forward_length", Value::Number(HIDDEN)),
    ("llama.attention.head_count", Value::Number(4)),
    ("llama.attention.layer_norm_rms_epsilon", Value::Float(1e-5)),
];

/// Each tensor's name and shape, innermost dimension first.
fn tensors() -> Vec<(String, &'static [u32])> {
    let shared: [(_, &[u32]); 3] =
        [("token_embd", &[WIDTH, VOCABULARY]), ("output_norm", &[WIDTH]), ("output", &[WIDTH, VOCABULARY])];
    let per_layer: [(_, &[u32]); 9] = [
        ("attn_norm", &[WIDTH]),
        ("attn_q", &[WIDTH, WIDTH]),
        ("attn_k", &[WIDTH, WIDTH]),
        ("attn_v", &[WIDTH, WIDTH]),
        ("attn_output", &[WIDTH, WIDTH]),
        ("ffn_norm", &[WIDTH]),
        ("ffn_gate", &[WIDTH, HIDDEN]),
        ("ffn_up", &[WIDTH, HIDDEN]),
        ("ffn_down", &[HIDDEN, WIDTH]),
    ];
    let layers =
        (0..LAYERS).flat_map(|n| per_layer.map(|(name, shape)| (format!("blk.{n}.{name}.weight"), shape)));
    shared.map(|(name, shape)| (format!("{name}.weight"), shape)).into_iter().chain(layers).collect()
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

pub fn write(path: &Path) {
    let tensors = tensors();
    let mut file = b"GGUF".to_vec();
    file.extend(3_u32.to_le_bytes());
    file.extend([tensors.len(), METADATA.len()].into_iter().flat_map(|count| (count as u64).to_le_bytes()));
    for (key, value) in METADATA {
        let (type_code, bytes) = match value {
            Value::Number(number) => (4_u32, number.to_le_bytes().to_vec()),
            Value::Float(number) => (6, number.to_le_bytes().to_vec()),
            Value::Text(string) => (8, text(string)),
        };
        file.extend([text(key), type_code.to_le_bytes().to_vec(), bytes].concat());
    }
    let mut offset = 0;
    for (name, shape) in tensors {
        // Vectors are F32 and matrices F16.
        let (type_code, element_bytes) = if shape.len() == 1 { (0_u32, 4) } else { (1, 2) };
        file.extend(text(&name));
        file.extend((shape.len() as u32).to_le_bytes());
        file.extend(shape.iter().flat_map(|&size| u64::from(size).to_le_bytes()));
        file.extend(type_code.to_le_bytes());
        file.extend((offset as u64).to_le_bytes());
        offset += (shape.iter().product::<u32>() as usize * element_bytes).next_multiple_of(ALIGNMENT);
    }
    file.resize(file.len().next_multiple_of(ALIGNMENT) + offset, 0);
    fs::write(path, file).unwrap();
}
