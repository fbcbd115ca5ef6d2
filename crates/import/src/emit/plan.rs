//! Reconstructs from times and correlation ids what a live source sees directly: how calls and ranges nest, and which
//! of them launched each kernel.

use std::num::NonZeroU64;

use rocm_otel_model::CorrelationId;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::capture::{Process, RecordHead};

/// The pipeline takes ids below twice this, which leaves room for new ones.
const MAX_ID: u64 = 1 << 60;
/// The most calls in one tree, which goes into one trace. Further nested calls start trees of their own.
const MAX_IN_TREE: usize = 4_000;

/// An index into one of the process's lists. Events at the same time are ordered as the variants are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Pop(usize),
    Push(usize),
    /// A mark, or a range that is on no stack.
    Unnested(usize),
    /// An outermost call, with those within it.
    Tree(usize),
    /// Work that belongs to no call or range.
    Operation(usize),
    Scratch(usize),
    Allocation(usize),
    Sample(usize),
}

/// The indices of a call's relatives.
#[derive(Clone, Copy, Default)]
pub struct CallLinks {
    pub parent: Option<u32>,
    /// The next call of its tree, in order of time.
    pub next: Option<u32>,
}

/// Indices into a list of records, by the correlation id of the call or range that caused them.
pub struct ByCorrelation(Vec<(u64, usize)>);

impl ByCorrelation {
    fn new<'a>(heads: impl Iterator<Item = (usize, &'a RecordHead)>, ids: &FxHashSet<u64>) -> Self {
        let claimed = heads.filter(|(_, head)| ids.contains(&head.correlation));
        let mut claims: Vec<_> = claimed.map(|(index, head)| (head.correlation, index)).collect();
        claims.sort_unstable();
        Self(claims)
    }

    /// The records that `head` caused, in order of time.
    pub fn of(&self, head: &RecordHead) -> impl ExactSizeIterator<Item = usize> + Clone + use<'_> {
        let rest = &self.0[self.0.partition_point(|(id, _)| *id < head.correlation)..];
        rest[..rest.partition_point(|(id, _)| *id == head.correlation)].iter().map(|(_, index)| *index)
    }

    pub fn has(&self, head: &RecordHead) -> bool {
        self.of(head).len() > 0
    }
}

pub struct Plan {
    pub timeline: Vec<(u64, Event)>,
    /// One for each call.
    pub links: Vec<CallLinks>,
    pub work: ByCorrelation,
    pub scratch: ByCorrelation,
}

/// The id of a call or a marker, once it has been planned.
pub fn id(head: &RecordHead) -> CorrelationId {
    NonZeroU64::new(head.correlation).unwrap_or(NonZeroU64::MIN)
}

fn contains(outer: &RecordHead, inner: &RecordHead) -> bool {
    inner.start < outer.end && inner.end <= outer.end
}

impl Plan {
    /// Gives a new id to each call and marker of `process` that has none of its own.
    pub fn new(process: &mut Process) -> Self {
        let mut last =
            process.heads().map(|head| head.correlation).filter(|id| *id < MAX_ID).max().unwrap_or(0);
        let mut ids = FxHashSet::default();
        let calls = process.calls.iter_mut().map(|call| &mut call.head);
        for head in calls.chain(process.markers.iter_mut().map(|marker| &mut marker.head)) {
            if !(1..MAX_ID).contains(&head.correlation) || !ids.insert(head.correlation) {
                last += 1;
                head.correlation = last;
            }
        }
        // GPU work can belong to a call or a range, but not to a mark. A scratch event can belong only to a call.
        let is_range = |head: &RecordHead| head.start < head.end;
        for mark in process.markers.iter().filter(|marker| !is_range(&marker.head)) {
            ids.remove(&mark.head.correlation);
        }
        let timed = process.operations.iter().enumerate().filter(|(_, operation)| operation.is_timed());
        let work = ByCorrelation::new(timed.map(|(index, operation)| (index, &operation.head)), &ids);
        for marker in &process.markers {
            ids.remove(&marker.head.correlation);
        }
        let scratch =
            ByCorrelation::new(process.scratch.iter().map(|scratch| &scratch.head).enumerate(), &ids);

        let mut plan = Self {
            timeline: Vec::new(),
            links: vec![CallLinks::default(); process.calls.len()],
            work,
            scratch,
        };
        plan.nest_calls(process);
        plan.nest_ranges(process);
        let operations = process.operations.iter().enumerate();
        let unclaimed =
            operations.filter(|(_, operation)| !operation.is_timed() || !plan.work.has(&operation.head));
        let timeline = &mut plan.timeline;
        timeline.extend(unclaimed.map(|(index, it)| (it.head.start, Event::Operation(index))));
        timeline.extend(process.scratch.iter().map(|it| it.head.start).zip((0..).map(Event::Scratch)));
        timeline.extend(process.allocations.iter().map(|it| it.time()).zip((0..).map(Event::Allocation)));
        timeline.extend(process.samples.iter().map(|it| it.time).zip((0..).map(Event::Sample)));
        plan.timeline.sort();
        plan
    }

    fn nest_calls(&mut self, process: &Process) {
        // For each thread: its open calls, and the last member and the size of its latest tree.
        let mut threads = FxHashMap::<u32, (Vec<u32>, usize, usize)>::default();
        for (index, call) in process.calls.iter().enumerate() {
            let (open, last, size) = threads.entry(call.head.thread).or_default();
            let encloses = |outer: u32| contains(&process.calls[outer as usize].head, &call.head);
            while open.pop_if(|outer| *size >= MAX_IN_TREE || !encloses(*outer)).is_some() {}
            match open.last() {
                Some(&parent) => {
                    (self.links[index].parent, self.links[*last].next) = (Some(parent), Some(index as u32))
                }
                None => {
                    *size = 0;
                    self.timeline.push((call.head.start, Event::Tree(index)));
                }
            }
            (*last, *size) = (index, *size + 1);
            open.push(index as u32);
        }
    }

    fn nest_ranges(&mut self, process: &Process) {
        let mut threads = FxHashMap::<u32, Vec<&RecordHead>>::default();
        for (index, marker) in process.markers.iter().enumerate() {
            let (head, open) = (&marker.head, threads.entry(marker.head.thread).or_default());
            while open.pop_if(|outer| outer.end <= head.start).is_some() {}
            if marker.may_nest
                && head.start < head.end
                && open.last().is_none_or(|outer| contains(outer, head))
            {
                open.push(head);
                self.timeline.extend([(head.start, Event::Push(index)), (head.end, Event::Pop(index))]);
            } else {
                self.timeline.push((head.start, Event::Unnested(index)));
            }
        }
    }
}
