//! The records that every source produces. Times are nanoseconds on the source's own steady clock.
//!
//! A source reports exact totals as [`Record::Count`], whatever it samples, and also counts there the
//! records that it skips or loses. From the moment that it hands over a [`Call`] for export, the
//! pipeline accounts for that call and for the work that the call queued.

mod collective;
mod collective_attributes;
mod counter;
mod progress;
mod scope;
mod scratch;

use std::num::NonZeroU64;
use std::sync::Arc;

use rocm_otel_kernel_name::KernelName;

pub use self::{collective::*, counter::*, progress::*, scope::*, scratch::*};
use crate::{CallKind, CallStack, CapturedLaunch, Repair, SpanType, Symbol};

/// A second on the records' clock.
pub const SECOND: u64 = 1_000_000_000;

/// One fact from a source. The records of one thread arrive in order; others in any order.
#[derive(Clone, Debug)]
pub enum Record {
    /// A call has returned.
    Call(Call),
    /// The call whose record follows has queued these copies, each of which will have a record.
    Batch(CorrelationId, Vec<BatchItem>),
    /// A GPU has finished some work.
    Operation(Operation),
    /// A graph was launched, whether or not this replay is timed.
    Replay {
        /// The graph.
        graph: GraphId,
        /// What the source knows of it, and holds on to for as long as it relies on that. A source that has the
        /// records of every replay needs none.
        contents: Option<Arc<GraphContents>>,
        /// The thread that launched it.
        thread: u32,
        /// Where it runs.
        device: Device,
        /// Whether its launch is exported.
        exported: bool,
    },
    /// The call with this id, whose record follows, has launched a kernel on each of several devices, or on some of
    /// them if it has failed. The list is empty if they are not known.
    Launched(CorrelationId, Vec<DeviceLaunch>),
    /// A communication library has been called, or has launched a kernel.
    Collective(CollectiveRecord),
    /// The state of a thread or a stream, for hang detection.
    Progress(ProgressEvent),
    /// A queue's scratch memory has changed.
    Scratch(Scratch),
    /// Hardware counters have been defined, set up or read.
    Counter(CounterRecord),
    /// The process has obtained memory.
    Allocated(Allocation),
    /// The process has given up the memory at an address, by a call that began at a time.
    Freed(u64, u64),
    /// The process has lost its memory on a device.
    DeviceReset {
        /// The device.
        device: Device,
        /// By when.
        time: u64,
        /// Whether its host and managed memory has gone too, as when it sees no other device.
        frees_shared: bool,
    },
    /// A stream was idle, and no more records will come for the calls that returned before a time.
    Drained(Stream, u64),
    /// A total has grown.
    Count(CounterKey, u64),
    /// A thread's totals at its next [`Record::Switch`], which has no room for them.
    UsageAtSwitch(u32, Usage),
    /// From a time on, a thread works for another scope.
    #[allow(missing_docs)]
    Switch { thread: u32, scope: Scope, time: u64 },
    /// A thread's totals, as they were before this tick's records were read.
    #[allow(missing_docs)]
    Usage { thread: u32, usage: Usage, in_call: bool },
    /// A thread has ended, at a time.
    ThreadEnded(u32, u64),
    /// The application has linked one of its spans to others.
    Links(SpanRef, Vec<SpanRef>),
    /// One of the application's spans has ended.
    SpanEnded(SpanRef),
    /// The host has left a step.
    Step(Box<Step>),
    /// The GPU has finished a stretch of a step's work.
    StepInterval(StepInterval),
    /// A garbage collector has stopped the program's threads from one time to another.
    Collection(u64, u64),
    /// A request has left the server, at a time. The end of its span follows its last step.
    RequestLeft(Box<Request>, u64),
    /// A range has begun, or a mark has been made.
    Annotation(Annotation),
    /// A pushed range has ended.
    #[allow(missing_docs)]
    Popped { thread: u32, id: CorrelationId, time: u64 },
    /// A started range has ended, whether or not it is exported.
    #[allow(missing_docs)]
    Stopped { key: u64, time: u64 },
}

/// Ties operations to the call that queued them. It is unique within a process, and below 2^61.
pub type CorrelationId = NonZeroU64;

/// A call into a runtime.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// Its own id.
    pub id: CorrelationId,
    /// The exported call that it was made from, whose record follows.
    pub enclosing: Option<CorrelationId>,
    /// The function.
    pub function: Symbol,
    /// The library that the function belongs to.
    pub domain: Domain,
    /// The operating system's id of the thread.
    pub thread: u32,
    /// When it was entered.
    pub start: u64,
    /// When it returned.
    pub end: u64,
    /// The stream that it was given.
    pub stream: Option<Stream>,
    /// The name of its status, if it failed.
    pub error: Option<Symbol>,
    /// What it was asked to do.
    pub arguments: Arguments,
    /// How many timed operations it queued. For a graph this is at most how many.
    pub queued: u32,
    /// At least how many, for a graph.
    pub queued_at_least: u32,
    /// How many such calls its measurements represent. 0 keeps them out of the metrics.
    pub weight: u32,
    /// Whether it becomes a span, and why.
    pub export: Export,
    /// Whether it is the first of its unit of work.
    pub opens_unit: bool,
    /// Whether it is one of the queries that [`Usage`] leaves out.
    pub trivial: bool,
    /// What its thread did in it, if the source says.
    pub kind: Option<CallKind>,
    /// Where it was made.
    pub stack: CallStack,
}

