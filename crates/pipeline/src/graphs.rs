//! What graphs are made of, from which their replays are counted.
//!
//! A source reports the work that it saw a launch submit. The rest is learned from the records of timed replays. No
//! runtime says which record is the last of a replay, so a graph is taken to hold the most of each kind of work
//! that any replay has shown. That figure only grows, and the totals are brought up to date when they are read.
//!
//! A source that knows a graph no longer times each replay, so the graph is kept for as long as the source holds its
//! [`GraphContents`].

use std::sync::{Arc, Weak};

use rocm_otel_kernel_name::KernelName;
use rocm_otel_model::{
    GraphContents, GraphId, GraphPart, Outcome, RecordCounts, Repair, SECOND, SpanType, Work,
};
use rustc_hash::FxHashMap;

use crate::gpus::Gpu;
use crate::metrics::Metrics;
use crate::size::Size;
use crate::stacks::CapturedKernels;

/// The table's load is its parts, and this much more for each graph.
const GRAPH_LOAD: usize = 4;
/// Up to this load, graphs that nothing uses are kept too.
const LIGHT_LOAD: usize = if cfg!(test) { 1 << 8 } else { 1 << 14 };
const MAX_LOAD: usize = if cfg!(test) { 1 << 12 } else { 1 << 18 };
/// A source times the first replay after an idle period, so a graph that is used again is learned again.
const FORGET_AFTER: u64 = 120 * SECOND;

const UNSIZED_COPY: Work = Work::Copy { bytes: None, direction: None };

/// Keeps a graph in the table while a summary or a replay still needs what is learned about it.
#[derive(Clone, Default)]
pub(crate) struct Pin(Arc<()>);

struct Part {
    work: Work,
    gpu: Gpu,
    per_replay: u32,
    counted: u64,
    skipped: u64,
}

/// Where the bytes of a graph's copies are counted from.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum CopyBytes {
    /// The records, where there are those of every replay.
    #[default]
    Records,
    Source,
    Unknown,
}

#[derive(Default)]
struct Graph {
    parts: Vec<Part>,
    indices: FxHashMap<(Work, Gpu), usize>,
    replays: u64,
    unexported: u64,
    last_used: u64,
    size: Size,
    /// What each thread of a source knows of it.
    contents: Vec<Weak<GraphContents>>,
    /// Whether a source has reported all of its parts.
    is_complete: bool,
    /// Whether a source relies on records for the parts that it did not see, and whether any replay has been timed.
    needs_records: bool,
    is_timed: bool,
    has_records: bool,
    has_collectives: bool,
    /// The fewest operations that a source knows it to have.
    least: u32,
    copy_bytes: CopyBytes,
    captured: Option<Arc<CapturedKernels>>,
    pin: Pin,
}

impl Graph {
    fn load(&self) -> usize {
        GRAPH_LOAD + self.parts.len()
    }

    fn is_pinned(&self) -> bool {
        Arc::strong_count(&self.pin.0) > 1
    }

    fn is_unlearned(&self) -> bool {
        self.needs_records && !self.is_complete && !self.is_timed
    }

    fn is_in_use(&self) -> bool {
        self.is_pinned() || self.is_unlearned() || self.contents.iter().any(|it| it.strong_count() > 0)
    }

    /// Notes that it holds at least `count` of the part at `index`.
    fn holds(&mut self, index: usize, count: u32, metrics: &Metrics) {
        if let Some(part) = self.parts.get_mut(index).filter(|part| part.per_replay < count) {
            self.size =
                self.size + metrics.span_size(metrics.name_of(part.work)).times(count - part.per_replay);
            part.per_replay = count;
            self.has_collectives |= metrics.name_of(part.work).is_some_and(KernelName::is_collective);
        }
    }
}

/// How much of each part one replay has shown so far.
#[derive(Default)]
pub(crate) struct ReplayProgress {
    seen: Vec<u32>,
    _pin: Option<Pin>,
}

#[derive(Default)]
pub(crate) struct Graphs {
    by_id: FxHashMap<GraphId, Graph>,
    load: usize,
    /// The load when the totals were last updated.
    updated_load: usize,
}

impl Graphs {
    /// Notes a replay. Without `contents`, the graph is learned from its records alone.
    pub(crate) fn replayed(
        &mut self,
        id: GraphId,
        contents: Option<&Arc<GraphContents>>,
        exported: bool,
        now: u64,
        metrics: &mut Metrics,
    ) {
        if self.is_full() {
            self.update_totals(metrics, now);
        }
        let graph = self.by_id.entry(id).or_insert_with(|| {
            self.load += GRAPH_LOAD;
            Graph::default()
        });
        graph.replays += 1;
        graph.unexported += u64::from(!exported);
        graph.last_used = now;
        let is_new = |new: &&Arc<_>| graph.contents.iter().all(|known| known.as_ptr() != Arc::as_ptr(new));
        let Some(contents) = contents.filter(is_new) else { return };
        graph.contents.retain(|known| known.strong_count() > 0);
        graph.contents.push(Arc::downgrade(contents));
        graph.is_complete |= contents.is_complete;
        graph.captured = CapturedKernels::of(contents, metrics).map(Arc::new);
        let seen: u32 = contents.parts.iter().map(|part| part.count).sum();
        graph.least = graph.least.max(seen + contents.other_transfers);
        graph.needs_records |= !contents.is_complete;
        graph.copy_bytes = if contents.are_copies_counted { CopyBytes::Source } else { CopyBytes::Unknown };
        for &GraphPart { work, device, count } in &contents.parts {
            if let Some((graph, index)) = self.part(id, (work, metrics.gpus.find(device))) {
                graph.holds(index, count, metrics);
            }
        }
    }

