//! Follows which application span, step and ranges each thread is in, and from that chooses the parent of its calls.

mod range;
mod started;

use std::num::NonZeroU64;

use rocm_otel_model::{
    Annotation, AnnotationKind, CorrelationId, Export, Repair, SECOND, Scope, SpanId, Usage,
};
use rustc_hash::FxHashMap;

pub(crate) use self::range::Range;
use self::started::StartedRanges;
use crate::clock::CallInfo;
use crate::output::Output;
use crate::size::{SPAN_BYTES, Size};
use crate::spans::{Parent, Placement, Traces};
use crate::summaries::{Owner, Summaries};

/// For this long after a range begins, work that its trace has no room for is folded. Later work goes to a new trace.
const FOLD_PERIOD: u64 = 10 * SECOND;
/// A recorded range goes where there is this much room, so that it does not begin as a trace ends.
const SPARE: Size = Size { spans: 200, bytes: 200_000 };

/// A thread that has had a scope or a range.
#[derive(Default)]
struct Thread {
    scope: Scope,
    /// How much of its totals has been added to a summary.
    counted: Usage,
    /// Its totals at its next switch of scope.
    at_switch: Usage,
    /// Its open ranges that are exported, each with the scope that it began in.
    ranges: Vec<(Scope, Range)>,
}

impl Thread {
    /// Its ranges in `scope` at `time`, the outermost first. What it noted before HIP started arrives after later ranges.
    fn open_ranges(&mut self, scope: Scope, time: u64) -> impl DoubleEndedIterator<Item = &mut Range> {
        let open =
            self.ranges.iter_mut().filter(move |(its, range)| *its == scope && range.info.start <= time);
        open.map(|(_, range)| range)
    }
}

#[derive(Default)]
pub(crate) struct Scopes {
    threads: FxHashMap<u32, Thread>,
    pub(crate) started: StartedRanges,
    pub(crate) summaries: Summaries,
}

impl Scopes {
    pub(crate) fn new(summaries: Summaries) -> Self {
        Self { summaries, ..Self::default() }
    }

    pub(crate) fn scope_of(&self, thread: u32) -> Scope {
        self.threads.get(&thread).map_or(Scope::Process, |thread| thread.scope)
    }

    pub(crate) fn prepare_switch(&mut self, thread: u32, usage: Usage) {
        self.threads.entry(thread).or_default().at_switch = usage;
    }

    pub(crate) fn switch(&mut self, thread: u32, scope: Scope, time: u64, out: &Output) {
        let usage = self.threads.entry(thread).or_default().at_switch;
        self.add_usage(thread, usage, false, out);
        let state = self.threads.entry(thread).or_default();
        (state.scope, state.counted) = (scope, usage);
        if let Some(open) = self.summaries.open(scope, out) {
            open.work.cover((time, time));
        }
    }

    /// Adds what a thread's totals have gained to the summary of its scope.
    pub(crate) fn add_usage(&mut self, thread: u32, usage: Usage, in_call: bool, out: &Output) {
        if let Some(Thread { scope, counted, .. }) = self.threads.get_mut(&thread)
            && (in_call || (usage != *counted && usage.last_end >= counted.last_end))
            && let Some(open) = self.summaries.open(*scope, out)
        {
            open.work.add_usage(counted, usage);
        }
    }

    pub(crate) fn thread_ended(&mut self, thread: u32, time: u64, out: &mut Output) {
        for (_, range) in self.threads.remove(&thread).unwrap_or_default().ranges {
            range.close(time, false, out);
        }
    }

    /// Places a call or a range under the thread's innermost range in its scope, or else the scope's own span.
    pub(crate) fn place(&mut self, call: &CallInfo, wanted: Size, out: &mut Output) -> Placement {
        self.place_in(self.scope_of(call.thread), call, wanted, out)
    }

    /// The same in a scope that the thread may have left.
    #[inline(always)]
    pub(crate) fn place_in(
        &mut self,
        scope: Scope,
        call: &CallInfo,
        wanted: Size,
        out: &mut Output,
    ) -> Placement {
        let scope = match (scope, call.export) {
            // A call can outlast its step, whose span has by then been skipped.
            (Scope::Step(serial), Export::Slow | Export::Failed | Export::Held)
                if self.summaries.steps.has_finished(serial) =>
            {
                Scope::Process
            }
            (scope, _) => scope,
        };
        let (open, thread) = (self.summaries.open(scope, out), self.threads.get_mut(&call.thread));
        let ranges = thread.into_iter().flat_map(|thread| thread.open_ranges(scope, call.start));
        if call.export == Export::Held {
            if let Some(range) = ranges.rev().find(|range| range.placement.is_held()) {
                return out.traces.place(call, Some(&range.as_parent), wanted);
            }
            let id = open.map(|open| open.hold(&mut out.spans.held));
            return Placement::held(id.unwrap_or_else(|| out.spans.held.loose()), SpanId(NonZeroU64::MAX));
        }
        let place =
            |call: &CallInfo, parent: Option<&Parent>, wanted, traces: &mut Traces| match (parent, scope) {
                // An unsampled parent is never exported, so a span beneath it needs a root of its own.
                (None, Scope::Span(context)) => traces.place_under_root(call, Some(context.span), wanted),
                (parent, _) => traces.place(call, parent, wanted),
            };
        let mut parent = open.map(|open| open.add_child(call.export));
        for range in ranges {
            // A range that has been held is exported with the first work that is chosen within it.
            if range.placement.is_held() && call.export.is_chosen() {
                range.info.export = call.export;
                let placement = place(&range.info, parent, range.size(), &mut out.traces);
                range.move_to(placement, call.start + FOLD_PERIOD, &mut out.traces);
            }
            parent = Some(&range.as_parent).filter(|_| !range.placement.is_held()).or(parent);
        }
        place(call, parent, wanted, &mut out.traces)
    }

