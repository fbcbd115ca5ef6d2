//! All that was done for one application span or one step.

use std::sync::Arc;

use rocm_otel_analysis::{Slow, Times, Unit};
use rocm_otel_model::names::attr;
use rocm_otel_model::{
    Arguments, Attributes, Call, CallKind, Export, GraphId, PerCause, SECOND, SlowCause, Stack, Usage,
};

use super::breakdown::Breakdown;
use super::evidence::Evidence;
use super::occupancy::Occupancy;
use crate::clock::seconds;
use crate::graphs::{Graphs, Pin};

/// A span whose end is never reported is taken to have ended after this long without work.
pub(super) const IDLE: u64 = 10 * SECOND;
/// A summary waits no longer than this for GPU work.
pub(super) const MAX_WAIT: u64 = 60 * SECOND;
/// A graph that is learned from its records is counted late. Past this many, the oldest are counted now.
const MAX_GRAPHS: usize = 256;

#[derive(Default)]
pub(crate) struct Workload {
    usage: Usage,
    replays: Vec<(GraphId, u64, Pin)>,
    /// From the start of its first call to the end of its last call or operation.
    pub(crate) extent: Option<(u64, u64)>,
    /// Its calls that became spans or were folded.
    exported_calls: u64,
    /// Those and its calls that are held.
    recorded_calls: u64,
    has_failed: bool,
    /// Whether one of its graphs has a collective.
    has_collective_graph: bool,
    pub(crate) evidence: Option<Box<Evidence>>,
    /// Its calls whose GPU work is still to come.
    pub(crate) awaited: u32,
    /// The time of its timed operations, weighted.
    pub(crate) weighted_time: u64,
    /// How many of its timed operations have the weight 1, and the sum of all their weights.
    pub(crate) unweighted: u64,
    pub(crate) weights: u64,
    pub(crate) breakdown: Breakdown,
    /// For a step.
    pub(super) occupancy: Option<Box<Occupancy>>,
    /// Whether it is a step that the GPU has not finished.
    pub(super) is_running: bool,
    pub(crate) touched: u64,
    /// Whether it, an earlier part of it, or one of its graphs was evicted before all its work was known.
    pub(crate) was_evicted: bool,
    /// Whether it is, or continues, one that was exported when the process seemed to end.
    pub(crate) is_resumed: bool,
}

impl Workload {
    /// Why it should be exported even if it was not sampled.
    pub(super) fn reason_to_export(&self, is_slow: bool) -> Option<Export> {
        is_slow.then_some(Export::Slow).or(self.has_failed.then_some(Export::Failed))
    }

    pub(crate) fn cover(&mut self, (start, end): (u64, u64)) {
        self.extent = Some(self.extent.map_or((start, end), |known| (known.0.min(start), known.1.max(end))));
    }

    pub(crate) fn add_call(&mut self, call: &Call, stack: Option<&Arc<Stack>>) {
        self.cover((call.start, call.end.max(call.start)));
        self.exported_calls += u64::from(!call.trivial && call.export.is_chosen());
        let is_launch = matches!(
            call.arguments,
            Arguments::Launch { .. } | Arguments::GraphLaunch(_) | Arguments::Copy { .. }
        );
        // An outlier's work may not have been timed.
        let is_recorded =
            call.export != Export::No && (call.weight > 0 || !is_launch || call.error.is_some());
        self.recorded_calls += u64::from(!call.trivial && is_recorded);
        self.has_failed |= call.error.is_some();
        self.evidence.get_or_insert_default().add_call(call, stack);
    }

    /// Adds what a thread's totals have gained, from `counted` to `latest`, and moves `counted` on.
    pub(crate) fn add_usage(&mut self, counted: &mut Usage, latest: Usage) {
        let own = &mut self.usage;
        for (own, counted, latest) in [
            (&mut own.calls, &mut counted.calls, latest.calls),
            (&mut own.kernels, &mut counted.kernels, latest.kernels),
            (&mut own.copies, &mut counted.copies, latest.copies),
            (&mut own.copy_bytes, &mut counted.copy_bytes, latest.copy_bytes),
            (&mut own.waiting, &mut counted.waiting, latest.waiting),
        ]
        .into_iter()
        .chain(
            own.in_calls
                .iter_mut()
                .zip(&mut counted.in_calls)
                .zip(latest.in_calls)
                .map(|((a, b), c)| (a, b, c)),
        ) {
            *own = own.saturating_add(latest.saturating_sub(*counted));
            *counted = latest.max(*counted);
        }
        if latest.last_end > counted.last_end {
            counted.last_end = latest.last_end;
            self.usage.last_end = self.usage.last_end.max(latest.last_end);
            self.cover((latest.last_end, latest.last_end));
        }
    }

