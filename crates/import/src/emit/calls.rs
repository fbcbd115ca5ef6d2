//! Emits an outermost call, the calls nested in it, and their GPU work.

use std::iter::successors;

use hip_sys::{Class, Function};
use rocm_otel_model::{
    Arguments, Awaited, Call, CounterKey, Device, Domain, Export, Geometry, GraphId, Memory, Pattern, Record,
    Stream, Symbol, Work,
};
use rustc_hash::FxHashMap;

use super::plan::id;
use super::{Emitter, Sink};
use crate::arguments::CallArgs;
use crate::capture::Operation;
use crate::{capture, parse};

/// GPU work is emitted before its call, so that the trace reserves room for it. A trace can't hold more than this.
const MAX_AHEAD: usize = 5_000;

/// What the emitter remembers from one record to the next.
#[derive(Default)]
pub struct State {
    classes: FxHashMap<Symbol, Class>,
    patterns: FxHashMap<Symbol, Option<Pattern>>,
    /// The profiler's number for each of the application's streams.
    streams: FxHashMap<u64, u32>,
    replays: u32,
    /// The size of what each call allocated, and whether that is host memory.
    pub allocations: FxHashMap<u64, (u64, bool)>,
    /// How many scratch events have been emitted, and the GPU of each queue that had any.
    pub scratch_emitted: usize,
    pub scratch_queues: FxHashMap<u64, Device>,
}

/// The GPU work and the allocation of a call, including those of the HSA calls nested in it.
#[derive(Clone, Copy, Default)]
struct Effects<'a> {
    /// How many operations it queued itself.
    queued: u32,
    first: Option<&'a Operation>,
    kernel: Option<&'a Operation>,
    allocation: Option<(u64, bool)>,
    /// The duration of its longest kernel, including those of nested calls of any domain.
    longest: Option<u64>,
}

impl<'a, S: Sink> Emitter<'a, S> {
    pub fn tree(&mut self, root: usize) -> Result<(), S::Error> {
        let (process, plan) = (self.process, self.plan);
        let members: Vec<_> =
            successors(Some(root), |index| plan.links[*index].next.map(|next| next as usize)).collect();
        let mut effects = vec![Effects::default(); members.len()];
        for (member, &index) in members.iter().enumerate().rev() {
            let call = &process.calls[index];
            let mut work = plan.work.of(&call.head).map(|index| &process.operations[index]);
            let inner = effects[member];
            let kernels = work.clone().filter(|it| it.is_kernel());
            let times = kernels.filter_map(|it| it.head.end.checked_sub(it.head.start));
            let done = Effects {
                queued: work.len() as u32,
                longest: times.max().max(inner.longest),
                first: work.clone().next().or(inner.first),
                kernel: work.find(|operation| operation.is_kernel()).or(inner.kernel),
                allocation: self.state.allocations.remove(&call.head.correlation).or(inner.allocation),
            };
            effects[member] = done;
            let parent =
                plan.links[index].parent.and_then(|parent| members.binary_search(&(parent as usize)).ok());
            let Some(outer) = parent.map(|parent| &mut effects[parent]) else { continue };
            outer.longest = outer.longest.max(done.longest);
            if call.domain == Domain::Hsa {
                outer.first = done.first.or(outer.first);
                outer.kernel = done.kernel.or(outer.kernel);
                outer.allocation = outer.allocation.or(done.allocation);
            }
        }

        let (mut room, mut later, mut outermost) = (MAX_AHEAD, Vec::new(), None);
        for (&index, effects) in members.iter().zip(effects) {
            let (head, call) = (&process.calls[index].head, self.call(index, effects));
            let device = effects.first.and_then(|operation| self.devices.of(operation));
            if let Arguments::GraphLaunch(graph) = call.arguments {
                let (thread, device) = (call.thread, device.unwrap_or(self.devices.fallback));
                self.pipeline.accept(Record::Replay {
                    graph,
                    contents: None,
                    thread,
                    device,
                    exported: true,
                });
            }
            for operation in plan.work.of(head) {
                if room > 0 {
                    room -= 1;
                    self.operation_of_call(operation, &call);
                } else {
                    later.push((operation, index, call.arguments));
                }
            }
            if let Some(last) = plan.scratch.of(head).last() {
                self.scratch_through(last);
            }
            // The pipeline holds nested calls until it gets the outermost, so that goes last.
            if index == root { outermost = Some(call) } else { self.pipeline.accept(Record::Call(call)) }
        }
        let Some(outermost) = outermost else { return Ok(()) };
        self.pipeline.accept(Record::Call(outermost));
        self.emitted += members.len() as u64;
        for (operation, index, arguments) in later {
            let call = Call { id: id(&process.calls[index].head), arguments, ..outermost };
            self.operation_of_call(operation, &call);
            self.send_if_due()?;
        }
        Ok(())
    }