/// The libraries whose calls are traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Domain {
    Hip,
    Hsa,
    /// Those of its calls that are not spans of the type `collective`.
    Rccl,
    RocDecode,
    RocJpeg,
    Other,
}

impl Domain {
    /// The value of `rocm.api.domain`. HIP's calls, which are nearly all, are spared the attribute.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Hip => None,
            Self::Hsa => Some("hsa"),
            Self::Rccl => Some("rccl"),
            Self::RocDecode => Some("rocdecode"),
            Self::RocJpeg => Some("rocjpeg"),
            Self::Other => Some("other"),
        }
    }
}

/// The decision to export.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Export {
    /// It only feeds metrics.
    #[default]
    No,
    /// Everything is exported.
    Forced,
    /// Its unit was chosen.
    Sampled {
        /// The inverse of the probability of that choice.
        weight: f32,
        /// Whether the span budget had a say.
        limited: bool,
    },
    /// Its unit was not chosen. It is timed and recorded all the same, and exported if there turns out to be a reason.
    Held,
    /// Its unit was not chosen, but it or its unit took unusually long.
    Slow,
    /// Its unit was not chosen, but it or a call of its unit failed.
    Failed,
    /// It was held, and its step was slow on another rank.
    Peer,
    /// It was held, and the user asked for all that is.
    Dump,
}

impl Export {
    /// Whether its whole unit of work is exported, and not just this outlier.
    #[inline]
    pub fn is_chosen(self) -> bool {
        matches!(self, Self::Forced | Self::Sampled { .. })
    }
}

/// The arguments that matter, by the kind of call.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Arguments {
    None,
    /// Without a `kernel`, the source has not counted the launch, and the pipeline does.
    Launch {
        kernel: Option<Symbol>,
        geometry: Option<Geometry>,
    },
    GraphLaunch(GraphId),
    /// A call that makes, changes or destroys the graph with this handle.
    Graph(u64),
    /// With neither a `direction` nor a `gpu`, the source has not counted the bytes, and the pipeline does.
    Copy {
        bytes: Option<u64>,
        direction: Option<Direction>,
        /// The ordinal of the GPU that makes it: on its default stream, unless it is the GPU of the call's stream.
        gpu: Option<u16>,
    },
    Fill {
        bytes: Option<u64>,
    },
    Allocate {
        bytes: u64,
        memory: Memory,
    },
    Synchronize(Awaited),
    /// The recording of the event with this handle.
    RecordEvent(u64),
    /// Another use of the event with this handle.
    Event(u64),
    /// A call about the device with this ordinal.
    Device(i32),
    /// A collective from a recording, which has no communicator, and how long its kernel ran. Unlike a
    /// [`CollectiveRecord`], it nests as any call does.
    Collective(Pattern, Option<u64>),
}

/// What a synchronisation waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// The call's stream.
    Stream,
    /// The event with this handle.
    Event(u64),
    /// The device with this ordinal.
    Device(u16),
}

/// The size of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(Rust, packed(2))] // Its padding would keep a record from fitting in two cache lines.
pub struct Geometry {
    /// Work-items in all.
    pub grid: [u32; 3],
    /// Work-items in a workgroup.
    pub workgroup: [u16; 3],
    /// Dynamic shared memory for each workgroup.
    pub shared_bytes: u32,
}

/// Work that a GPU has done.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// The call that queued it: the HIP call, even where that did so through an HSA call.
    pub call: Option<CorrelationId>,
    /// What it was.
    pub work: Work,
    /// Where it ran.
    pub device: Device,
    /// The runtime's number for the queue, or [`Operation::NO_QUEUE`].
    pub queue: u32,
    /// When it began; 0 if the runtime could not tell.
    pub start: u64,
    /// When it ended.
    pub end: u64,
    /// What only some sources know.
    pub details: OperationDetails,
}

impl Operation {
    /// The queue is not known.
    pub const NO_QUEUE: u32 = u32::MAX;

    /// An operation without a call or details.
    #[inline]
    pub fn new(work: Work, device: Device, queue: u32, (start, end): (u64, u64)) -> Self {
        Self { call: None, work, device, queue, start, end, details: OperationDetails::default() }
    }
}

/// What an operation's own record may tell.
#[derive(Clone, Copy, Debug, Default)]
pub struct OperationDetails {
    /// A kernel's size, for when its call does not tell it.
    pub geometry: Option<Geometry>,
    /// The number of its stream.
    pub stream: Option<u32>,
    /// Without a call, it goes where this thread's work goes now. 0 is no thread.
    pub thread: u32,
    /// The number of its dispatch, if counter values come for it, for which its span then waits.
    pub counted: Option<NonZeroU64>,
}

