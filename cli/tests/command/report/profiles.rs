//! Lines of OTLP profiles, as the library writes them, and a small model's run.

use std::collections::HashMap;
use std::fs;

use serde_json::{Value, json};

use super::folder;
use super::lines::{attributes, identified, resource, span, spans, time};
use crate::Sandbox;

pub const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

/// A frame's type, name, file and line.
pub type Frame<'a> = (&'a str, &'a str, &'a str, u32);

pub const fn range(name: &str) -> Frame<'_> {
    ("range", name, "", 0)
}

pub const fn operator(name: &str) -> Frame<'_> {
    ("operator", name, "", 0)
}

pub const fn gpu(name: &str) -> Frame<'_> {
    ("gpu", name, "", 0)
}

pub struct Sample<'a> {
    /// The outermost first.
    pub frames: Vec<Frame<'a>>,
    pub ms: u64,
    pub count: u64,
    /// The id of the linked span, or 0.
    pub span: u64,
}

pub fn sample<'a>(frames: &[Frame<'a>], ms: u64, count: u64, span: u64) -> Sample<'a> {
    Sample { frames: frames.to_vec(), ms, count, span }
}

/// The attributes of work with this stack. Code outside `torch/` is the user's own.
pub fn origin(frames: &[Frame]) -> Value {
    let mut pairs = json!({});
    for &(frame_type, name, file, line) in frames {
        if frame_type == "operator" {
            pairs["rocm.operator"] = name.into();
        } else if ["cpython", "native"].contains(&frame_type) && !file.starts_with("torch/") {
            pairs["code.function.name"] = name.into();
            if !file.is_empty() {
                (pairs["code.file.path"], pairs["code.line.number"]) = (file.into(), line.into());
            }
        }
    }
    pairs
}

/// The tables of a dictionary, each of which begins with a zero entry.
#[derive(Default)]
struct Dictionary(HashMap<&'static str, (Vec<Value>, HashMap<String, usize>)>);

impl Dictionary {
    fn index(&mut self, table: &'static str, entry: Value) -> usize {
        let zero = || if table == "stringTable" { json!("") } else { json!({}) };
        let new = || (vec![zero()], HashMap::from([(zero().to_string(), 0)]));
        let (entries, indices) = self.0.entry(table).or_insert_with(new);
        *indices.entry(entry.to_string()).or_insert_with(|| {
            entries.push(entry);
            entries.len() - 1
        })
    }

    fn string(&mut self, text: &str) -> usize {
        self.index("stringTable", text.into())
    }

    fn attributes(&mut self, pairs: &Value) -> Value {
        let index = |pair: &Value| {
            let key = self.string(pair["key"].as_str().unwrap());
            self.index("attributeTable", json!({"keyStrindex": key, "value": pair["value"]}))
        };
        attributes(pairs).as_array().unwrap().iter().map(index).collect()
    }

    fn location(&mut self, (frame_type, name, file, line): Frame) -> usize {
        let function = json!({"nameStrindex": self.string(name), "filenameStrindex": self.string(file)});
        let lines =
            json!([{"functionIndex": self.index("functionTable", function), "line": line.to_string()}]);
        let attributes = self.attributes(&json!({"profile.frame.type": frame_type}));
        self.index("locationTable", json!({"lines": lines, "attributeIndices": attributes}))
    }
}

/// A line with a profile of time and one of counts.
pub fn profile(pid: u32, samples: &[Sample]) -> String {
    let (mut dictionary, mut locations) = (Dictionary::default(), HashMap::new());
    let (mut times, mut counts) = (Vec::new(), Vec::new());
    for Sample { frames, ms, count, span } in samples {
        let location = |&frame| *locations.entry(frame).or_insert_with(|| dictionary.location(frame));
        let stack = json!({"locationIndices": frames.iter().rev().map(location).collect::<Value>()});
        let mut sample = json!({"stackIndex": dictionary.index("stackTable", stack), "attributeIndices": dictionary.attributes(&origin(frames))});
        if *span != 0 {
            let link = json!({"traceId": TRACE, "spanId": format!("{span:016x}")});
            sample["linkIndex"] = dictionary.index("linkTable", link).into();
        }
        for (list, value) in [(&mut times, ms * 1_000_000), (&mut counts, *count)] {
            sample["values"] = json!([value.to_string()]);
            list.push(sample.clone());
        }
    }
    let profiles = [("gpu", "nanoseconds", times), ("samples", "count", counts)].map(|(name, unit, samples)| {
        let sample_type = json!({"typeStrindex": dictionary.string(name), "unitStrindex": dictionary.string(unit)});
        json!({"sampleType": sample_type, "samples": samples, "timeUnixNano": time(0), "durationNano": "1000000000"})
    });
    let dictionary: Value = dictionary.0.into_iter().map(|(name, (entries, _))| (name, entries)).collect();
    let group = json!({"resource": resource(pid, None), "scopeProfiles": [{"profiles": profiles}]});
    format!("{}\n", json!({"resourceProfiles": [group], "dictionary": dictionary}))
}

pub fn with_profiles(sandbox: Sandbox, lines: &[String]) -> Sandbox {
    fs::write(sandbox.path("profiles-1.jsonl"), lines.concat()).unwrap();
    sandbox
}

const MAIN: Frame = ("cpython", "main", "train.py", 9);
const LINEAR: Frame = ("cpython", "Linear.forward", "torch/nn/linear.py", 125);
const ATTENTION: &[Frame] = &[
    range("forward"),
    range("attention"),
    MAIN,
    ("cpython", "Block.forward", "model.py", 20),
    operator("aten::softmax"),
    gpu("softmax"),
];
const MLP: &[Frame] = &[
    range("forward"),
    range("mlp"),
    MAIN,
    ("cpython", "Block.forward", "model.py", 21),
    LINEAR,
    operator("aten::linear"),
    gpu("gemm"),
];
const LOADER: &[Frame] = &[("native", "load_batch", "", 0), gpu("copy host_to_device")];

/// One second of GPU time, in two lines of profiles. `attention` takes the host longest, and `mlp` the GPU.
pub fn model() -> Sandbox {
    let on_host = |name, start, end| span("range", name, start, end, json!({"thread.id": 1}));
    let host = vec![
        on_host("attention", 0, 90),
        on_host("mlp", 90, 100),
        on_host("forward", 0, 100),
        on_host("log", 100, 400),
    ];
    let on_gpu = |id, span_type, frames: &[Frame], start, end| {
        let mut pairs = origin(frames);
        pairs["rocm.queue.id"] = 0.into();
        identified(span(span_type, frames.last().unwrap().1, start, end, pairs), id, 0)
    };
    let work = vec![
        on_gpu(1, "kernel", ATTENTION, 0, 100),
        on_gpu(2, "kernel", MLP, 100, 200),
        on_gpu(3, "kernel", MLP, 200, 600),
        on_gpu(4, "kernel", MLP, 600, 800),
        on_gpu(5, "copy", LOADER, 800, 950),
        on_gpu(6, "fill", &[gpu("fill")], 950, 1_000),
    ];
    let lines = [
        profile(7, &[sample(ATTENTION, 100, 1, 0), sample(MLP, 100, 1, 2), sample(LOADER, 150, 1, 0)]),
        profile(7, &[sample(&[gpu("fill")], 50, 1, 6), sample(MLP, 400, 1, 3), sample(MLP, 200, 1, 0)]),
    ];
    with_profiles(folder(&[spans(7, None, host), spans(7, Some(0), work)], &[]), &lines)
}
