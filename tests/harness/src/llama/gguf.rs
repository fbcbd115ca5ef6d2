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
    Integer(i32),
    Float(f32),
    Text(String),
    /// Of one type, and not empty.
    Array(Vec<Value>),
}

impl Value {
    fn type_code(&self) -> [u8; 4] {
        u32::to_le_bytes(match self {
            Self::Number(_) => 4,
            Self::Integer(_) => 5,
            Self::Float(_) => 6,
            Self::Text(_) => 8,
            Self::Array(_) => 9,
        })
    }

    fn bytes(&self) -> Vec<u8> {
        match self {
            Self::Number(number) => number.to_le_bytes().into(),
            Self::Integer(number) => number.to_le_bytes().into(),
            Self::Float(number) => number.to_le_bytes().into(),
            Self::Text(string) => text(string),
            Self::Array(items) => {
                let head = items[0].type_code().into_iter().chain((items.len() as u64).to_le_bytes());
                head.chain(items.iter().flat_map(Self::bytes)).collect()
            }
        }
    }
}

fn metadata() -> [(&'static str, Value); 11] {
    let (tokens, types) =
        vocabulary().map(|(token, kind)| (Value::Text(token), Value::Integer(kind))).unzip();
    [
        ("general.architecture", Value::Text("llama".into())),
        ("tokenizer.ggml.model", Value::Text("llama".into())),
        ("tokenizer.ggml.tokens", Value::Array(tokens)),
        ("tokenizer.ggml.token_type", Value::Array(types)),
        ("llama.vocab_size", Value::Number(VOCABULARY)),
        ("llama.context_length", Value::Number(2048)),
        ("llama.block_count", Value::Number(LAYERS)),
        ("llama.embedding_length", Value::Number(WIDTH)),
        ("llama.feed_forward_length", Value::Number(HIDDEN)),
        ("llama.attention.head_count", Value::Number(4)),
        ("llama.attention.layer_norm_rms_epsilon", Value::Float(1e-5)),
    ]
}

/// Each token and its type. The server needs the special ones, and spells a prompt with the bytes.
fn vocabulary() -> impl Iterator<Item = (String, i32)> {
    let (normal, unknown, control, byte) = (1, 2, 3, 6);
    let special =
        [("<unk>", unknown), ("<s>", control), ("</s>", control)].map(|(token, kind)| (token.into(), kind));
    let bytes = (0..=u8::MAX).map(move |value| (format!("<0x{value:02X}>"), byte));
    let filler = (0..).map(move |number| (format!("word{number}"), normal));
    special.into_iter().chain(bytes).chain(filler).take(VOCABULARY as usize)
}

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
    let (tensors, metadata) = (tensors(), metadata());
    let mut file = b"GGUF".to_vec();
    file.extend(3_u32.to_le_bytes());
    file.extend([tensors.len(), metadata.len()].into_iter().flat_map(|count| (count as u64).to_le_bytes()));
    for (key, value) in metadata {
        file.extend([text(key), value.type_code().into(), value.bytes()].concat());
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
