//! The application's named ranges and marks.
//!
//! A pushed range is only stored on its thread. It is sent to the pipeline once something inside it is exported,
//! which may be at once, or never, or after HIP has started in the middle of it.

use rocm_otel_model::{Annotation, AnnotationKind, CorrelationId, Export, Record, Repair, SpanType, StackId};
use rocm_otel_stacks::StackWalker;

use super::{Recorder, Thread, loader, with_thread};
use crate::channel::Counter;
use crate::context::{Parent, misuse};
use crate::os;
use crate::os::fork::is_forked;
use crate::sampling::Decision;
use crate::state::Bridge;

/// Ranges that a thread keeps. Deeper ones are counted, and their work goes under the deepest kept.
const MAX_DEPTH: usize = 64;
const MAX_EARLY: usize = 64;
/// Bytes of an application's text that are kept.
const MAX_TEXT_LEN: usize = 256;

pub(super) struct OpenRange {
    name: Vec<u8>,
    start: u64,
    parent: Parent,
    /// Set once it is exported.
    id: Option<CorrelationId>,
}

/// A mark or a started range from before the bridge started.
pub(super) struct EarlyAnnotation {
    kind: AnnotationKind,
    text: Vec<u8>,
    time: u64,
    stopped: Option<u64>,
    parent: Parent,
}

/// Truncates an application's text, leaving room for a character that straddles the limit.
fn cut(bytes: &[u8]) -> &[u8] {
    bytes.get(..MAX_TEXT_LEN + 3).unwrap_or(bytes)
}

/// An application's text as valid UTF-8 of a bounded length, or `otherwise` if it is empty.
pub fn text(bytes: &[u8], otherwise: &str) -> String {
    let mut text = String::from_utf8_lossy(cut(bytes)).into_owned();
    text.truncate((0..=MAX_TEXT_LEN).rfind(|end| text.is_char_boundary(*end)).unwrap_or(0));
    if text.is_empty() { otherwise.to_owned() } else { text }
}

/// Opens a range on this thread, and returns how many were open before.
pub fn push(name: &[u8]) -> u32 {
    with_thread(|thread| {
        let (depth, start, bridge) = (thread.range_depth.get(), os::now(), Bridge::recording());
        thread.range_depth.set(depth.saturating_add(1));
        if depth as usize >= MAX_DEPTH {
            misuse::count(Repair::RangeOverflow, 1);
            return depth;
        }
        if bridge.is_none() && depth == 0 && !is_forked() {
            loader::refresh();
        }
        let parent = thread.contexts.parent();
        thread.with_deferred(|deferred| {
            let ranges = &mut deferred.ranges;
            ranges.resize_with(ranges.len().max(depth as usize + 1), || OpenRange {
                name: Vec::new(),
                start,
                parent,
                id: None,
            });
            if let Some(open) = ranges.get_mut(depth as usize) {
                cut(name).clone_into(&mut open.name);
                (open.start, open.parent, open.id) = (start, parent, None);
            }
        });
        thread.has_unexported_ranges.set(true);
        if let Some(bridge) = bridge {
            thread.with_recorder(bridge, |recorder| {
                if depth == 0 {
                    recorder.thread_sampler.end_unit();
                }
                recorder.begin(thread, start, false);
                recorder.offer(1);
            });
        }
        depth
    })
}

/// Closes this thread's innermost range, and returns how many remain, if there was one.
pub fn pop() -> Option<u32> {
    with_thread(|thread| {
        let Some(depth) = thread.range_depth.get().checked_sub(1) else {
            misuse::count(Repair::Unbalanced, 1);
            return None;
        };
        thread.range_depth.set(depth);
        let id = thread
            .deferred
            .existing()
            .and_then(|mut deferred| deferred.ranges.get_mut(depth as usize)?.id.take());
        if let Some(bridge) = Bridge::running().filter(|_| id.is_some() || Bridge::recording().is_some()) {
            thread.with_recorder(bridge, |Recorder { producer, thread_sampler, .. }| {
                match id {
                    Some(id) => {
                        _ = producer.send(Record::Popped { thread: producer.thread(), id, time: os::now() })
                    }
                    None => producer.count(Counter::skipped(SpanType::Range), 1),
                }
                if depth == 0 {
                    thread_sampler.end_unit();
                }
            });
        }
        Some(depth)
    })
}

/// Starts a range that any thread may stop by `key`. It has no children.
pub fn start(key: u64, name: &[u8]) {
    annotate(AnnotationKind::Start(key), name);
}

pub fn stop(key: u64) {
    let time = os::now();
    let is_early = with_thread(|thread| {
        let mut deferred = thread.deferred.existing()?;
        deferred.early.iter_mut().find(|early| early.kind == AnnotationKind::Start(key))?.stopped =
            Some(time);
        Some(())
    });
    if is_early.is_none() {
        super::send(Record::Stopped { key, time });
    }
}