    /// Emits and counts one operation that `call` launched.
    fn operation_of_call(&mut self, index: usize, call: &Call) {
        let operation = self.operation(index, Some(call.id), 0);
        let counted = match (operation.work, call.arguments) {
            // The pipeline counts these.
            (_, Arguments::GraphLaunch(_) | Arguments::Launch { kernel: None, .. }) => None,
            (_, Arguments::Copy { direction: None, .. }) => None,
            (Work::Copy { bytes, .. }, Arguments::Copy { bytes: asked, direction, .. }) => {
                let is_alone = self.plan.work.of(&self.process.operations[index].head).len() == 1;
                let bytes = bytes.or(asked.filter(|_| is_alone));
                super::counted(Work::Copy { bytes, direction }, operation.device)
            }
            (work, _) => super::counted(work, operation.device),
        };
        counted.into_iter().for_each(|(key, amount)| self.pipeline.accept(Record::Count(key, amount)));
        self.pipeline.accept(Record::Operation(operation));
    }

    fn call(&mut self, index: usize, effects: Effects) -> Call {
        let capture::Call { head, function, domain, args } = &self.process.calls[index];
        let nothing = CallArgs::default();
        let (args, queued) = (args.as_deref().unwrap_or(&nothing), effects.queued);
        let name = function.as_str();
        let class = match domain {
            Domain::Hip => {
                *self.state.classes.entry(*function).or_insert_with(|| Function::named(name).class())
            }
            _ => Class::Other,
        };
        let error = args.error(name);
        self.pipeline.accept(Record::Count(CounterKey::Calls(*function), 1));
        if let Some(status) = error {
            self.pipeline.accept(Record::Count(CounterKey::Errors(*function, status), 1));
        }
        let arguments = match (domain, effects.allocation) {
            (Domain::Hip, _) => self.arguments(name, class, args, effects),
            (Domain::Rccl, _) => {
                let pattern = *self.state.patterns.entry(*function).or_insert_with(|| parse::pattern(name));
                let ran = |pattern: Pattern| {
                    effects.longest.filter(|_| pattern.is_transfer() || pattern == Pattern::Group)
                };
                pattern.map_or(Arguments::None, |pattern| Arguments::Collective(pattern, ran(pattern)))
            }
            (Domain::Hsa, Some((bytes, is_host))) => {
                Arguments::Allocate { bytes, memory: memory("", is_host) }
            }
            _ => Arguments::None,
        };
        let (parent, stream) = (self.plan.links[index].parent, self.stream(name, class, args, effects));
        Call {
            id: id(head),
            enclosing: parent.map(|parent| id(&self.process.calls[parent as usize].head)),
            function: *function,
            domain: *domain,
            thread: head.thread,
            start: head.start,
            end: head.end,
            stream: stream.map(|id| Stream { device: Stream::NO_DEVICE, id }),
            error,
            arguments,
            queued,
            queued_at_least: queued,
            weight: 1,
            export: Export::Forced,
            opens_unit: false,
            trivial: class == Class::Query,
            kind: None,
            stack: Default::default(),
        }
    }

