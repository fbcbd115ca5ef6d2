//! Adds up GPU time by stack, until the profile is taken.

use std::sync::Arc;

use rocm_otel_model::{Attributes, Frame, FrameType, Repair, Sample, SpanRef, Stack, Value};
use rustc_hash::FxHashMap;

use crate::correlate::Execution;
use crate::ids::is_exported;
use crate::metrics::Metrics;
use crate::stacks::WorkStack;

/// Past this many stacks in one profile, new ones go without their ranges, whose names may all differ. Past twice as
/// many they go without their code too.
const MAX_STACKS: usize = if cfg!(test) { 16 } else { 4_096 };
/// So many of a stack's longest exported executions are samples of their own, with links.
const LINKED: usize = 4;

/// The addresses of a stack's parts, and the name of its work.
type Key = ([usize; 3], &'static str);

#[derive(Clone, Copy, Default)]
struct Amount {
    nanoseconds: u64,
    count: u64,
}

struct Totals {
    /// The code, and the two stacks of ranges. Holding them keeps their addresses unique.
    parts: [Option<Arc<Stack>>; 3],
    unlinked: Amount,
    linked: Vec<(SpanRef, Amount)>,
}

impl Totals {
    fn add(&mut self, mut amount: Amount, span: Option<SpanRef>) {
        if let Some(span) = span {
            if self.linked.len() < LINKED {
                return self.linked.push((span, amount));
            }
            let shortest = self.linked.iter_mut().min_by_key(|(_, it)| it.nanoseconds);
            if let Some(shortest) = shortest.filter(|(_, it)| it.nanoseconds < amount.nanoseconds) {
                amount = std::mem::replace(shortest, (span, amount)).1;
            }
        }
        self.unlinked.nanoseconds = self.unlinked.nanoseconds.saturating_add(amount.nanoseconds);
        self.unlinked.count += amount.count;
    }

    fn samples(self, work: &str) -> impl Iterator<Item = Sample> + use<> {
        let parts = self.parts.iter().flatten().filter_map(|stack| stack.get());
        let leaf = Arc::new(Frame::named(FrameType::Gpu, work));
        let frames: Vec<_> =
            [leaf].into_iter().chain(parts.clone().flat_map(|it| it.frames.iter().cloned())).collect();
        let mut attributes = Attributes::default();
        for part in parts {
            part.attributes(&mut |key, value| match value {
                Value::Int(number) => attributes.set(key, number),
                Value::Str(text) => attributes.set(key, text),
                _ => {}
            });
        }
        let linked = self.linked.into_iter().map(|(span, amount)| (Some(span), amount));
        let amounts = linked.chain([(None, self.unlinked)]).filter(|(_, amount)| amount.count > 0);
        amounts.map(move |(link, Amount { nanoseconds, count })| Sample {
            frames: frames.clone(),
            attributes: attributes.clone(),
            nanoseconds,
            count,
            link,
        })
    }
}

#[derive(Default)]
pub(crate) struct ProfileBuilder {
    /// The wall time since which it has been adding, if it is to add at all.
    pub(crate) start: Option<u64>,
    stacks: FxHashMap<Key, Totals>,
}

impl ProfileBuilder {
    #[inline]
    pub(crate) fn add(
        &mut self,
        execution: &Execution,
        stack: WorkStack,
        span: Option<SpanRef>,
        metrics: &mut Metrics,
    ) {
        let count = u64::from(execution.weight) * u64::from(stack.weight);
        if self.start.is_none() || count == 0 || !execution.is_timed {
            return;
        }
        let work = execution.work.span_name(execution.kernel);
        let key = |parts: [Option<&Arc<Stack>>; 3]| {
            (parts.map(|it| it.map_or(0, |it| Arc::as_ptr(it).addr())), work)
        };
        let whole = [stack.code, stack.ranges[0], stack.ranges[1]];
        let has_room = |parts, limit| self.stacks.len() < limit || self.stacks.contains_key(&key(parts));
        let parts = if has_room(whole, MAX_STACKS) {
            whole
        } else {
            metrics.repaired(Repair::StackTableOverflow, 1);
            Some([stack.code, None, None]).filter(|it| has_room(*it, 2 * MAX_STACKS)).unwrap_or_default()
        };
        let new =
            || Totals { parts: parts.map(|it| it.cloned()), unlinked: Amount::default(), linked: Vec::new() };
        let nanoseconds = (execution.steady.1 - execution.steady.0).saturating_mul(count);
        self.stacks
            .entry(key(parts))
            .or_insert_with(new)
            .add(Amount { nanoseconds, count }, span.filter(is_exported));
    }

    /// Takes the samples. Those whose names are still being resolved stay for the next time, unless this `is_last`.
    pub(crate) fn take(&mut self, is_last: bool) -> Vec<Sample> {
        let is_ready = |_: &Key, totals: &mut Totals| {
            is_last || totals.parts.iter().flatten().all(|it| it.get().is_some())
        };
        self.stacks.extract_if(is_ready).flat_map(|((_, work), totals)| totals.samples(work)).collect()
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::ResolvedStack;

    use super::*;
    use crate::testing::*;

    fn stack(frame_type: FrameType, name: impl ToString) -> Arc<Stack> {
        let frames = vec![Arc::new(Frame::named(frame_type, name.to_string()))];
        Arc::new(ResolvedStack { frames, ..ResolvedStack::default() }.into())
    }

    fn builder() -> ProfileBuilder {
        ProfileBuilder { start: Some(NOW), ..ProfileBuilder::default() }
    }

    #[test]
    fn the_longest_executions_have_links_and_the_total_is_weighted() {
        let (mut builder, mut out, code) = (builder(), output(), stack(FrameType::Python, "f"));
        let mut execution = execution(1, &mut out);
        for length in [5, 1, 9, 7, 2, 8, 3] {
            execution.steady = (NOW, NOW + length);
            let stack = WorkStack { code: Some(&code), ranges: [None; 2], weight: 1 };
            builder.add(&execution, stack, Some(context(length as usize).span), &mut out.metrics);
        }
        execution.weight = 10;
        builder.add(
            &execution,
            WorkStack { code: Some(&code), ranges: [None; 2], weight: 2 },
            None,
            &mut out.metrics,
        );
        let mut samples: Vec<_> =
            builder.take(false).iter().map(|it| (it.nanoseconds, it.count, it.link)).collect();
        samples.sort_by_key(|it| it.0);
        let linked = [5, 7, 8, 9].map(|length| (length, 1, Some(context(length as usize).span)));
        assert_eq!(samples, [&linked[..], &[(1 + 2 + 3 + 3 * 20, 23, None)]].concat());
        assert!(builder.take(true).is_empty());
    }

    #[test]
    fn a_full_profile_loses_frames_but_no_time() {
        let (mut builder, mut out) = (builder(), output());
        let execution = execution(1, &mut out);
        for number in 0..10 * MAX_STACKS {
            let (code, range) = (stack(FrameType::Python, number), stack(FrameType::Range, number));
            let stack = WorkStack { code: Some(&code), ranges: [None, Some(&range)], weight: 1 };
            builder.add(&execution, stack, None, &mut out.metrics);
        }
        let samples = builder.take(false);
        let with_depth = [3, 2, 1].map(|depth| samples.iter().filter(|it| it.frames.len() == depth).count());
        assert_eq!(with_depth, [MAX_STACKS, MAX_STACKS, 1]);
        assert_eq!(samples.iter().map(|it| it.nanoseconds).sum::<u64>(), 100 * 10 * MAX_STACKS as u64);
        assert_eq!(out.repairs(Repair::StackTableOverflow), 9 * MAX_STACKS);
    }

    #[test]
    fn a_stack_without_names_waits_for_them_until_the_end() {
        let (mut builder, mut out, code) = (builder(), output(), Arc::default());
        let stack = WorkStack { code: Some(&code), ranges: [None; 2], weight: 1 };
        builder.add(&execution(1, &mut out), stack, None, &mut out.metrics);
        assert_eq!([builder.take(false).len(), builder.take(true).len()], [0, 1]);
    }
}
