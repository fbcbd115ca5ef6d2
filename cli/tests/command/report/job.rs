//! The files of a synthetic job. Each rank has a host of its own, whose clock is hours from the others'.

use std::fs;

use serde_json::{Value, json};

use super::lines::{attributes, metric_line, span, span_line, time};
use crate::Sandbox;

pub const WORLD: &str = "00000000000000aa";

pub struct Job {
    pub ranks: Vec<Rank>,
}

pub struct Rank {
    number: u64,
    size: u64,
    /// That of what is added next.
    pub communicator: &'static str,
    pub spans: Vec<Value>,
    pub exports: Vec<Vec<Value>>,
}

impl Job {
    pub fn of(size: u64) -> Self {
        let rank =
            |number| Rank { number, size, communicator: WORLD, spans: Vec::new(), exports: Vec::new() };
        Self { ranks: (0..size).map(rank).collect() }
    }

    /// A collective at which each rank arrives so many microseconds late. It ends 1 ms after the last does.
    pub fn collective(&mut self, operation: &str, sequence: u64, lateness: impl FnMut(u64) -> u64) {
        let lateness: Vec<_> = (0..self.ranks.len() as u64).map(lateness).collect();
        let end = lateness.iter().max().unwrap() + 1_000;
        for (rank, late) in self.ranks.iter_mut().zip(lateness) {
            rank.collective(
                operation,
                sequence,
                json!({"rocm.collective.gpu_time": (end - late) as f64 / 1e6}),
            );
        }
    }

    pub fn write(&self) -> Sandbox {
        let sandbox = Sandbox::new();
        for rank in &self.ranks {
            let resource = || {
                json!({"attributes": attributes(&json!({
                    "service.name": "train", "host.name": format!("node{}", rank.number), "process.pid": 100 + rank.number,
                    "rocm.rank": rank.number, "rocm.world_size": rank.size, "rocm.job.id": "77",
                }))})
            };
            let traces: String =
                rank.spans.chunks(10).map(|spans| span_line(resource(), spans.to_vec())).collect();
            let metrics: String =
                rank.exports.iter().map(|export| metric_line(resource(), export.clone())).collect();
            for (signal, text) in [("traces", traces), ("metrics", metrics)] {
                fs::write(sandbox.path(&format!("{signal}-{}.jsonl", rank.number)), text).unwrap();
            }
        }
        sandbox
    }
}

impl Rank {
    fn clock(&self, ms: u64) -> u64 {
        ms + (self.number * 7 % 5) * 3_600_000
    }

    fn about(&self, operation: &str, mut pairs: Value) -> Value {
        pairs["rocm.communicator.id"] = self.communicator.into();
        pairs["rocm.communicator.rank"] = self.number.into();
        pairs["rocm.communicator.size"] = self.size.into();
        pairs["rocm.collective.operation"] = operation.into();
        pairs
    }

    /// Collective number n is called after n tenths of a second.
    pub fn collective(&mut self, operation: &str, sequence: u64, mut pairs: Value) {
        pairs["rocm.collective.sequence"] = sequence.into();
        pairs["rocm.collective.id"] = format!("{operation}-{sequence}").into();
        pairs["thread.id"] = 1.into();
        let start = self.clock(sequence * 100);
        self.spans.push(span("collective", "ncclAllReduce", start, start + 1, self.about(operation, pairs)));
    }

    /// Reports at `now_s` that it waits for an all_reduce.
    pub fn hang(&mut self, sequence: u64, now_s: u64) {
        self.hang_in("all_reduce", sequence, now_s, json!({}));
    }

    pub fn hang_in(&mut self, operation: &str, sequence: u64, now_s: u64, mut pairs: Value) {
        pairs["rocm.hang.id"] = sequence.into();
        pairs["rocm.hang.cause"] = "collective".into();
        pairs["rocm.collective.sequence"] = sequence.into();
        pairs["rocm.stream.id"] = 2.into();
        pairs["rocm.hang.last_kernels"] = json!(["gemm", "ncclDevKernel"]);
        let (start, end) = (self.clock(sequence * 100), self.clock(now_s * 1_000));
        let name = if operation == "recv" { "waiting for ncclRecv" } else { "waiting for ncclAllReduce" };
        self.spans.push(span("hang", name, start, end, self.about(operation, pairs)));
    }

    /// An export with the gauges of all_reduce.
    pub fn export(&mut self, now_s: u64, enqueued: u64, completed: u64, hang_seconds: f64) {
        let now = time(self.clock(now_s * 1_000));
        let gauge = |name, pairs: &Value, value: f64| json!({"name": name, "gauge": {"dataPoints": [{"attributes": attributes(pairs), "timeUnixNano": now, "asDouble": value}]}});
        let pairs = self.about("all_reduce", json!({}));
        self.exports.push(vec![
            gauge("rocm.collective.sequence.enqueued", &pairs, enqueued as f64),
            gauge("rocm.collective.sequence.completed", &pairs, completed as f64),
            gauge("rocm.hang.duration", &json!({}), hang_seconds),
        ]);
    }
}
