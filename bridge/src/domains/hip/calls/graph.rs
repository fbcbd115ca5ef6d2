//! A graph's launch: how the replay is timed, and what is learnt about the graph from it.

use std::sync::Arc;

use rocm_otel_model::{CounterKey, Device, GraphContents, GraphId, Record, Repair, Stream};

use super::enter::Entering;
use super::{Calls, Returning};
use crate::channel::Producer;
use crate::domains::hip::Hip;
use crate::domains::hip::replays::{GraphCopies, HandlerTags, Observed};
use crate::domains::hip::thread::{suppressed, with_thread};
use crate::domains::hip::timing::TimingDecision;
use crate::domains::hip::work_cache::EntryId;

/// What a thread knows of a graph.
pub struct KnownGraph {
    /// The work seen in its packets. The pipeline keeps what it learns from records for as long as this is held.
    contents: Arc<GraphContents>,
    /// Whether a timed replay has shown its contents. Until then, every replay is timed.
    has_known_contents: bool,
    /// Whether its packets can't be relied on to show its kernels, so that HIP has to time it.
    needs_hip_timing: bool,
    has_branches: bool,
    /// Whether it has nodes that allocate or free.
    changes_memory: bool,
    /// None if it was instantiated while tracing was paused.
    copies: Option<GraphCopies>,
}

impl KnownGraph {
    #[cold]
    fn new(hip: &Hip, exec: u64, device: u16, needs_hip_timing: bool) -> Box<Self> {
        let nodes = hip.graphs.executable(exec);
        let launches = hip.graphs.launches().of_executable(exec);
        Box::new(Self {
            contents: Arc::new(GraphContents {
                are_copies_counted: nodes.is_some(),
                launches,
                ..GraphContents::default()
            }),
            has_known_contents: false,
            needs_hip_timing,
            has_branches: nodes.as_ref().is_none_or(|nodes| nodes.has_branches),
            changes_memory: hip.has_memory_nodes(exec),
            copies: nodes.map(|nodes| GraphCopies::of(hip, &nodes, device)),
        })
    }

    /// Whether a replay that is not timed needs no more than to be counted.
    #[inline(always)]
    pub(super) fn can_be_only_counted(&self) -> bool {
        self.has_known_contents && !self.changes_memory
    }

    /// Keeps the handlers of the launch `call` from reading a freed graph, on a release whose handlers read this one.
    #[inline(always)]
    pub(super) fn guard_handlers(&self, hip: &Hip, tags: &HandlerTags, call: u64, exec: u64) {
        let quirks = hip.quirks();
        if quirks.handlers_read_kernel_names || (self.has_branches && quirks.handlers_read_branch_streams) {
            tags.begin_launch(call, exec, self.has_branches);
        }
    }

    /// Adds what a replay has `seen` to what its nodes have told.
    fn learn(&mut self, seen: GraphContents) {
        let GraphContents { are_copies_counted, ref launches, .. } = *self.contents;
        self.contents = Arc::new(GraphContents { are_copies_counted, launches: launches.clone(), ..seen });
    }

    /// The fewest records to expect, if HIP has made this many timing `queries` about copies and fills. It makes them
    /// for disabled nodes too.
    fn commands(&self, queries: u32) -> u32 {
        let least =
            |it: &GraphCopies| queries.saturating_sub(it.disabled).max(queries.min(it.enabled).min(1));
        self.copies.as_ref().map_or(queries, least)
    }
}

impl Calls {
    pub(super) fn enter_replay(&mut self, call: &mut Entering, exec: u64) -> TimingDecision {
        let (hip, handle) = (call.hip, call.handle().unwrap_or_default());
        // HIP validates a handle before it returns its device, so an unchecked one is safe here.
        let device = self.stream(hip, handle, true).map_or(0, |stream| stream.device);
        let needs_hip_timing = hip.replays.needs_hip_timing();
        let graph = hip.versions.graph(exec, device, needs_hip_timing);
        (call.frame.graph, call.frame.entry) = (Some(graph), Some(self.cache.graph(graph)));
        let Some(entry) = self.cache.get(call.frame.entry) else { return TimingDecision::DeclineGraph };
        let known = entry.graph.get_or_insert_with(|| KnownGraph::new(hip, exec, device, needs_hip_timing));
        let KnownGraph { has_known_contents, needs_hip_timing, .. } = **known;
        if hip.reports_work() {
            with_thread(|thread| known.guard_handlers(hip, &thread.handler_tags, call.frame.id.get(), exec));
        }
        call.frame.has_succeeded_before = has_known_contents;
        call.set_weight(has_known_contents.then_some(entry));
        let timing = (call.frame.weight > 0).then(|| hip.replay_timing(needs_hip_timing)).flatten();
        timing.unwrap_or_else(|| {
            call.frame.weight = 0;
            TimingDecision::DeclineGraph
        })
    }