    /// Returns `None` if the graph is complete, so that records can add nothing.
    pub(crate) fn pin(&self, id: GraphId) -> Option<Pin> {
        self.by_id.get(&id).filter(|graph| !graph.is_complete).map(|graph| graph.pin.clone())
    }

    /// Whether the graph's parts are known, from a source or from records.
    pub(crate) fn is_known(&self, id: GraphId) -> bool {
        self.by_id.get(&id).is_some_and(|graph| graph.has_records || graph.is_complete)
    }

    /// Notes that a replay is timed.
    pub(crate) fn await_records(&mut self, id: GraphId) -> ReplayProgress {
        self.by_id.entry(id).and_modify(|graph| graph.is_timed = true);
        ReplayProgress { seen: Vec::new(), _pin: self.pin(id) }
    }

    fn part(&mut self, id: GraphId, (work, gpu): (Work, Gpu)) -> Option<(&mut Graph, usize)> {
        let graph = self.by_id.get_mut(&id)?;
        // The records of two replays may describe one copy differently.
        let work = match work {
            Work::Copy { .. } if graph.copy_bytes != CopyBytes::Records => UNSIZED_COPY,
            work => work,
        };
        let index = *graph.indices.entry((work, gpu)).or_insert_with(|| {
            self.load += 1;
            graph.parts.push(Part { work, gpu, per_replay: 0, counted: 0, skipped: 0 });
            graph.parts.len() - 1
        });
        Some((graph, index))
    }

    /// Notes that a replay did some work.
    pub(crate) fn observe(
        &mut self,
        id: GraphId,
        progress: &mut ReplayProgress,
        part: (Work, Gpu),
        metrics: &Metrics,
    ) {
        let Some((graph, index)) = self.part(id, part) else { return };
        graph.has_records = true;
        if progress.seen.len() <= index {
            progress.seen.resize(graph.parts.len(), 0);
        }
        if let Some(seen) = progress.seen.get_mut(index) {
            *seen += 1;
            graph.holds(index, *seen, metrics);
        }
    }

    pub(crate) fn size(&self, id: GraphId) -> Option<Size> {
        self.by_id.get(&id).map(|graph| graph.size).filter(|size| size.spans > 0)
    }

    pub(crate) fn captured(&self, id: GraphId) -> Option<&Arc<CapturedKernels>> {
        self.by_id.get(&id)?.captured.as_ref()
    }

    pub(crate) fn has_collectives(&self, id: GraphId) -> bool {
        self.by_id.get(&id).is_some_and(|graph| graph.has_collectives)
    }

    pub(crate) fn kernels(&self, id: GraphId) -> u64 {
        let parts = self.by_id.get(&id).into_iter().flat_map(|graph| &graph.parts);
        parts.filter(|part| matches!(part.work, Work::Kernel(_))).map(|part| u64::from(part.per_replay)).sum()
    }

    /// Counts what a replay has not shown, of all that its graph is known to hold, with this `outcome`.
    pub(crate) fn count_missing(
        &self,
        id: GraphId,
        progress: &ReplayProgress,
        outcome: Outcome,
        counts: &mut RecordCounts,
    ) {
        let Some(Graph { parts, least, .. }) = self.by_id.get(&id) else { return };
        for (part, seen) in parts.iter().zip(progress.seen.iter().chain(std::iter::repeat(&0))) {
            counts[(part.work.span_type(), outcome)] += u64::from(part.per_replay.saturating_sub(*seen));
        }
        // Without any record of them, fills can't be told from copies.
        let never_shown = least.saturating_sub(parts.iter().map(|part| part.per_replay).sum());
        counts[(SpanType::Copy, outcome)] += u64::from(never_shown);
    }

    fn is_full(&self) -> bool {
        self.load > (2 * self.updated_load).clamp(LIGHT_LOAD, MAX_LOAD)
    }