    fn stream(&mut self, function: &str, class: Class, args: &CallArgs, effects: Effects) -> Option<u32> {
        // A graph's work may run on other streams. The argument of `hipStreamCreate` is a pointer, not a stream.
        let worked_on =
            effects.first.and_then(|operation| operation.stream).filter(|_| class != Class::GraphLaunch);
        let handle = args.stream.filter(|_| class != Class::StreamCreate && !function.starts_with("__"));
        let queues = matches!(class, Class::Launch | Class::GraphLaunch | Class::Copy | Class::Fill);
        let known = worked_on.or(args.stream_id.filter(|_| queues || handle.is_some()));
        match (known, handle) {
            (Some(id), Some(handle)) => drop(self.state.streams.insert(handle, id)),
            (None, Some(0)) => return Some(0),
            (None, Some(handle)) if class == Class::StreamDestroy => {
                return self.state.streams.remove(&handle);
            }
            (None, Some(handle)) => return self.state.streams.get(&handle).copied(),
            (_, None) => {}
        }
        known
    }

    fn arguments(&mut self, function: &str, class: Class, args: &CallArgs, effects: Effects) -> Arguments {
        match class {
            Class::Launch => {
                let kernel = effects
                    .kernel
                    .and_then(|it| if let Work::Kernel(name) = it.work { Some(name) } else { None });
                let ran = effects.kernel.and_then(|kernel| kernel.geometry);
                // A kernel's record includes static shared memory. Only the call has the dynamic size, which spans
                // report.
                let geometry = match (args.geometry(), ran) {
                    (Some(asked), Some(ran)) => Some(Geometry { shared_bytes: asked.shared_bytes, ..ran }),
                    (asked, ran) => asked.or(ran),
                };
                // One geometry can't describe several kernels.
                Arguments::Launch { kernel, geometry: geometry.filter(|_| effects.queued <= 1) }
            }
            Class::GraphLaunch => {
                // Each replay is treated as a new graph, so that the pipeline infers no work that the capture lacks.
                self.state.replays = self.state.replays.wrapping_add(1);
                Arguments::GraphLaunch(GraphId { handle: args.handle, version: self.state.replays })
            }
            Class::Copy => {
                let (moved, went) = match effects.first.map(|operation| operation.work) {
                    Some(Work::Copy { bytes, direction }) => {
                        (bytes.filter(|_| effects.queued == 1), direction)
                    }
                    _ => (None, None),
                };
                Arguments::Copy { bytes: moved.or(args.bytes), direction: args.direction.or(went), gpu: None }
            }
            Class::Fill => Arguments::Fill { bytes: args.bytes },
            Class::Allocate => match args.bytes.or(effects.allocation.map(|(bytes, _)| bytes)) {
                Some(bytes) => Arguments::Allocate { bytes, memory: memory(function, false) },
                None => Arguments::None,
            },
            Class::Synchronize => Arguments::Synchronize(match function {
                _ if function.starts_with("hipStream") => Awaited::Stream,
                _ if function.starts_with("hipEvent") && args.handle != 0 => Awaited::Event(args.handle),
                // The event is unknown. A wait for an unknown stream is linked to no work.
                _ if function.starts_with("hipEvent") => Awaited::Stream,
                _ => Awaited::Device(Stream::NO_DEVICE),
            }),
            Class::SetDevice => args.device.map_or(Arguments::None, Arguments::Device),
            _ if args.handle == 0 || function.contains("Create") || class == Class::GraphInstantiate => {
                Arguments::None
            }
            _ if function.starts_with("hipEventRecord") => Arguments::RecordEvent(args.handle),
            _ if function.contains("GraphExec") || function == "hipGraphUpload" => {
                Arguments::Graph(args.handle)
            }
            _ if function.contains("Event") => Arguments::Event(args.handle),
            _ => Arguments::None,
        }
    }
}

fn memory(function: &str, is_host: bool) -> Memory {
    match () {
        () if is_host || function.contains("Host") => Memory::Host,
        () if function.contains("Managed") => Memory::Managed,
        () => Memory::Device,
    }
}