    /// Ends a graph's launch. If its packets were read, returns how many of its operations will have records.
    pub(super) fn exit_replay(&mut self, producer: &mut Producer, call: &Returning) -> Option<u32> {
        let Returning { hip, queries, ref frame, .. } = *call;
        with_thread(|thread| thread.handler_tags.end_launch());
        (queries.timing == TimingDecision::ObserveGraph).then_some(())?;
        let graph = self.cache.get(frame.entry)?.graph.as_mut()?;
        let known = (graph.copies.as_ref(), !graph.has_known_contents);
        let Observed {
            has_packets,
            operations,
            kernels,
            imprecise,
            parts,
            unsized_kernels,
            has_unknown_format,
        } = suppressed(|| self.observer.finish(hip, producer, frame.id, known))?;
        // A launch that is captured into another graph has neither packets nor timing queries.
        (has_packets || queries.kernels + queries.copies > 0).then_some(())?;
        // Up to 7.2, a graph whose packets were seen must never be timed by HIP.
        if has_unknown_format && hip.quirks().is_untested {
            hip.replays.require_hip_timing();
        }
        // Without direct dispatch, HIP submits a branching graph's kernels from threads of its own.
        graph.needs_hip_timing = !has_packets && queries.kernels > 0;
        graph.has_known_contents = !graph.needs_hip_timing;
        // This is all that shows it, if the graph was instantiated while tracing was paused.
        graph.has_branches &= !(hip.quirks().stores_only_chains && kernels > queries.kernels);
        let commands = graph.commands(queries.copies);
        if let Some(parts) = parts {
            let is_reliable = has_packets && !has_unknown_format;
            let (is_complete, other_transfers) =
                (is_reliable && commands == 0, if is_reliable { commands } else { 0 });
            graph.learn(GraphContents {
                parts,
                is_complete,
                other_transfers,
                unsized_kernels,
                ..GraphContents::default()
            });
        }
        if imprecise > 0 {
            self.count(hip, producer, CounterKey::Repaired(Repair::ImpreciseTime), imprecise.into());
        }
        Some(operations + commands)
    }

    /// How many operations a replay has, as far as is known, unless it has been captured into another graph.
    pub(super) fn count_replay(&mut self, call: &Returning) -> Option<u32> {
        let Returning { hip, queries, ref frame, .. } = *call;
        let total = queries.kernels + queries.copies;
        (frame.operations.is_some() || total > 0 || !hip.streams.any_capturing()).then_some(())?;
        let entry = self.cache.get(frame.entry)?;
        let graph = entry.graph.as_mut()?;
        entry.size = match frame.operations {
            Some(operations) => operations,
            None if frame.weight == 0 => entry.size,
            None => {
                graph.has_known_contents = total > 0;
                if total == 0 && !graph.contents.is_complete {
                    graph.learn(GraphContents { is_complete: true, ..GraphContents::default() });
                }
                // HIP makes one more query than there are operations. A release that makes only one for a whole replay
                // still delivers records.
                total.saturating_sub(1).max((queries.kernels > 0 && hip.reports_work()).into())
            }
        };
        Some(entry.size)
    }

    /// Reports a replay to the pipeline, which knows the graph's contents and counts its kernels and skipped work.
    #[inline(always)]
    pub(super) fn send_replay(
        &mut self,
        producer: &mut Producer,
        (graph, entry): (GraphId, Option<EntryId>),
        stream: Stream,
        exported: bool,
    ) {
        let known = self.cache.get(entry).and_then(|entry| entry.graph.as_deref());
        for (counter, count) in known.iter().flat_map(|known| &known.copies).flat_map(|it| &it.counts) {
            producer.count(*counter, *count);
        }
        let contents = known.map(|known| Arc::clone(&known.contents));
        let (thread, device) = (producer.thread(), Device::Ordinal(stream.device));
        producer.send(Record::Replay { graph, contents, thread, device, exported });
    }
}