    /// Brings the totals up to date, and forgets the graphs that are no longer used.
    pub(crate) fn update_totals(&mut self, metrics: &mut Metrics, now: u64) {
        for graph in self.by_id.values_mut() {
            for part in &mut graph.parts {
                let counted = graph.replays * u64::from(part.per_replay);
                if counted > part.counted
                    && (part.work, graph.copy_bytes) != (UNSIZED_COPY, CopyBytes::Source)
                {
                    metrics.queued(part.work, part.gpu, counted - part.counted);
                }
                let skipped = graph.unexported * u64::from(part.per_replay);
                metrics.counts[(part.work.span_type(), Outcome::Skipped)] += skipped - part.skipped;
                (part.counted, part.skipped) = (counted, skipped);
            }
        }
        let is_full = self.is_full();
        self.forget(metrics, |_, graph| {
            let is_idle = now.saturating_sub(graph.last_used) >= FORGET_AFTER;
            (is_idle && !graph.is_pinned()) || (is_full && !graph.is_in_use())
        });
        if is_full && self.load > MAX_LOAD * 3 / 4 {
            self.evict(metrics);
        }
        self.updated_load = self.load;
    }

    /// Evicts graphs down to three quarters of the limit. Complete ones go first, since their next replay defines
    /// them again.
    fn evict(&mut self, metrics: &mut Metrics) {
        let rank = |id: &GraphId, graph: &Graph| (!graph.is_complete, graph.last_used, id.handle, id.version);
        let mut ranked: Vec<_> =
            self.by_id.iter().map(|(id, graph)| (rank(id, graph), graph.load())).collect();
        ranked.sort_unstable();
        let mut left = self.load;
        let last = ranked.into_iter().find_map(|(rank, load)| {
            left -= load;
            (left <= MAX_LOAD * 3 / 4).then_some(rank)
        });
        self.forget(metrics, |id, graph| Some(rank(id, graph)) <= last);
    }

    /// Updates the totals for the last time, and forgets every graph.
    pub(crate) fn finish(&mut self, metrics: &mut Metrics, now: u64) {
        self.update_totals(metrics, now);
        self.forget(metrics, |_, _| true);
    }

    fn forget(&mut self, metrics: &mut Metrics, which: impl Fn(&GraphId, &Graph) -> bool) {
        for (_, graph) in self.by_id.extract_if(|id, graph| which(id, graph)) {
            self.load -= graph.load();
            // The work of its replays may be missing from the totals.
            if graph.is_unlearned() || graph.is_pinned() {
                metrics.repaired(Repair::UncountedReplay, graph.replays);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::{Device, Symbol};

    use super::*;
    use crate::testing::*;

    #[test]
    fn earlier_replays_are_counted_once_records_show_what_the_graph_holds() {
        let (mut graphs, metrics, graph) =
            (Graphs::default(), &mut output().metrics, GraphId { handle: 1, version: 0 });
        (0..5).for_each(|_| graphs.replayed(graph, None, false, NOW, metrics));
        for (kernels, launched) in [(0, 0), (2, 10), (3, 15), (1, 15)] {
            let mut progress = graphs.await_records(graph);
            (0..kernels).for_each(|_| {
                graphs.observe(graph, &mut progress, (Work::Kernel(Symbol::unknown()), Gpu(0)), metrics)
            });
            graphs.update_totals(metrics, NOW);
            assert_eq!((metrics.launched, metrics.counts.total(Outcome::Skipped)), (launched, launched));
        }
    }

    /// So many graphs of one part are ten times the limit.
    const MANY: u64 = (10 * MAX_LOAD / (GRAPH_LOAD + 1)) as u64 + 1;

    /// Replays each graph twice. Only the first replay is timed, and shows one kernel.
    fn launched_and_uncounted(contents: GraphContents) -> (u64, u64) {
        let (mut graphs, mut out, contents) = (Graphs::default(), output(), Arc::new(contents));
        let kernel = (Work::Kernel(Symbol::unknown()), out.metrics.gpus.find(Device::Node(1)));
        for is_timed in [true, false] {
            for graph in (0..MANY).map(|handle| GraphId { handle, version: 0 }) {
                graphs.replayed(graph, Some(&contents), false, NOW, &mut out.metrics);
                if is_timed {
                    let mut progress = graphs.await_records(graph);
                    graphs.observe(graph, &mut progress, kernel, &out.metrics);
                }
                assert!(graphs.load <= MAX_LOAD + GRAPH_LOAD + 1);
            }
        }
        graphs.finish(&mut out.metrics, NOW);
        (out.metrics.launched, out.repairs(Repair::UncountedReplay) as u64)
    }

    #[test]
    fn graphs_past_the_limit_are_counted_exactly_if_their_source_knows_them() {
        let parts =
            vec![GraphPart { work: Work::Kernel(Symbol::unknown()), device: Device::Node(1), count: 1 }];
        let contents =
            GraphContents { parts, is_complete: true, are_copies_counted: true, ..GraphContents::default() };
        assert_eq!(launched_and_uncounted(contents), (2 * MANY, 0));
    }

    #[test]
    fn each_replay_of_other_graphs_past_the_limit_is_counted_or_said_to_be_uncounted() {
        let (launched, uncounted) = launched_and_uncounted(GraphContents::default());
        assert!(uncounted > 0);
        assert_eq!(launched + uncounted, 2 * MANY);
    }
}