    /// Begins a range, or adds a mark to the innermost one. A mark outside any range becomes a span.
    pub(crate) fn annotate(&mut self, annotation: Annotation, out: &mut Output) {
        let Annotation { kind, ref text, thread, time, export, opens_unit, .. } = annotation;
        let (scope, is_recording) = (self.scope_of(thread), out.clock.recording_end.is_some());
        let info = CallInfo { opens_unit, ..out.clock.call_info(thread, (time, time), export) };
        if kind == AnnotationKind::Mark
            && let Some(range) =
                self.threads.get_mut(&thread).and_then(|it| it.open_ranges(scope, time).next_back())
        {
            if range.add_mark(text, &info, &mut out.traces) {
                return;
            } else if !is_recording {
                return out.metrics.repaired(Repair::MarkOverflow, 1);
            }
        }
        let spare = if is_recording && kind == AnnotationKind::Push { SPARE } else { Size::default() };
        let own = Size::one(SPAN_BYTES + text.len() as u32);
        let mut placement = self.place(&info, own + spare, out);
        if spare.spans > 0 {
            let own = placement.granted.take(own);
            out.traces.refund(placement.place.trace_id, std::mem::replace(&mut placement.granted, own));
        }
        let open = Owner::of(scope).and_then(|owner| self.summaries.open.get(&owner));
        let folds_until = open.map_or(time + FOLD_PERIOD, |open| open.as_parent.folds_until);
        let range = Range::begin(annotation, info, placement, folds_until, &mut out.traces);
        match kind {
            AnnotationKind::Push => self.threads.entry(thread).or_default().ranges.push((scope, range)),
            AnnotationKind::Start(key) => self.started.start(key, range, time, out),
            AnnotationKind::Mark => range.close(time, true, out),
        }
    }

    pub(crate) fn pop_range(&mut self, thread: u32, id: CorrelationId, time: u64, out: &mut Output) {
        if let Some(range) = self.take_range(thread, id) {
            range.close(time, true, out);
        }
    }

    /// Takes a pushed range off its thread. Its trace's root still waits for it.
    pub(crate) fn take_range(&mut self, thread: u32, id: CorrelationId) -> Option<Range> {
        let ranges = &mut self.threads.get_mut(&thread)?.ranges;
        Some(ranges.remove(ranges.iter().rposition(|(_, range)| range.id == id)?).1)
    }

    /// Ends the ranges that the application has left open.
    pub(crate) fn close_ranges(&mut self, out: &mut Output) {
        let pushed =
            self.threads.values_mut().flat_map(|thread| thread.ranges.drain(..)).map(|(_, range)| range);
        pushed.chain(self.started.drain()).for_each(|range| range.close(out.clock.now(), false, out));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn annotation(number: usize, kind: AnnotationKind) -> Annotation {
        Annotation {
            id: id(number),
            kind,
            text: "text".into(),
            thread: 1,
            time: NOW,
            export: Export::Forced,
            opens_unit: false,
        }
    }

    #[test]
    fn the_parent_is_the_innermost_range_of_the_current_scope_or_else_its_span() {
        let (mut scopes, mut out) = (Scopes::default(), output());
        let mut parent_in = |request, push: Option<usize>| {
            scopes.switch(1, Scope::Span(context(request)), NOW, &out);
            push.into_iter().for_each(|it| scopes.annotate(annotation(it, AnnotationKind::Push), &mut out));
            let call = out.clock.call_info(1, (NOW, NOW), Export::Forced);
            scopes.place(&call, Size::one(1), &mut out).place.parent
        };
        let parents = [parent_in(1, Some(5)), parent_in(1, Some(6)), parent_in(2, None), parent_in(1, None)];
        let range = |it| out.traces.ids.of_call(id(it));
        assert_eq!(parents, [range(5), range(6), context(2).span.span_id, range(6)]);
    }

    #[test]
    fn a_stop_may_come_a_tick_before_its_start_and_a_range_without_one_is_unfinished() {
        let (mut scopes, mut out) = (Scopes::default(), output());
        scopes.started.stop(1, NOW, &mut out);
        scopes.started.end_tick(&mut out);
        (1..=2).for_each(|it| scopes.annotate(annotation(it, AnnotationKind::Start(it as u64)), &mut out));
        scopes.started.end_tick(&mut out);
        scopes.close_ranges(&mut out);
        let unfinished =
            out.take_spans().into_iter().map(|it| attribute(&it, "rocm.range.unfinished").is_some());
        assert!(unfinished.eq([false, true]));
    }
}
