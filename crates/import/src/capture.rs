//! The records of one process, in a form that all formats share. It has no field for the environment, the command line
//! or a path, so none can be exported.

use std::collections::{BTreeMap, VecDeque};

use rocm_otel_host::Properties;
use rocm_otel_model::{Domain, Geometry, ScratchEvent, Symbol, Work};
use rustc_hash::FxHashMap;

use crate::arguments::CallArgs;
use crate::error::{Result, parse_error};
use crate::parse::Category;
use crate::{limits, parse};

/// The records of one process.
#[derive(Debug, Default)]
pub struct Process {
    /// Its id, if the capture has one.
    pub pid: Option<u32>,
    pub(crate) rank: Option<u32>,
    pub(crate) host: Host,
    pub(crate) agents: Vec<Agent>,
    pub(crate) calls: Vec<Call>,
    pub(crate) markers: Vec<Marker>,
    pub(crate) operations: Vec<Operation>,
    /// The kernels from counter collection, until [`Process::finish`] joins them to `operations`.
    pub(crate) counted: Vec<Operation>,
    pub(crate) descriptions: FxHashMap<Symbol, String>,
    pub(crate) allocations: Vec<Allocation>,
    pub(crate) scratch: Vec<Scratch>,
    pub(crate) samples: Vec<Sample>,
    /// How many records of each kind are not imported.
    pub(crate) ignored: BTreeMap<&'static str, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host {
    pub name: String,
    pub machine_id: String,
}

/// A CPU or a GPU.
#[derive(Clone, Debug, Default)]
pub struct Agent {
    /// The id by which records refer to it.
    pub key: u64,
    pub is_gpu: bool,
    pub node: u32,
    /// Its index among the agents of its type.
    pub index: Option<u32>,
    pub arch: String,
    pub product: String,
    pub properties: Properties,
}

impl Agent {
    /// Adds it to `agents`, unless it is there already.
    pub fn add_to(self, agents: &mut Vec<Self>) -> Result<()> {
        if agents.len() >= limits::AGENTS {
            return Err(parse_error!("there are over {} agents", limits::AGENTS));
        }
        if agents.iter().all(|known| (known.key, known.node) != (self.key, self.node)) {
            agents.push(self);
        }
        Ok(())
    }
}

/// How a record names an agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum AgentRef {
    #[default]
    None,
    Key(u64),
    /// By its index among the GPUs.
    Gpu(u32),
    Cpu,
}

/// The fields that all timed records have. An unknown one is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecordHead {
    pub correlation: u64,
    pub thread: u32,
    pub start: u64,
    pub end: u64,
}

#[derive(Debug)]
pub struct Call {
    pub head: RecordHead,
    pub function: Symbol,
    pub domain: Domain,
    pub args: Option<Box<CallArgs>>,
}

/// A range, or a mark if it has no length.
#[derive(Debug)]
pub struct Marker {
    pub head: RecordHead,
    pub text: String,
    /// False for a range from `roctxRangeStart`, which is not on its thread's stack.
    pub may_nest: bool,
}

/// A kernel or a copy.
#[derive(Debug)]
pub struct Operation {
    pub head: RecordHead,
    pub work: Work,
    /// Where a kernel ran, or where a copy went from and to.
    pub agents: [AgentRef; 2],
    pub queue: Option<u32>,
    pub stream: Option<u32>,
    pub dispatch: u64,
    pub geometry: Option<Geometry>,
    pub counters: Vec<(Symbol, f64)>,
}

impl Operation {
    pub fn new(head: RecordHead, work: Work, agents: [AgentRef; 2], stream: Option<u32>) -> Self {
        Self { head, work, agents, stream, queue: None, dispatch: 0, geometry: None, counters: Vec::new() }
    }

    pub fn is_kernel(&self) -> bool {
        matches!(self.work, Work::Kernel(_))
    }

    pub fn is_timed(&self) -> bool {
        (self.head.start, self.head.end) != (0, 0)
    }

    pub fn count(&mut self, counter: Symbol, value: f64) -> Result<()> {
        // The instances of a counter come one after another.
        match self.counters.last_mut() {
            Some((last, sum)) if *last == counter => *sum += value,
            _ => self.counters.push((counter, value)),
        }
        if self.counters.len() > limits::COLUMNS {
            return Err(parse_error!("a dispatch has over {} counter values", limits::COLUMNS));
        }
        Ok(())
    }
}

#[derive(Debug)]
pub struct Allocation {
    pub head: RecordHead,
    pub agent: AgentRef,
    pub address: u64,
    /// None for a free.
    pub bytes: Option<u64>,
}

#[derive(Debug)]
pub struct Scratch {
    pub head: RecordHead,
    pub event: ScratchEvent,
    pub agent: AgentRef,
    pub queue: u64,
    /// `hsa_amd_event_scratch_alloc_flag_t`.
    pub flags: u64,
    /// 0 if it is unknown.
    pub bytes: u64,
}