pub fn mark(text: &[u8]) {
    annotate(AnnotationKind::Mark, text);
}

/// Stores a mark or a started range until the bridge has started.
fn defer(thread: &Thread, kind: AnnotationKind, name: &[u8]) {
    let (text, time, parent) = (cut(name).into(), os::now(), thread.contexts.parent());
    thread.has_early_annotations.set(true);
    thread.with_deferred(|deferred| {
        deferred.early.push_back(EarlyAnnotation { kind, text, time, stopped: None, parent });
        if deferred.early.len() > MAX_EARLY {
            deferred.early.pop_front();
            misuse::count(Repair::RangeOverflow, 1);
        }
    });
}

fn annotate(kind: AnnotationKind, name: &[u8]) {
    if Bridge::running().is_none() {
        return with_thread(|thread| defer(thread, kind, name));
    }
    let Some(bridge) = Bridge::recording() else { return };
    with_thread(|thread| {
        thread.with_recorder(bridge, |recorder| {
            let now = os::now();
            let mut decision = recorder.begin(thread, now, false);
            recorder.offer(1);
            // A mark inside a range is an event on that range's span, so it is not counted as a record.
            let is_span = kind != AnnotationKind::Mark || thread.range_depth.get() == 0;
            if decision.export == Export::No {
                recorder.producer.count(Counter::skipped(SpanType::Range), is_span.into());
            } else if recorder.annotation(kind, name, now, &mut decision).is_none() {
                recorder.producer.count(Counter::lost(SpanType::Range), is_span.into());
            }
        })
    });
}

impl Thread {
    /// The stack of the open ranges that began at `start` or later.
    #[inline]
    pub(super) fn range_stack(&self, walker: &mut StackWalker, start: u64) -> Option<StackId> {
        let depth = Some(self.range_depth.get() as usize).filter(|depth| *depth > 0)?;
        let deferred = self.deferred.existing()?;
        let open = deferred.ranges.iter().take(depth).filter(|open| open.start >= start);
        walker.ranges(open.map(|open| &open.name[..]))
    }
}

impl Recorder {
    fn annotation(
        &mut self,
        kind: AnnotationKind,
        name: &[u8],
        time: u64,
        decision: &mut Decision,
    ) -> Option<CorrelationId> {
        let (id, thread, export) = (self.new_id(), self.producer.thread(), decision.export);
        let text = text(name, if kind == AnnotationKind::Mark { "mark" } else { "range" });
        let opens_unit = std::mem::take(&mut decision.opens_unit);
        self.bridge.sampler.spend(export, 1);
        self.producer
            .send(Record::Annotation(Annotation { id, kind, text, thread, time, export, opens_unit }))
            .then_some(id)
    }

    /// Exports the marks and ranges from before the bridge started, if they have this `parent` and `decision` exports.
    #[cold]
    pub(super) fn export_early_annotations(
        &mut self,
        thread: &Thread,
        parent: Parent,
        decision: &mut Decision,
    ) {
        let early = thread.deferred.existing().map(|mut deferred| std::mem::take(&mut deferred.early));
        for EarlyAnnotation { kind, text, time, stopped, parent: own_parent } in early.unwrap_or_default() {
            if decision.export == Export::No || own_parent != parent {
                self.producer.count(Counter::skipped(SpanType::Range), 1);
            } else if let (Some(_), AnnotationKind::Start(key), Some(time)) =
                (self.annotation(kind, &text, time, decision), kind, stopped)
            {
                self.producer.send(Record::Stopped { key, time });
            }
        }
    }

    /// Exports the open ranges of the current scope, outermost first. Those of others stay as they are.
    pub(super) fn export_open_ranges(&mut self, thread: &Thread, parent: Parent, decision: &mut Decision) {
        let Some(mut deferred) = thread.deferred.existing() else { return };
        let (depth, mut remaining) = (thread.range_depth.get() as usize, false);
        for open in deferred.ranges.iter_mut().take(depth).filter(|open| open.id.is_none()) {
            if open.parent == parent {
                open.id = self.annotation(AnnotationKind::Push, &open.name, open.start, decision);
            }
            remaining |= open.id.is_none();
        }
        thread.has_unexported_ranges.set(remaining);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_become_bounded_text_and_valid_text_is_only_cut() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2_000 {
            let noise: Vec<u8> = (0..random.usize(..600)).map(|_| random.u8(..)).collect();
            assert!((1..=MAX_TEXT_LEN).contains(&text(&noise, "range").len()));
            let valid: String = (0..random.usize(1..200)).map(|_| random.char(' '..)).collect();
            let kept = text(valid.as_bytes(), "range");
            assert!(valid.starts_with(&kept) && kept.len() >= valid.len().min(MAX_TEXT_LEN - 3));
        }
    }
}
