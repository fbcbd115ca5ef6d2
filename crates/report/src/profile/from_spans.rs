//! Derives stacks from spans: the ranges that were open on a thread as it launched some work, the code location and
//! the operator if the work has them, and the work itself.
//!
//! Ranges are matched by time, since a long range's work goes on in other traces, where it has other parents.

use std::cmp::Reverse;

use rocm_otel_import::otlp::Span;
use rocm_otel_model::FrameType;
use rocm_otel_model::names::attr;
use rustc_hash::FxHashMap;

use super::{Cost, Frame, Origin, Profile, SpanIds};

/// What is kept of spans until all those of their process have been read, since they come in any order.
#[derive(Default)]
pub struct PendingSpans {
    /// The start of each span that may be the parent of GPU work, by its id.
    launches: FxHashMap<u64, Moment>,
    ranges: Vec<Range>,
    executions: Vec<Execution>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Moment {
    /// A hash of the process and the thread.
    thread: u64,
    time: u64,
}

struct Range {
    start: Moment,
    end: u64,
    name: u32,
}

struct Execution {
    /// Its parent and its first link. Work that did not fit in the trace of its launch links to that.
    launches: [u64; 2],
    name: u32,
    origin: Origin,
    cost: Cost,
    ids: Option<SpanIds>,
}

impl PendingSpans {
    /// `process` is a hash of the span's process.
    pub fn add(&mut self, profile: &mut Profile, span: &Span, process: u64, is_on_gpu: bool) {
        let (attributes, (start, end)) = (&span.attributes, span.times());
        let span_type = attributes.text(attr::SPAN_TYPE);
        let (cost, launches, ids) = match &*span_type {
            "api" | "collective" | "range" => {
                let thread = process.wrapping_add(attributes.integer(attr::THREAD_ID).unwrap_or(0));
                let start = Moment { thread, time: start };
                self.launches.extend(Some((span.span_id.span_id(), start)).filter(|(id, _)| *id != 0));
                if span_type == "range" {
                    self.ranges.push(Range { start, end, name: profile.strings.number(&span.name) });
                }
                return;
            }
            // The weights of the ordinary spans already stand for work that was exported as an outlier.
            "kernel" | "copy" | "fill" if attributes.text(attr::SAMPLING_REASON).is_empty() => {
                let weight = attributes.number(attr::SAMPLING_WEIGHT).unwrap_or(1.0).max(0.0);
                profile.is_weighted |= weight != 1.0;
                let link = span.links.first().map_or(0, |link| link.span_id.span_id());
                let cost = Cost { nanoseconds: (end - start) as f64 * weight, count: weight };
                (cost, [span.parent_span_id.span_id(), link], SpanIds::parse(&span.trace_id, &span.span_id))
            }
            // Folded work may come from any of the ranges in its trace, so it is given to none.
            "summary" if is_on_gpu => {
                let Some(seconds) = attributes.number(attr::SUMMARY_TIME) else { return };
                let count = attributes.number(attr::SUMMARY_COUNT).unwrap_or(0.0).max(0.0);
                (Cost { nanoseconds: seconds.max(0.0) * 1e9, count }, [0; 2], None)
            }
            _ => return,
        };
        profile.extent.include(start, end);
        let (name, origin) = (profile.strings.number(&span.name), profile.origin(|key| attributes.text(key)));
        self.executions.push(Execution { launches, name, origin, cost, ids });
    }

    /// Adds the stack of each execution to `profile`.
    pub fn finish(mut self, profile: &mut Profile) {
        let launch = |it: &Execution| it.launches.iter().find_map(|id| self.launches.get(id)).copied();
        self.executions.sort_by_cached_key(launch);
        self.ranges.sort_by_key(|range| (range.start, Reverse(range.end)));
        let (mut ranges, mut open) = (self.ranges.iter().peekable(), Vec::<&Range>::new());
        for execution in &self.executions {
            // Work whose launch is not known comes first, while no range is open.
            if let Some(now) = launch(execution) {
                open.extend(std::iter::from_fn(|| ranges.next_if(|range| range.start <= now)));
                open.retain(|range| range.start.thread == now.thread && range.end > now.time);
            }
            let Origin { location, operator } = execution.origin;
            let code = Frame { frame_type: language_of(profile.strings.text(location.file)), location };
            let callers = [code, Frame::named(FrameType::Operator, operator)];
            let frames = (open.iter().map(|range| Frame::named(FrameType::Range, range.name)))
                .chain(callers.into_iter().filter(|frame| frame.location != Default::default()))
                .chain([Frame::named(FrameType::Gpu, execution.name)]);
            let node = profile.tree.add(frames);
            profile.add(node, execution.origin, execution.cost, execution.ids);
        }
    }
}

/// A span does not say what its code was written in. Python names code without a file as in `<string>`.
fn language_of(file: &str) -> FrameType {
    if file.ends_with(".py") || file.starts_with('<') { FrameType::Python } else { FrameType::Native }
}
