//! The records of a communication library's calls.

use std::num::NonZeroU64;

use crate::mix;
use crate::{Call, CorrelationId, Export, Symbol};

/// One fact about collectives.
#[derive(Clone, Debug)]
pub enum CollectiveRecord {
    /// A communicator is ready.
    Opened(Communicator),
    /// A communicator is gone.
    Closed(Communicator),
    /// The timed launch of a kernel that serves collectives. Whether it is exported depends on them, and
    /// they follow, so the pipeline accounts for it whatever its unit's decision.
    Launch(Box<Call>),
    /// A call or a group has returned. It claims the launches that its thread made meanwhile.
    Returned(Box<CollectiveGroup>),
    /// A launch carries out a communicator's calls that had returned without one.
    #[allow(missing_docs)]
    LaunchedFor { communicator: Communicator, launch: CorrelationId, method: Option<Method> },
    /// Such calls that were made by `time` were carried out with no launch to be seen, or `captured`.
    #[allow(missing_docs)]
    Unseen { communicator: Communicator, time: u64, captured: bool },
}

/// One call, or a group of them.
#[derive(Clone, Debug)]
pub struct CollectiveGroup {
    /// The operating system's id of the thread.
    pub thread: u32,
    /// The call or the group. If its id was given to a pushed range, it takes that range's place.
    pub head: Collective,
    /// The calls of a group.
    pub members: Vec<Collective>,
    /// Whether it is the first of its unit of work.
    pub opens_unit: bool,
}

/// A call into the library.
#[derive(Clone, Copy, Debug)]
pub struct Collective {
    /// From the same series as the ids of other calls.
    pub id: CorrelationId,
    /// The function.
    pub function: Symbol,
    /// When it was entered.
    pub start: u64,
    /// When it returned.
    pub end: u64,
    /// The name of its status, if it failed.
    pub error: Option<Symbol>,
    /// Which collective it is.
    pub position: CollectiveKey,
    /// What it moves.
    pub payload: Option<Payload>,
    /// How it combines values.
    pub reduction: Option<&'static str>,
    /// How the library carries it out.
    pub method: Option<Method>,
    /// What carries it out.
    pub executed_by: ExecutedBy,
    /// Whether it becomes a span, and why.
    pub export: Export,
    /// Whether its other ranks made the same sampling decision. If not, it gets an ordinary call span.
    pub common: bool,
}

impl Collective {
    /// A call of which nothing more is known, and which is not exported.
    pub fn new(id: CorrelationId, function: Symbol, pattern: Pattern, (start, end): (u64, u64)) -> Self {
        Self {
            id,
            function,
            start,
            end,
            error: None,
            position: CollectiveKey { pattern, communicator: None, counterpart: None, sequence: None },
            payload: None,
            reduction: None,
            method: None,
            executed_by: ExecutedBy::None,
            export: Export::No,
            common: false,
        }
    }

    /// The size that bandwidth is reckoned from, as in rccl-tests.
    pub fn bytes(&self) -> Option<u64> {
        let own = self.payload?.bytes();
        match self.position.pattern {
            Pattern::AllGather
            | Pattern::ReduceScatter
            | Pattern::AllToAll
            | Pattern::Gather
            | Pattern::Scatter => Some(own.saturating_mul(self.position.communicator?.size?.into())),
            _ => Some(own),
        }
    }

    /// How much of that crosses each rank's link, if the algorithm is ideal.
    pub fn bus_bytes(&self) -> Option<f64> {
        let others = || Some(1.0 - f64::from(self.position.communicator?.size?.max(1)).recip());
        let factor = match self.position.pattern {
            Pattern::AllReduce => 2.0 * others()?,
            Pattern::Broadcast | Pattern::Reduce | Pattern::Send | Pattern::Receive => 1.0,
            _ => others()?,
        };
        Some(self.bytes()? as f64 * factor)
    }
}

/// A process's membership of a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Communicator {
    /// The same on all its ranks.
    pub id: u64,
    /// This member's rank.
    pub rank: u32,
    /// How many ranks it has.
    pub size: Option<u32>,
}

/// What tells one collective from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CollectiveKey {
    /// What it does.
    pub pattern: Pattern,
    /// Among whom.
    pub communicator: Option<Communicator>,
    /// Its root, or the peer of a send or a receive.
    pub counterpart: Option<u32>,
    /// Counts from 1 for each communicator and pattern, and for sends and receives for each peer too.
    pub sequence: Option<NonZeroU64>,
}

impl CollectiveKey {
    /// A hash for sampling, which is the same on all ranks. Ranks of different releases have to agree, so it can't
    /// change. It leaves out the peer, so that an exchange with many peers is sampled as a whole.
    pub fn draw(&self) -> Option<u64> {
        let pattern = if self.pattern == Pattern::Receive { Pattern::Send } else { self.pattern };
        let name = pattern.as_str().bytes().fold(0u64, |hash, byte| hash.wrapping_mul(31) ^ u64::from(byte));
        Some(mix(mix(self.communicator?.id ^ name).wrapping_add(self.sequence?.get())))
    }

    /// The same on all the ranks that take part, and on no other collective.
    pub fn identity(&self) -> Option<u64> {
        let (draw, rank) = (self.draw()?, u64::from(self.communicator?.rank));
        Some(match self.pattern {
            Pattern::Send => mix(draw ^ (rank << 32 | u64::from(self.counterpart?))),
            Pattern::Receive => mix(draw ^ (u64::from(self.counterpart?) << 32 | rank)),
            _ => draw,
        })
    }
}

crate::named_enum! {
    /// The values of `rocm.collective.operation`.
    #[allow(missing_docs)]
    Pattern {
        AllReduce = "all_reduce",
        AllGather = "all_gather",
        ReduceScatter = "reduce_scatter",
        AllToAll = "all_to_all",
        AllToAllV = "all_to_all_v",
        Broadcast = "broadcast",
        Reduce = "reduce",
        Gather = "gather",
        Scatter = "scatter",
        Send = "send",
        Receive = "recv",
        Group = "group",
        Create = "create",
        Split = "split",
        Destroy = "destroy",
        Abort = "abort",
    }
}

impl Pattern {
    /// Whether it moves data.
    pub fn is_transfer(self) -> bool {
        self < Self::Group
    }

    /// Whether only two ranks take part.
    pub fn is_pairwise(self) -> bool {
        matches!(self, Self::Send | Self::Receive)
    }
}

/// A call's data, as its arguments give it.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Payload {
    pub data_type: &'static str,
    pub element_bytes: u8,
    pub elements: u64,
}

impl Payload {
    /// Its size.
    pub fn bytes(self) -> u64 {
        self.elements.saturating_mul(self.element_bytes.into())
    }
}

/// The library's choice for a collective.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Method {
    pub algorithm: Symbol,
    pub protocol: Symbol,
}

/// What carries a call out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExecutedBy {
    /// No kernel that is known.
    None,
    /// The kernel of this launch.
    Launch(CorrelationId),
    /// A graph, each time that it is replayed.
    Graph,
    /// A kernel that the library has undertaken to launch on a thread of its own.
    Promised,
    /// Possibly a kernel that is launched when a group ends, where the source can't see that end.
    Possible,
}
