//! One process's spans in compact form, for the analyses that need to see them side by side.
//!
//! A recording is analysed and dropped when the process's files end, or when it is full.

mod declared;
mod linked;

use rocm_otel_import::otlp::{Attributes, Span};
use rocm_otel_model::names::attr;
use rocm_otel_model::{CallKind, SlowCause};
use rustc_hash::FxHashMap;

pub use self::declared::{Declared, Role};
pub use self::linked::Linked;
use crate::strings::Strings;

/// These take up to about 250 MiB while they are analysed.
const MAX_SPANS: usize = 1_000_000;

#[derive(Default)]
pub struct Recording {
    pub strings: Strings,
    pub calls: Vec<Call>,
    pub operations: Vec<Operation>,
    pub declared: Vec<Declared>,
    /// The parent and the name of each range, by its id.
    ranges: FxHashMap<u64, (u64, u32)>,
    /// By the id of the call.
    pub collectives: FxHashMap<u64, Collective>,
    /// The start of the first work that was folded into a summary.
    first_folded: Option<u64>,
}

/// A call on the host. Texts are numbers in [`Recording::strings`].
pub struct Call {
    pub id: u64,
    parent: u64,
    pub trace: u32,
    pub start: u64,
    pub end: u64,
    pub thread: u64,
    pub name: u32,
    pub location: u32,
    pub kind: CallKind,
    pub is_outlier: bool,
    /// Its weight says that sampling left out nothing just before it.
    is_certain: bool,
}

/// A kernel, a copy or a fill.
pub struct Operation {
    /// Its parent and its first link. Work that did not fit in the trace of its launch links to that.
    parents: [u64; 2],
    /// The index of its call, once the recording is [`Linked`].
    pub launch: Option<u32>,
    pub start: u64,
    pub end: u64,
    pub name: u32,
    pub location: u32,
    pub gpu: u32,
    /// `Kernel`, `Collective` or `Copy`.
    pub part: SlowCause,
    pub is_outlier: bool,
}

/// Identifies a collective on all its ranks, and says how long its kernel ran on this one.
#[derive(Clone, Copy)]
pub struct Collective {
    pub communicator: u32,
    pub operation: u32,
    pub sequence: u64,
    pub seconds: f64,
}

impl Recording {
    pub fn add(&mut self, span: &Span, span_type: &str, gpu: &str) {
        let (attributes, (start, end)) = (&span.attributes, span.times());
        let (id, parent) = (span.span_id.span_id(), span.parent_span_id.span_id());
        let is_outlier = || !attributes.text(attr::SAMPLING_REASON).is_empty();
        let strings = &mut self.strings;
        match span_type {
            // A span without a start can't be placed among the others.
            _ if start == 0 => {}
            // HIP's own calls of HSA would hide those of the program.
            "api" if attributes.text(attr::API_DOMAIN) == "hsa" => {}
            "api" | "collective" => {
                let seconds = attributes.number(attr::COLLECTIVE_GPU_TIME);
                if let Some((seconds, sequence)) = seconds.zip(attributes.integer(attr::COLLECTIVE_SEQUENCE))
                {
                    let [communicator, operation] = [attr::COMMUNICATOR_ID, attr::COLLECTIVE_OPERATION]
                        .map(|key| strings.number(&attributes.text(key)));
                    self.collectives.insert(id, Collective { communicator, operation, sequence, seconds });
                }
                self.calls.push(Call {
                    id,
                    parent,
                    trace: strings.number(&span.trace_id.0),
                    start,
                    end,
                    thread: attributes.integer(attr::THREAD_ID).unwrap_or(0),
                    name: strings.number(&span.name),
                    location: strings.number(&location(attributes)),
                    kind: CallKind::Other,
                    is_outlier: is_outlier(),
                    is_certain: attributes.number(attr::SAMPLING_WEIGHT) == Some(1.0),
                });
            }
            "kernel" | "copy" | "fill" => self.operations.push(Operation {
                parents: [parent, span.links.first().map_or(0, |link| link.span_id.span_id())],
                launch: None,
                start,
                end,
                name: strings.number(&span.name),
                location: strings.number(&location(attributes)),
                gpu: strings.number(gpu),
                part: match span_type {
                    "kernel" if attributes.text(attr::KERNEL_CATEGORY) == "collective" => {
                        SlowCause::Collective
                    }
                    "kernel" => SlowCause::Kernel,
                    _ => SlowCause::Copy,
                },
                is_outlier: is_outlier(),
            }),
            "range" if id != 0 => drop(self.ranges.insert(id, (parent, strings.number(&span.name)))),
            "summary" if attributes.number(attr::SUMMARY_COUNT).is_some() => {
                self.first_folded = Some(self.first_folded.map_or(start, |first| first.min(start)));
            }
            "step" | "summary" => self.declared.extend(Declared::of(span, span_type, strings)),
            _ => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
            && self.operations.is_empty()
            && self.declared.is_empty()
            && self.ranges.is_empty()
    }

    pub fn is_full(&self) -> bool {
        /// A step or a request takes the room of this many calls.
        const UNIT: usize = 6;
        self.calls.len() + self.operations.len() + self.ranges.len() + UNIT * self.declared.len() >= MAX_SPANS
    }
}

fn location(attributes: &Attributes) -> String {
    let [function, file] = [attr::CODE_FUNCTION_NAME, attr::CODE_FILE_PATH].map(|key| attributes.text(key));
    code_location(&function, &file, attributes.integer(attr::CODE_LINE_NUMBER))
}

/// `file:line`, or as much of it as is known, or else the function.
pub fn code_location(function: &str, file: &str, line: Option<u64>) -> String {
    match line.filter(|line| *line != 0) {
        _ if file.is_empty() => function.to_owned(),
        Some(line) => format!("{file}:{line}"),
        None => file.to_owned(),
    }
}
