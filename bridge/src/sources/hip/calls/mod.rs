//! One thread's HIP calls, from the decisions at their start to the records and counts at their end.

mod enter;
mod exit;

use hip_sys::{Direction, Status};
use rocm_otel_pipeline::{CorrelationId, GraphId, Stream, Symbol};
use rustc_hash::FxHashMap;

pub use self::exit::Return;
use super::Hip;
use super::functions::IDS;
use super::operations::Questions;
use super::replays::Unreported;
use super::sites::{SiteId, Sites};
use super::streams::{Handle, StreamCache};
use crate::bus::Counter;
use crate::sampling::{Decision, Habit};

const DEEPEST: usize = 8;

/// A call in progress.
struct Frame {
    id: CorrelationId,
    start: u64,
    decision: Decision,
    weight: u32,
    site: Option<SiteId>,
    function: usize,
    graph: Option<GraphId>,
    /// What its addresses tell of a copy that names no direction.
    direction: Option<Direction>,
    /// For a launch that has only to be counted if HIP queues it.
    counter: Option<Counter>,
    /// The stream that it destroys, which can't be looked up afterwards.
    doomed: Option<Stream>,
    /// Those of the call that encloses it.
    outer_questions: Questions,
}

pub struct Calls {
    frames: Vec<Frame>,
    habits: Vec<Habit>,
    sites: Sites,
    streams: StreamCache,
    statuses: FxHashMap<Status, Symbol>,
    unreported: Unreported,
}

impl Default for Calls {
    fn default() -> Self {
        Self {
            frames: Vec::with_capacity(DEEPEST),
            habits: vec![Habit::default(); IDS],
            sites: Sites::default(),
            streams: StreamCache::default(),
            statuses: FxHashMap::default(),
            unreported: Unreported::default(),
        }
    }
}

impl Calls {
    #[inline]
    pub fn stream(&mut self, hip: &Hip, handle: Handle, valid: bool) -> Option<Stream> {
        self.streams.resolve(&hip.streams, &hip.runtime, handle, valid)
    }
}