    pub(crate) fn replayed(&mut self, graph: GraphId, graphs: &Graphs) {
        self.has_collective_graph |= graphs.has_collectives(graph);
        let Some(pin) = graphs.pin(graph) else { return self.usage.kernels += graphs.kernels(graph) };
        match self.replays.iter_mut().rev().find(|(known, ..)| *known == graph) {
            Some((_, replays, _)) => *replays += 1,
            None => self.replays.push((graph, 1, pin)),
        }
        if self.replays.len() > MAX_GRAPHS {
            for (graph, replays, _) in self.replays.drain(..MAX_GRAPHS / 2) {
                self.usage.kernels += graphs.kernels(graph) * replays;
                self.was_evicted |= !graphs.is_known(graph);
            }
        }
    }

    pub(super) fn calls(&self) -> u64 {
        self.usage.calls
    }

    pub(super) fn last_call_end(&self) -> u64 {
        self.usage.last_end
    }

    pub(crate) fn has_calls(&self) -> bool {
        self.usage.calls > 0
    }

    /// Whether all of it was exported or held, and so timed.
    pub(crate) fn is_whole(&self) -> bool {
        self.recorded_calls >= self.usage.calls
    }

    pub(super) fn is_exported(&self) -> bool {
        self.exported_calls >= self.usage.calls
    }

    /// Whether a full table has cost it some of its work, or may have.
    pub(crate) fn has_overflowed(&self) -> bool {
        self.was_evicted || self.breakdown.is_clipped()
    }

    /// Whether its figures may be too low.
    pub(crate) fn is_partial(&self) -> bool {
        self.has_overflowed() || self.is_resumed || self.is_running || (self.awaited > 0 && self.is_whole())
    }

    /// Notes a kernel or a copy that was timed.
    pub(crate) fn timed(&mut self, time: u64, weight: u32) {
        self.weighted_time += time * u64::from(weight);
        self.weights += u64::from(weight);
        self.unweighted += u64::from(weight == 1);
    }

    /// How many kernels and copies it has, timed or not.
    pub(crate) fn operations(&self, graphs: &Graphs) -> u64 {
        self.kernels(graphs) + self.usage.copies
    }

    pub(super) fn kernels(&self, graphs: &Graphs) -> u64 {
        self.usage.kernels
            + self.replays.iter().map(|(graph, replays, _)| graphs.kernels(*graph) * replays).sum::<u64>()
    }

    /// What the analysis needs of it, but for its name, its size and the GPU's parts. Its threads worked on it for
    /// `host_time`, in which a garbage collector ran for `collecting`.
    pub(super) fn unit(
        &self,
        duration: u64,
        (host_time, collecting): (u64, u64),
        graphs: &Graphs,
    ) -> Unit<'static> {
        let mut host = PerCause::default();
        CallKind::ALL.into_iter().zip(self.usage.in_calls).for_each(|(kind, time)| host[kind.cause()] = time);
        let outside = host_time.saturating_sub(self.usage.in_calls.iter().sum());
        (host[SlowCause::Gc], host[SlowCause::Host]) =
            (collecting.min(outside), outside.saturating_sub(collecting));
        let has_all_kernels = self.is_whole() && !self.is_partial();
        Unit {
            times: Times { duration, host, launches: self.kernels(graphs), ..Times::default() },
            kernels: self.evidence.as_deref().map(Evidence::kernels).unwrap_or_default(),
            has_all_kernels,
            has_untimed_collectives: self.has_collective_graph && !has_all_kernels,
            ..Unit::default()
        }
    }

    /// What is to blame for its being slow. The host worked on it from one time of `on_host` to the other.
    pub(super) fn detail(&self, slow: &Slow, on_host: (u64, u64)) -> Option<String> {
        self.evidence.as_ref()?.detail(slow, self.is_whole().then_some(on_host))
    }

    /// Sets the attributes of its span, which lasts `duration`. It has no figures if calls of it were missed.
    pub(crate) fn describe(self, attributes: &mut Attributes, duration: u64, graphs: &Graphs, has_gap: bool) {
        if has_gap {
            return attributes.set(attr::SUMMARY_INCOMPLETE, true);
        }
        attributes.set_some(attr::SUMMARY_PARTIAL, self.is_partial().then_some(true));
        attributes.set(attr::SUMMARY_CALLS, self.usage.calls);
        attributes.set(attr::SUMMARY_KERNELS, self.kernels(graphs));
        attributes.set(attr::SUMMARY_COPIES, self.usage.copies);
        attributes.set(attr::SUMMARY_COPY_BYTES, self.usage.copy_bytes);
        attributes.set(attr::SUMMARY_WAIT_TIME, seconds(self.usage.waiting));
        if self.is_whole() {
            self.breakdown.describe(attributes, duration);
        }
    }
}
