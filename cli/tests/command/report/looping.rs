//! The spans of a synthetic program that has one thread and one GPU. Times are milliseconds.

use std::fs;

use serde_json::{Value, json};

use super::lines::{identified, span, spans};
use crate::Sandbox;

#[derive(Default)]
pub struct Program {
    pub now: u64,
    /// When the GPU finishes what it has been given.
    pub busy_until: u64,
    /// Attributes for each further call and its work.
    pub extra: Value,
    /// Further work makes no spans.
    pub is_skipped: bool,
    parent: u64,
    ids: u64,
    host: Vec<Value>,
    gpu: Vec<Value>,
}

impl Program {
    fn add(
        &mut self,
        span_type: &str,
        name: &str,
        (start, end): (u64, u64),
        parent: u64,
        mut pairs: Value,
    ) -> u64 {
        self.ids += 1;
        pairs.as_object_mut().unwrap().extend(self.extra.as_object().cloned().unwrap_or_default());
        let list = if span_type == "kernel" { &mut self.gpu } else { &mut self.host };
        if !self.is_skipped {
            list.push(identified(span(span_type, name, start, end, pairs), self.ids, parent));
        }
        self.ids
    }

    pub fn call(&mut self, name: &str, ms: u64) -> u64 {
        self.call_with("api", name, ms, json!({}))
    }

    pub fn call_with(&mut self, span_type: &str, name: &str, ms: u64, mut pairs: Value) -> u64 {
        pairs["thread.id"] = 1.into();
        self.now += ms;
        self.add(span_type, name, (self.now - ms, self.now), self.parent, pairs)
    }

    pub fn kernel(&mut self, launch: u64, name: &str, ms: u64) {
        let start = self.busy_until.max(self.now);
        self.busy_until = start + ms;
        let category = if name.starts_with("nccl") { "collective" } else { "other" };
        let pairs = json!({"rocm.kernel.id": name, "rocm.kernel.category": category});
        self.add("kernel", name, (start, start + ms), launch, pairs);
    }

    /// The call takes 1 ms.
    pub fn launch(&mut self, name: &str, ms: u64) {
        let launch = self.call("hipLaunchKernel", 1);
        self.kernel(launch, name, ms);
    }

    pub fn synchronize(&mut self) {
        self.call("hipStreamSynchronize", self.busy_until.saturating_sub(self.now));
    }

    /// Takes 13 ms.
    pub fn pass(&mut self) {
        self.launch("gemm", 8);
        self.launch("softmax", 4);
        self.synchronize();
    }

    pub fn at_line(&mut self, line: u64, body: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(
            &mut self.extra,
            json!({"code.file.path": "model.py", "code.line.number": line}),
        );
        body(self);
        self.extra = outer;
    }

    /// A step, a range, or the summary of a request. The id of its trace is that of the parent of its calls.
    pub fn under(&mut self, span_type: &str, name: &str, mut pairs: Value, body: impl FnOnce(&mut Self)) {
        self.ids += 1;
        let (start, id) = (self.now, self.ids);
        let outer = std::mem::replace(&mut self.parent, id);
        body(self);
        self.parent = outer;
        pairs["thread.id"] = 1.into();
        if span_type == "step" {
            pairs["rocm.step.host_time"] = ((self.now - start) as f64 / 1e3).into();
        }
        let end = if span_type == "range" { self.now } else { self.now.max(self.busy_until) };
        let (own, parent) = if span_type == "summary" { (id << 32, id) } else { (id, outer) };
        let mut span = identified(span(span_type, name, start, end, pairs), own, parent);
        span["traceId"] = format!("{id:032x}").into();
        self.host.extend((!self.is_skipped).then_some(span));
    }

    pub fn step(&mut self, number: u64, body: impl FnOnce(&mut Self)) {
        self.under("step", "batch", json!({"rocm.step.number": number}), body);
    }

    /// GPU work comes first, so that nothing may rely on the order.
    pub fn lines(&self, pid: u32) -> Vec<String> {
        vec![spans(pid, Some(0), self.gpu.clone()), spans(pid, None, self.host.clone())]
    }

    pub fn write(&self, sandbox: &Sandbox, folder: &str) {
        fs::create_dir_all(sandbox.path(folder)).unwrap();
        fs::write(sandbox.path(folder).join("traces-1.jsonl"), self.lines(7).concat()).unwrap();
    }
}