/// A periodic reading of a device.
#[derive(Debug)]
pub struct Sample {
    pub time: u64,
    pub agent: AgentRef,
    pub name: Symbol,
    pub value: f64,
}

impl Process {
    /// Adds a call or a marker, as its category says. `text` is a marker's, if it has any.
    pub(crate) fn add_region(
        &mut self,
        category: Category,
        name: &str,
        text: Option<&str>,
        head: RecordHead,
        args: CallArgs,
    ) {
        match category {
            Category::Call(domain) => {
                let args = (domain == Domain::Hip && args != CallArgs::default()).then(|| Box::new(args));
                self.calls.push(Call { head, function: Symbol::essential(name), domain, args });
            }
            Category::Marker => {
                let text = parse::marker_text(text.unwrap_or(name));
                let may_nest = head.thread != 0 && !(text != name && parse::is_started_range(name));
                self.markers.push(Marker { head, text, may_nest });
            }
            Category::DuplicateGpuWork => {
                self.ignore("regions that repeat GPU work, which has records of its own")
            }
        }
    }

    /// Counts a record that is not imported.
    pub(crate) fn ignore(&mut self, what: &'static str) {
        *self.ignored.entry(what).or_default() += 1;
    }

    /// Takes the records of another part of the same process.
    pub(crate) fn merge(&mut self, mut part: Self) {
        self.calls.append(&mut part.calls);
        self.markers.append(&mut part.markers);
        self.operations.append(&mut part.operations);
        self.counted.append(&mut part.counted);
        self.allocations.append(&mut part.allocations);
        self.scratch.append(&mut part.scratch);
        part.ignored.into_iter().for_each(|(what, count)| *self.ignored.entry(what).or_default() += count);
    }

    pub(crate) fn heads(&self) -> impl Iterator<Item = &RecordHead> {
        (self.calls.iter().map(|call| &call.head))
            .chain(self.markers.iter().map(|marker| &marker.head))
            .chain(self.operations.iter().chain(&self.counted).map(|operation| &operation.head))
            .chain(self.allocations.iter().map(|allocation| &allocation.head))
            .chain(self.scratch.iter().map(|scratch| &scratch.head))
    }

    /// From its first record's start to its last one's end, if any has times.
    pub(crate) fn extent(&self) -> Option<(u64, u64)> {
        let timed =
            self.heads().filter(|head| head.start != 0).map(|head| (head.start, head.end.max(head.start)));
        let samples =
            self.samples.iter().filter(|sample| sample.time != 0).map(|sample| (sample.time, sample.time));
        timed.chain(samples).reduce(|all, one| (all.0.min(one.0), all.1.max(one.1)))
    }

    /// Gives each kernel its counters, and puts the records in order of time, outer ones first.
    pub(crate) fn finish(&mut self) {
        self.join_counters();
        let order = |head: &RecordHead| (head.start, !head.end, head.correlation);
        self.calls.sort_unstable_by_key(|call| order(&call.head));
        self.markers.sort_unstable_by_key(|marker| order(&marker.head));
        self.operations.sort_unstable_by_key(|operation| (order(&operation.head), operation.dispatch));
        self.allocations.sort_by_key(|allocation| allocation.time());
        self.scratch.sort_by_key(|scratch| scratch.head.start);
        self.samples.sort_by_key(|sample| sample.time);
        for operation in self.operations.iter_mut().filter(|operation| operation.counters.len() > 1) {
            operation.counters.sort_by_key(|(name, _)| name.as_str());
            operation.counters.dedup_by(|(name, value), (kept, sum)| {
                *sum += if name == kept { *value } else { 0.0 };
                name == kept
            });
        }
    }

    fn join_counters(&mut self) {
        if self.counted.is_empty() {
            return;
        }
        // ROCm 6.2's kernel trace has no dispatch id.
        let by_dispatch = self.operations.iter().any(|operation| operation.dispatch != 0);
        let key =
            |it: &Operation| (if by_dispatch { it.dispatch } else { it.head.correlation }, it.is_kernel());
        self.operations.sort_by_key(|operation| operation.head.start);
        self.counted.sort_by_key(|counted| counted.dispatch);
        let mut traced = FxHashMap::<_, VecDeque<usize>>::default();
        for (index, operation) in self.operations.iter().enumerate() {
            traced.entry(key(operation)).or_default().push_back(index);
        }
        for counted in std::mem::take(&mut self.counted) {
            match traced.get_mut(&key(&counted)).and_then(VecDeque::pop_front) {
                Some(index) => self.operations[index].counters = counted.counters,
                None => self.operations.push(counted),
            }
        }
    }
}

impl Allocation {
    pub fn new(head: RecordHead, event: ScratchEvent, agent: AgentRef, address: u64, bytes: u64) -> Self {
        Self { head, agent, address, bytes: (event == ScratchEvent::Allocate).then_some(bytes) }
    }

    /// When it took effect. An address can be reused before its free has returned.
    pub fn time(&self) -> u64 {
        if self.bytes.is_some() { self.head.end } else { self.head.start }
    }
}