/// The kinds of GPU work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Work {
    Kernel(Symbol),
    Copy { bytes: Option<u64>, direction: Option<Direction> },
    Fill { bytes: Option<u64> },
}

impl Work {
    /// The name of its span. A kernel's is in its description.
    #[inline]
    pub fn span_name(self, kernel: Option<&KernelName>) -> &str {
        match (kernel, self) {
            (Some(kernel), _) => &kernel.short,
            (None, Self::Copy { direction, .. }) => Direction::span_name(direction),
            (None, work) => work.span_type().as_str(),
        }
    }

    /// The type of its span.
    pub fn span_type(self) -> SpanType {
        match self {
            Self::Kernel(_) => SpanType::Kernel,
            Self::Copy { .. } => SpanType::Copy,
            Self::Fill { .. } => SpanType::Fill,
        }
    }
}

/// Where a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Direction {
    HostToHost,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
}

impl Direction {
    /// The name of a copy's span.
    pub fn span_name(direction: Option<Self>) -> &'static str {
        match direction {
            Some(Self::HostToHost) => "copy host_to_host",
            Some(Self::HostToDevice) => "copy host_to_device",
            Some(Self::DeviceToHost) => "copy device_to_host",
            Some(Self::DeviceToDevice) => "copy device_to_device",
            None => "copy",
        }
    }

    /// The value of `rocm.copy.direction`.
    pub fn name(direction: Option<Self>) -> &'static str {
        Self::span_name(direction).strip_prefix("copy ").unwrap_or("unknown")
    }
}

/// A GPU, by one of the numbers that runtimes use. The pipeline resolves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Device {
    /// The number that the application uses.
    Ordinal(u16),
    /// The driver's node.
    Node(u16),
}

/// A stream of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(Rust, packed(2))] // As for `Geometry`.
pub struct Stream {
    /// The ordinal of its device, or [`Stream::NO_DEVICE`].
    pub device: u16,
    /// 0 for the device's default stream; others are numbered as they appear.
    pub id: u32,
}

impl Stream {
    /// The ordinal is not known.
    pub const NO_DEVICE: u16 = u16::MAX;
}

/// An executable graph between two changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GraphId {
    /// The application's handle, or 0 if it is not known.
    pub handle: u64,
    /// Differs after each change.
    pub version: u32,
}

/// One device's part of a launch on several.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct DeviceLaunch {
    pub stream: Stream,
    pub geometry: Option<Geometry>,
}

/// What a source has seen in a graph.
#[derive(Clone, Debug, Default)]
pub struct GraphContents {
    /// The work.
    pub parts: Vec<GraphPart>,
    /// Whether that is all. If not, the records of a timed replay show the rest.
    pub is_complete: bool,
    /// The fewest copies and fills that it has besides, which only records show.
    pub other_transfers: u32,
    /// Whether the source counts the bytes of its copies. If not, they are counted as copies without a size.
    pub are_copies_counted: bool,
    /// The launch of each of its kernels, in the graph's order, if all were captured.
    pub launches: Option<Arc<[CapturedLaunch]>>,
    /// Its kernels whose records have no size, and come apart from the others.
    pub unsized_kernels: Vec<UnsizedKernel>,
}

/// One of a graph's kernels, as its packet shows it.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct UnsizedKernel {
    pub work: Work,
    pub grid: [u32; 3],
    /// How many with the same name and size come before it.
    pub occurrence: u32,
}

/// Work that each replay of a graph does so many times.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct GraphPart {
    pub work: Work,
    pub device: Device,
    pub count: u32,
}

/// One of the copies of a call that makes several.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct BatchItem {
    pub work: Work,
    pub key: BatchKey,
}

/// How the record of a [`BatchItem`] is recognised. Records with the same key come in the order of the items.
#[derive(Clone, Copy, Debug)]
pub enum BatchKey {
    /// It comes from this device.
    Device(Device),
    /// It has the item's size, this direction, or both. Without a direction here, it may have any.
    Size(Option<Direction>),
}

/// Memory that a process holds.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Allocation {
    pub address: u64,
    pub bytes: u64,
    pub memory: Memory,
    pub device: Device,
    /// When the call returned.
    pub time: u64,
}

crate::named_enum! {
    /// The values of `rocm.memory.type`.
    #[allow(missing_docs)]
    Memory {
        Device = "device",
        Host = "host",
        Managed = "managed",
    }
}

/// What a total counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CounterKey {
    /// Calls of a function.
    Calls(Symbol),
    /// Calls of a function that failed with a status.
    Errors(Symbol, Symbol),
    /// Launches of a kernel, outside graphs.
    Launches(Symbol, Device),
    /// Bytes copied, outside graphs.
    CopiedBytes(Option<Direction>, Device),
    /// Records that the source did not want exported.
    Skipped(SpanType),
    /// Records that the source wanted exported, and had no room for.
    Lost(SpanType),
    /// Records of any kind that the source had no room for, so that metrics may fall short.
    Dropped,
    /// What the application gave and could not be used.
    Repaired(Repair),
}
