//! A graph's launch: how its replay is timed, and what that shows of the graph.

use std::sync::Arc;

use rocm_otel_model::{CounterKey, Device, GraphContents, GraphId, GraphPart, Record, Repair, Stream};

use super::{Calls, Frame};
use crate::channel::Producer;
use crate::domains::hip::Hip;
use crate::domains::hip::replays::{GraphCopies, Observed};
use crate::domains::hip::streams::Handle;
use crate::domains::hip::thread::{suppressed, with_thread};
use crate::domains::hip::timing::{TimingDecision, TimingQueries};
use crate::sampling::ThreadSampler;

/// What a thread knows of a graph.
pub struct KnownGraph {
    /// What its packets have shown. The pipeline keeps what records have shown for as long as this is held.
    contents: Arc<GraphContents>,
    /// Whether a timed replay has shown what it holds. Until then, each is timed.
    is_learned: bool,
    /// Whether its packets can't be relied on to show its kernels, so that HIP has to time it.
    is_left_to_hip: bool,
    has_branches: bool,
    /// None if it was instantiated unseen.
    copies: Option<GraphCopies>,
}

impl KnownGraph {
    #[cold]
    fn new(hip: &Hip, exec: u64, device: u16, is_left_to_hip: bool) -> Box<Self> {
        let nodes = hip.graphs.executable(exec);
        Box::new(Self {
            contents: Arc::new(GraphContents {
                are_copies_counted: nodes.is_some(),
                ..GraphContents::default()
            }),
            is_learned: false,
            is_left_to_hip,
            has_branches: nodes.as_ref().is_none_or(|nodes| nodes.has_branches),
            copies: nodes.map(|nodes| GraphCopies::of(hip, &nodes, device)),
        })
    }

    fn learn(&mut self, parts: Vec<GraphPart>, is_complete: bool) {
        self.contents = Arc::new(GraphContents { parts, is_complete, ..*self.contents });
    }

    /// At least how many records will come of the copies and fills that HIP has `asked` about. It asks about disabled
    /// nodes too.
    fn commands(&self, asked: u32) -> u32 {
        let least = |it: &GraphCopies| asked.saturating_sub(it.disabled).max(asked.min(it.enabled).min(1));
        self.copies.as_ref().map_or(asked, least)
    }
}

impl Calls {
    pub(super) fn enter_replay(
        &mut self,
        hip: &Hip,
        (exec, handle): (u64, Handle),
        thread_sampler: &mut ThreadSampler,
        frame: &mut Frame,
    ) -> TimingDecision {
        // HIP checks a handle before it tells its device.
        let device = self.stream(hip, handle, true).map_or(0, |stream| stream.device);
        let is_left_to_hip = hip.replays.is_left_to_hip();
        let site = self.sites.graph(*frame.graph.insert(hip.versions.graph(exec, device, is_left_to_hip)));
        frame.site = Some(site);
        let Some(site) = self.sites.get(site) else { return TimingDecision::DeclineGraph };
        let KnownGraph { is_learned, is_left_to_hip, has_branches, .. } =
            **site.graph.get_or_insert_with(|| KnownGraph::new(hip, exec, device, is_left_to_hip));
        if hip.reports_work()
            && (hip.quirks().handlers_read_kernel_names
                || (has_branches && hip.quirks().handlers_read_branch_streams))
        {
            with_thread(|thread| thread.handling.begin_launch(frame.id.get(), exec, has_branches));
        }
        frame.proven = is_learned;
        self.weigh(hip, thread_sampler, frame.site.filter(|_| is_learned), frame);
        let timing = (frame.weight > 0).then(|| hip.replay_timing(is_left_to_hip)).flatten();
        timing.unwrap_or_else(|| {
            frame.weight = 0;
            TimingDecision::DeclineGraph
        })
    }

    /// Ends a replay's launch. If its packets were read, gives how many of its operations will have records.
    pub(super) fn exit_replay(
        &mut self,
        hip: &Hip,
        producer: &mut Producer,
        frame: &Frame,
        asked: TimingQueries,
    ) -> Option<u32> {
        with_thread(|thread| thread.handling.end_launch());
        (asked.timing == TimingDecision::ObserveGraph).then_some(())?;
        let graph = self.sites.get(frame.site?)?.graph.as_mut()?;
        let known = (graph.copies.as_ref(), !graph.is_learned);
        let Observed { has_packets, operations, imprecise, parts, is_unfamiliar } =
            suppressed(|| self.observer.finish(hip, producer, frame.id, known))?;
        // A launch that is captured into another graph asks nothing, and shows nothing.
        (has_packets || asked.kernels + asked.copies > 0).then_some(())?;
        // Up to 7.2, a graph whose packets were seen must never be timed by HIP.
        if is_unfamiliar && hip.quirks().is_untested {
            hip.replays.leave_to_hip();
        }
        // Without direct dispatch, HIP submits a branching graph's kernels from threads of its own.
        graph.is_left_to_hip = !has_packets && asked.kernels > 0;
        graph.is_learned = !graph.is_left_to_hip;
        let commands = graph.commands(asked.copies);
        if let Some(parts) = parts {
            graph.learn(parts, has_packets && commands == 0 && !is_unfamiliar);
        }
        if imprecise > 0 {
            producer.count(
                self.sites.counter(hip, CounterKey::Repaired(Repair::ImpreciseTime)),
                imprecise.into(),
            );
        }
        Some(operations + commands)
    }

    /// How many operations a replay has, as far as is known, unless it has been captured into another graph.
    pub(super) fn count_replay(&mut self, hip: &Hip, frame: &Frame, asked: TimingQueries) -> Option<u32> {
        let queries = asked.kernels + asked.copies;
        (frame.operations.is_some() || queries > 0 || !hip.streams.any_capturing()).then_some(())?;
        let site = self.sites.get(frame.site?)?;
        let graph = site.graph.as_mut()?;
        site.size = match frame.operations {
            Some(operations) => operations,
            None if frame.weight == 0 => site.size,
            None => {
                graph.is_learned = queries > 0;
                if queries == 0 && !graph.contents.is_complete {
                    graph.learn(Vec::new(), true);
                }
                // HIP asks once more than there are operations. A release that asks only once for a whole replay
                // still has records to come.
                queries.saturating_sub(1).max((asked.kernels > 0 && hip.reports_work()).into())
            }
        };
        Some(site.size)
    }

    /// Tells the pipeline of a replay. That knows what the graph holds, and so counts its kernels and what is skipped of it.
    pub(super) fn send_replay(
        &mut self,
        producer: &mut Producer,
        frame: &Frame,
        (graph, stream): (GraphId, Stream),
        exported: bool,
    ) {
        let known = frame.site.and_then(|site| self.sites.get(site)?.graph.as_deref());
        for (counter, count) in known.iter().flat_map(|known| &known.copies).flat_map(|it| &it.counts) {
            producer.count(*counter, *count);
        }
        let contents = known.map(|known| Arc::clone(&known.contents));
        let (thread, device) = (producer.thread(), Device::Ordinal(stream.device));
        producer.send(Record::Replay { graph, contents, thread, device, exported });
    }
}
