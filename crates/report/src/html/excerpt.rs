//! The spans that go into the page: the earliest from a given time on, up to a limit, and every hang.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexSet;
use rocm_otel_import::otlp::{self, Line};
use rocm_otel_model::names::attr;

use crate::aggregate::ProcessId;
use crate::strings::Strings;

/// Above this, a JavaScript number would round an integer.
const MAX_EXACT: u64 = 1 << 53;
const ERROR_STATUS: u8 = 2;

#[derive(Default)]
pub struct Excerpt {
    limit: usize,
    /// Spans that end before this time are left out.
    pub from: u64,
    /// Spans that start at this time or later are left out.
    pub until: Option<u64>,
    spans: Vec<Span>,
    /// The latest report of each, by process and `rocm.hang.id`.
    hangs: BTreeMap<(u32, u64), Span>,
    /// [`Lane::process`] is an index into these.
    pub processes: IndexSet<ProcessId>,
    pub strings: Strings,
}

/// Names and other strings are numbers in [`Strings`].
pub struct Span {
    pub start: u64,
    pub end: u64,
    pub id: u64,
    pub parent: u64,
    pub links: Box<[u64]>,
    pub lane: Lane,
    pub name: u32,
    pub span_type: u32,
    pub failed: bool,
    pub attributes: Box<[(u32, Value)]>,
}

#[derive(Clone, Copy)]
pub enum Value {
    Text(u32),
    Number(f64),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub process: u32,
    /// Its `hw.id`, which is empty on the host.
    pub gpu: u32,
    pub role: Role,
}

/// In the order in which lanes are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Hangs,
    Summaries,
    Thread(u64),
    Queue(u64),
    /// For work whose queue is not known, by its type of span.
    Unplaced(u32),
}

impl Excerpt {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn add(&mut self, line: &Line) {
        for group in &line.resource_spans {
            let resource = &group.resource.attributes;
            let process = self.processes.insert_full(ProcessId::of(resource)).0 as u32;
            let gpu = self.strings.number(&resource.text(attr::HW_ID));
            for span in group.spans().filter(|span| span.times().0 > 0) {
                let (start, end) = span.times();
                if span.attributes.text(attr::SPAN_TYPE) == "hang" {
                    let key = (process, span.attributes.integer(attr::HANG_ID).unwrap_or(start));
                    if self.hangs.get(&key).is_none_or(|known| known.end < end) {
                        let hang = self.convert(span, process, gpu);
                        self.hangs.insert(key, hang);
                    }
                } else if end >= self.from && self.until.is_none_or(|until| start < until) {
                    let span = self.convert(span, process, gpu);
                    self.spans.push(span);
                    if self.spans.len() > self.limit.saturating_add(self.limit / 4) {
                        self.trim();
                    }
                }
            }
        }
    }

    /// The spans by their start, each before those that it encloses.
    pub fn take_spans(&mut self) -> Vec<Span> {
        self.trim();
        let mut spans = std::mem::take(&mut self.spans);
        spans.extend(std::mem::take(&mut self.hangs).into_values());
        spans.sort_unstable_by_key(|span| (span.start, Reverse(span.end), span.parent != 0, span.id));
        spans
    }

    fn trim(&mut self) {
        if self.spans.len() > self.limit {
            self.until = Some(self.spans.select_nth_unstable_by_key(self.limit, |span| span.start).1.start);
            self.spans.truncate(self.limit);
        }
    }

    fn convert(&mut self, span: &otlp::Span, process: u32, gpu: u32) -> Span {
        let strings = &mut self.strings;
        let type_name = span.attributes.text(attr::SPAN_TYPE);
        let span_type = strings.number(&type_name);
        let unplaced = Role::Unplaced(span_type);
        let role = match &*type_name {
            "hang" => Role::Hangs,
            "summary" => Role::Summaries,
            "kernel" | "copy" | "fill" | "scratch" => {
                span.attributes.integer(attr::QUEUE_ID).map_or(unplaced, Role::Queue)
            }
            _ => span.attributes.integer(attr::THREAD_ID).map_or(unplaced, Role::Thread),
        };

        let mut attributes = Vec::new();
        for (key, value) in span.attributes.iter().filter(|(key, _)| *key != attr::SPAN_TYPE) {
            let number = value.number().filter(|_| value.int_value.is_none_or(|it| it.0 <= MAX_EXACT));
            let value = number.map_or_else(|| Value::Text(strings.number(&value.text())), Value::Number);
            attributes.push((strings.number(key), value));
        }
        for (key, text) in [("status", &span.status.message.0), ("trace", &span.trace_id.0)] {
            if !text.is_empty() {
                attributes.push((strings.number(key), Value::Text(strings.number(text))));
            }
        }
        let (start, end) = span.times();
        Span {
            start,
            end,
            id: span.span_id.span_id(),
            parent: span.parent_span_id.span_id(),
            links: span.links.iter().map(|link| link.span_id.span_id()).collect(),
            lane: Lane { process, gpu, role },
            name: strings.number(&span.name),
            span_type,
            failed: span.status.code == ERROR_STATUS,
            attributes: attributes.into(),
        }
    }
}
