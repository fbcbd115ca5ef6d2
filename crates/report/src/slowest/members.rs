//! The calls and the GPU work of one step or request, and where they say that its time went.

use rocm_otel_analysis::{KernelTotal, Times, Unit};
use rocm_otel_model::PerCause;
use rocm_otel_model::SlowCause::{self, *};
use rustc_hash::FxHashMap;

use crate::recording::{Call, Linked, Operation};

/// An instant goes to the first of these that applies.
const GPU_ORDER: [SlowCause; 4] = [Kernel, Collective, Copy, Queue];
const HOST_ORDER: [SlowCause; 6] = [Compilation, Allocation, Copy, Unknown, Queue, Host];

#[derive(Default)]
pub struct Members {
    /// Indices of calls, by start.
    pub calls: Vec<u32>,
    /// Indices of work whose calls were not recorded.
    pub orphans: Vec<u32>,
    /// Its own time, which leaves out any wait behind the step before.
    pub start: u64,
    pub end: u64,
    /// When the host left it.
    pub host_end: u64,
}

impl Members {
    pub fn calls<'a>(&self, recording: &'a Linked) -> impl Iterator<Item = &'a Call> {
        self.calls.iter().map(|&index| &recording.calls[index as usize])
    }

    pub fn operations<'a>(&self, recording: &'a Linked) -> impl Iterator<Item = &'a Operation> {
        let launched = self.calls.iter().flat_map(|&index| recording.launched_by(index as usize));
        launched.chain(self.orphans.iter().map(|&index| &recording.operations[index as usize]))
    }

    /// Leaves out the wait behind the step before. If that step has no span, all the wait of the first operation may
    /// have been for it.
    pub fn start_after(&mut self, recording: &Linked, previous_end: Option<u64>) {
        let first = || self.operations(recording).min_by_key(|it| it.start);
        let wait = || first().and_then(|it| Some(it.start.saturating_sub(recording.launch_of(it)?.end)));
        let start = previous_end.unwrap_or_else(|| self.start.saturating_add(wait().unwrap_or(0)));
        self.start = start.clamp(self.start, self.end);
    }

    /// The unit that they make, if they are all that it has.
    pub fn unit<'a>(&self, recording: &'a Linked, name: &'a str) -> Unit<'a> {
        let (mut kernels, mut on_gpu, mut launches) = (FxHashMap::default(), Vec::new(), 0);
        for operation in self.operations(recording) {
            on_gpu.push((operation.start, operation.end, operation.part));
            on_gpu.extend(recording.launch_of(operation).map(|call| (call.end, operation.start, Queue)));
            launches += u64::from(operation.part != Copy);
            if operation.part == Kernel {
                let name = recording.strings.text(operation.name);
                let total = kernels.entry(operation.name).or_insert(KernelTotal { name, count: 0, time: 0 });
                total.count += 1;
                total.time = total.time.saturating_add(operation.end - operation.start);
            }
        }
        let outside = if self.calls.is_empty() { Unknown } else { Host };
        let on_host = self.calls(recording).map(|call| (call.start, call.end, call.kind.cause()));
        let on_host = on_host.chain([(self.start, self.host_end, outside), (self.host_end, self.end, Queue)]);
        let times = Times {
            duration: self.end - self.start,
            parts: (!recording.operations.is_empty()).then(|| self.divide(on_gpu.into_iter(), &GPU_ORDER)),
            host: self.divide(on_host, &HOST_ORDER),
            launches,
            is_throttled: false,
        };
        Unit {
            name,
            times,
            kernels: kernels.into_values().collect(),
            has_all_kernels: true,
            ..Unit::default()
        }
    }

    /// Gives each instant of its own time to the first cause in `order` that has an interval there.
    fn divide(
        &self,
        intervals: impl Iterator<Item = (u64, u64, SlowCause)>,
        order: &[SlowCause],
    ) -> PerCause<u64> {
        let mut edges: Vec<_> = (intervals.filter(|(start, end, _)| start < end))
            .flat_map(|(start, end, cause)| [(start, 1, cause), (end, -1, cause)])
            .collect();
        edges.sort_unstable_by_key(|(time, ..)| *time);
        let (mut open, mut times, mut before) = (PerCause::<i64>::default(), PerCause::default(), self.start);
        for (time, change, cause) in edges {
            let time = time.clamp(self.start, self.end);
            if let Some(first) = order.iter().find(|it| open[**it] > 0) {
                times[*first] += time - before;
            }
            open[cause] += change;
            before = time;
        }
        times
    }
}
