//! One thread's HIP calls, from the decisions at their start to the records and counts at their end.

mod capture;
mod copy;
mod enter;
mod exit;
mod fast_path;
mod fast_replay;
mod graph;
mod launch;

use hip_sys::{Kernel, STREAM_PER_THREAD, Status};
use rocm_otel_model::{CorrelationId, CounterKey, GraphId, Stream, Symbol};
use rustc_hash::FxHashMap;

pub use self::exit::{Return, Returning};
use self::fast_path::{ExportedLaunch, FastLaunch, LastStream};
use self::fast_replay::FastReplay;
pub use self::graph::KnownGraph;
use super::functions::IDS;
use super::replays::{GraphLock, Observer};
use super::streams::{Handle, StreamCache};
use super::thread::CurrentCall;
use super::timing::TimingQueries;
use super::work_cache::{EntryId, WorkCache};
use super::{Hip, teardown};
use crate::channel::Producer;
use crate::sampling::{Decision, LatencyBaseline};

const MAX_DEPTH: usize = 8;

/// A call in progress.
struct Frame {
    id: CorrelationId,
    start: u64,
    decision: Decision,
    weight: u32,
    entry: Option<EntryId>,
    graph: Option<GraphId>,
    /// How many operations it has queued, if its packets or its list of devices have shown that.
    operations: Option<u32>,
    /// Whether an equivalent launch has succeeded before, so that this one succeeds if HIP queues it.
    has_succeeded_before: bool,
    /// The stream that it destroys, which can't be looked up afterwards.
    destroyed_stream: Option<Stream>,
    /// Held while the call changes a graph.
    graph_lock: Option<GraphLock>,
    /// The timing queries of the enclosing call, which are restored when this one returns.
    outer_queries: TimingQueries,
}

impl Frame {
    #[inline]
    fn new(id: CorrelationId, start: u64, decision: Decision, outer_queries: TimingQueries) -> Self {
        Self {
            id,
            start,
            decision,
            weight: 0,
            entry: None,
            graph: None,
            operations: None,
            has_succeeded_before: false,
            destroyed_stream: None,
            graph_lock: None,
            outer_queries,
        }
    }
}

pub struct Calls {
    fast_launch: Option<FastLaunch>,
    exported: Option<ExportedLaunch>,
    fast_replay: Option<FastReplay>,
    /// What the fast path has decided for a replay that it then left to the general path.
    early_decision: Option<Decision>,
    /// The thread's last launch of a kernel whose name it did not know.
    first_launch: Option<(Kernel, Option<Stream>)>,
    /// Valid until a call that might change the thread's device.
    last_stream: Option<LastStream>,
    /// When the thread last began a stream capture.
    capture_start: u64,
    frames: Vec<Frame>,
    baselines: Vec<LatencyBaseline>,
    cache: WorkCache,
    streams: StreamCache,
    statuses: FxHashMap<Status, Symbol>,
    pub observer: Observer,
}

impl Default for Calls {
    fn default() -> Self {
        Self {
            fast_launch: None,
            exported: None,
            fast_replay: None,
            early_decision: None,
            first_launch: None,
            last_stream: None,
            capture_start: 0,
            frames: Vec::with_capacity(MAX_DEPTH),
            baselines: vec![LatencyBaseline::default(); IDS],
            cache: WorkCache::default(),
            streams: StreamCache::default(),
            statuses: FxHashMap::default(),
            observer: Observer::default(),
        }
    }
}

impl Calls {
    pub fn current_call(&self) -> CurrentCall {
        match (self.frames.last(), self.fast_launch) {
            (Some(frame), _) => CurrentCall::Call(frame.id, frame.decision),
            (None, Some(_)) => self.exported.map_or(CurrentCall::Unexported, ExportedLaunch::current_call),
            (None, None) => self.fast_replay.map_or(CurrentCall::Nothing, |_| CurrentCall::Unexported),
        }
    }

    #[inline]
    fn count(&mut self, hip: &Hip, producer: &Producer, key: CounterKey, amount: u64) {
        producer.count(self.cache.counter(hip, key), amount);
    }

    #[inline]
    pub fn stream(&mut self, hip: &Hip, handle: Handle, valid: bool) -> Option<Stream> {
        let stream = self.streams.resolve(&hip.streams, &hip.runtime, handle, valid)?;
        if handle == STREAM_PER_THREAD as Handle {
            teardown::note_per_thread_stream(hip, stream.device);
        }
        Some(stream)
    }
}
