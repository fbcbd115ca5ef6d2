//! Works out what a live source knows as it goes: which call is made from which, which ranges nest, and
//! whose each kernel is. Captures tell it only by times and correlation ids.

use std::num::NonZeroU64;

use rocm_otel_model::CorrelationId;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::capture::{Process, RecordHead};

/// The pipeline takes ids below twice this, which leaves room for new ones.
const MAX_ID: u64 = 1 << 60;
/// The calls of one tree go into one trace. Past this many, the rest of an outer call's stand by themselves.
const MAX_IN_TREE: usize = 4_000;

/// What happens at some time, by its place in the process's lists. Of two at one time, the first here is first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Pop(usize),
    Push(usize),
    /// A mark, or a range that is on no stack.
    Unnested(usize),
    /// An outermost call, with those within it.
    Tree(usize),
    /// Work that no call or range claims.
    Operation(usize),
    Scratch(usize),
    Allocation(usize),
    Sample(usize),
}

/// A call's place among the calls of its thread.
#[derive(Clone, Copy, Default)]
pub struct CallLinks {
    pub parent: Option<u32>,
    /// The next of its tree, in order of time.
    pub next: Option<u32>,
}

/// Places in a list of records, by the id of the call or range that caused them.
pub struct ByCorrelation(Vec<(u64, usize)>);

impl ByCorrelation {
    fn new<'a>(heads: impl Iterator<Item = (usize, &'a RecordHead)>, ids: &FxHashSet<u64>) -> Self {
        let claimed = heads.filter(|(_, head)| ids.contains(&head.correlation));
        let mut claims: Vec<_> = claimed.map(|(place, head)| (head.correlation, place)).collect();
        claims.sort_unstable();
        Self(claims)
    }

    /// In order of time.
    pub fn of(&self, head: &RecordHead) -> impl ExactSizeIterator<Item = usize> + Clone + use<'_> {
        let rest = &self.0[self.0.partition_point(|(id, _)| *id < head.correlation)..];
        rest[..rest.partition_point(|(id, _)| *id == head.correlation)].iter().map(|(_, place)| *place)
    }

    pub fn has(&self, head: &RecordHead) -> bool {
        self.of(head).len() > 0
    }
}

pub struct Plan {
    pub timeline: Vec<(u64, Event)>,
    /// For each call.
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
        // Only a range can be a parent, and only a call that of a scratch event.
        let is_range = |head: &RecordHead| head.start < head.end;
        for mark in process.markers.iter().filter(|marker| !is_range(&marker.head)) {
            ids.remove(&mark.head.correlation);
        }
        let timed = process.operations.iter().enumerate().filter(|(_, operation)| operation.is_timed());
        let work = ByCorrelation::new(timed.map(|(place, operation)| (place, &operation.head)), &ids);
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
        timeline.extend(unclaimed.map(|(place, it)| (it.head.start, Event::Operation(place))));
        timeline.extend(process.scratch.iter().map(|it| it.head.start).zip((0..).map(Event::Scratch)));
        timeline.extend(process.allocations.iter().map(|it| it.time()).zip((0..).map(Event::Allocation)));
        timeline.extend(process.samples.iter().map(|it| it.time).zip((0..).map(Event::Sample)));
        plan.timeline.sort();
        plan
    }

    fn nest_calls(&mut self, process: &Process) {
        // For each thread: its open calls, and the last member and the size of its latest tree.
        let mut threads = FxHashMap::<u32, (Vec<u32>, usize, usize)>::default();
        for (place, call) in process.calls.iter().enumerate() {
            let (open, last, size) = threads.entry(call.head.thread).or_default();
            let encloses = |outer: u32| contains(&process.calls[outer as usize].head, &call.head);
            while open.pop_if(|outer| *size >= MAX_IN_TREE || !encloses(*outer)).is_some() {}
            match open.last() {
                Some(&parent) => {
                    (self.links[place].parent, self.links[*last].next) = (Some(parent), Some(place as u32))
                }
                None => {
                    *size = 0;
                    self.timeline.push((call.head.start, Event::Tree(place)));
                }
            }
            (*last, *size) = (place, *size + 1);
            open.push(place as u32);
        }
    }

    fn nest_ranges(&mut self, process: &Process) {
        let mut threads = FxHashMap::<u32, Vec<&RecordHead>>::default();
        for (place, marker) in process.markers.iter().enumerate() {
            let (head, open) = (&marker.head, threads.entry(marker.head.thread).or_default());
            while open.pop_if(|outer| outer.end <= head.start).is_some() {}
            if marker.may_nest
                && head.start < head.end
                && open.last().is_none_or(|outer| contains(outer, head))
            {
                open.push(head);
                self.timeline.extend([(head.start, Event::Push(place)), (head.end, Event::Pop(place))]);
            } else {
                self.timeline.push((head.start, Event::Unnested(place)));
            }
        }
    }
}
