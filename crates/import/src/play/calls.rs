//! Plays an outermost call, with the calls within it and the GPU work of them all.

use std::iter::successors;

use hip_sys::{Class, Function};
use rocm_otel_model::{
    Arguments, Awaited, Call, CounterKey, Domain, Export, Geometry, GraphId, Memory, Pattern, Record, Stream,
    Symbol, Work,
};
use rustc_hash::FxHashMap;

use super::plan::id;
use super::{Player, Sink};
use crate::arguments::Told;
use crate::capture::Operation;
use crate::{capture, terms};

/// Work is given before its call, so that the call's trace has room for it. No trace has room for more.
const MAX_AHEAD: usize = 5_000;

/// What is learned of functions and of HIP's objects on the way.
#[derive(Default)]
pub(super) struct Learned {
    classes: FxHashMap<Symbol, Class>,
    patterns: FxHashMap<Symbol, Option<Pattern>>,
    /// The profiler's number for each of the application's streams.
    streams: FxHashMap<u64, u32>,
    replays: u32,
    /// The size of what each call allocated, and whether that is host memory.
    pub allocations: FxHashMap<u64, (u64, bool)>,
}

/// What a call did, itself or through the HSA calls within it.
#[derive(Clone, Copy, Default)]
struct Deeds<'a> {
    first: Option<&'a Operation>,
    kernel: Option<&'a Operation>,
    allocation: Option<(u64, bool)>,
    /// How long its longest kernel ran, through calls of any domain.
    longest: Option<u64>,
}

impl<'a, S: Sink> Player<'a, S> {
    pub(super) fn tree(&mut self, root: usize) -> Result<(), S::Error> {
        let (process, plan) = (self.process, self.plan);
        let members: Vec<_> =
            successors(Some(root), |place| plan.kin[*place].next.map(|next| next as usize)).collect();
        let mut deeds = vec![Deeds::default(); members.len()];
        for (member, &place) in members.iter().enumerate().rev() {
            let call = &process.calls[place];
            let mut work = plan.work.of(&call.head).map(|place| &process.operations[place]);
            let inner = deeds[member];
            let times = work
                .clone()
                .filter(|it| it.is_kernel())
                .filter_map(|it| it.head.end.checked_sub(it.head.start));
            let done = Deeds {
                longest: times.max().max(inner.longest),
                first: work.clone().next().or(inner.first),
                kernel: work.find(|operation| operation.is_kernel()).or(inner.kernel),
                allocation: self.learned.allocations.remove(&call.head.correlation).or(inner.allocation),
            };
            deeds[member] = done;
            let parent =
                plan.kin[place].parent.and_then(|parent| members.binary_search(&(parent as usize)).ok());
            if let Some(parent) = parent {
                deeds[parent].longest = deeds[parent].longest.max(done.longest);
            }
            if let Some(outer) =
                parent.filter(|_| call.domain == Domain::Hsa).map(|parent| &mut deeds[parent])
            {
                *outer = Deeds {
                    longest: outer.longest,
                    first: done.first.or(outer.first),
                    kernel: done.kernel.or(outer.kernel),
                    allocation: outer.allocation.or(done.allocation),
                };
            }
        }

        let (mut room, mut later, mut outermost) = (MAX_AHEAD, Vec::new(), None);
        for (&place, deeds) in members.iter().zip(deeds) {
            let (head, call) = (&process.calls[place].head, self.call(place, deeds));
            let device = deeds.first.and_then(|operation| self.machine.of(operation));
            if let Arguments::GraphLaunch(graph) = call.arguments {
                let device = device.unwrap_or(self.machine.fallback);
                self.pipeline.accept(Record::Replay {
                    graph,
                    contents: None,
                    thread: call.thread,
                    device,
                    exported: true,
                });
            }
            for operation in plan.work.of(head) {
                match room.checked_sub(1) {
                    Some(left) => {
                        room = left;
                        self.claimed(operation, &call);
                    }
                    None => later.push((operation, place, call.arguments)),
                }
            }
            if let Some(last) = plan.scratch.of(head).last() {
                self.scratch_through(last);
            }
            // The pipeline holds inner calls for the outermost.
            if place == root { outermost = Some(call) } else { self.pipeline.accept(Record::Call(call)) }
        }
        let Some(outermost) = outermost else { return Ok(()) };
        self.pipeline.accept(Record::Call(outermost));
        self.played += members.len() as u64;
        for (operation, place, arguments) in later {
            self.claimed(operation, &Call { id: id(&process.calls[place].head), arguments, ..outermost });
            self.send_if_due()?;
        }
        Ok(())
    }

    /// Plays and counts some work of `call`.
    fn claimed(&mut self, place: usize, call: &Call) {
        let operation = self.operation(place, Some(call.id), 0);
        let counted = match (operation.work, call.arguments) {
            // The pipeline counts these.
            (
                _,
                Arguments::GraphLaunch(_)
                | Arguments::Launch { kernel: None, .. }
                | Arguments::Copy { direction: None, .. },
            ) => None,
            (Work::Copy { bytes, .. }, Arguments::Copy { bytes: asked, direction, .. }) => {
                let is_alone = self.plan.work.of(&self.process.operations[place].head).len() == 1;
                bytes
                    .or(asked.filter(|_| is_alone))
                    .map(|bytes| (CounterKey::CopiedBytes(direction, operation.device), bytes))
            }
            (work, _) => super::counted(work, operation.device),
        };
        counted
            .into_iter()
            .for_each(|(counted, amount)| self.pipeline.accept(Record::Count(counted, amount)));
        self.pipeline.accept(Record::Operation(operation));
    }

    fn call(&mut self, place: usize, deeds: Deeds) -> Call {
        let capture::Call { head, function, domain, told } = &self.process.calls[place];
        let nothing = Told::default();
        let (told, queued) = (told.as_deref().unwrap_or(&nothing), self.plan.work.of(head).len() as u32);
        let class = match domain {
            Domain::Hip => *self
                .learned
                .classes
                .entry(*function)
                .or_insert_with(|| Function::named(function.as_str()).class()),
            _ => Class::Other,
        };
        let error = told.error(function.as_str());
        self.pipeline.accept(Record::Count(CounterKey::Calls(*function), 1));
        if let Some(status) = error {
            self.pipeline.accept(Record::Count(CounterKey::Errors(*function, status), 1));
        }
        let arguments = match (domain, deeds.allocation) {
            (Domain::Hip, _) => self.arguments(function.as_str(), class, told, deeds, queued),
            (Domain::Rccl, _) => {
                let pattern = *self
                    .learned
                    .patterns
                    .entry(*function)
                    .or_insert_with(|| terms::pattern(function.as_str()));
                let ran = |pattern: Pattern| {
                    deeds.longest.filter(|_| pattern.is_transfer() || pattern == Pattern::Group)
                };
                pattern.map_or(Arguments::None, |pattern| Arguments::Collective(pattern, ran(pattern)))
            }
            (Domain::Hsa, Some((bytes, is_host))) => {
                Arguments::Allocate { bytes, memory: memory("", is_host) }
            }
            _ => Arguments::None,
        };
        Call {
            id: id(head),
            enclosing: self.plan.kin[place]
                .parent
                .map(|parent| id(&self.process.calls[parent as usize].head)),
            function: *function,
            domain: *domain,
            thread: head.thread,
            start: head.start,
            end: head.end,
            stream: self
                .stream(function.as_str(), class, told, deeds)
                .map(|id| Stream { device: Stream::NO_DEVICE, id }),
            error,
            arguments,
            queued,
            queued_at_least: queued,
            weight: 1,
            export: Export::Forced,
            opens_unit: false,
            trivial: class == Class::Query,
        }
    }

    fn stream(&mut self, function: &str, class: Class, told: &Told, deeds: Deeds) -> Option<u32> {
        // A graph's work may run on other streams, and a new stream's argument is where to put it.
        let worked_on =
            deeds.first.and_then(|operation| operation.stream).filter(|_| class != Class::GraphLaunch);
        let handle = told.stream.filter(|_| class != Class::StreamCreate && !function.starts_with("__"));
        let queues = matches!(class, Class::Launch | Class::GraphLaunch | Class::Copy | Class::Fill);
        let known = worked_on.or(told.stream_id.filter(|_| queues || handle.is_some()));
        match (known, handle) {
            (Some(id), Some(handle)) => drop(self.learned.streams.insert(handle, id)),
            (None, Some(0)) => return Some(0),
            (None, Some(handle)) if class == Class::StreamDestroy => {
                return self.learned.streams.remove(&handle);
            }
            (None, Some(handle)) => return self.learned.streams.get(&handle).copied(),
            (_, None) => {}
        }
        known
    }

    fn arguments(
        &mut self,
        function: &str,
        class: Class,
        told: &Told,
        deeds: Deeds,
        queued: u32,
    ) -> Arguments {
        match class {
            Class::Launch => {
                let kernel = deeds
                    .kernel
                    .and_then(|it| if let Work::Kernel(name) = it.work { Some(name) } else { None });
                let ran = deeds.kernel.and_then(|kernel| kernel.geometry);
                // A kernel's record adds static shared memory to the dynamic, which only the call tells.
                let geometry = match (told.geometry(), ran) {
                    (Some(asked), Some(ran)) => Some(Geometry { shared_bytes: asked.shared_bytes, ..ran }),
                    (asked, ran) => asked.or(ran),
                };
                // It would stand for each of several kernels.
                Arguments::Launch { kernel, geometry: geometry.filter(|_| queued <= 1) }
            }
            Class::GraphLaunch => {
                // Each replay is taken for a new graph, so that nothing is counted that the capture lacks.
                self.learned.replays = self.learned.replays.wrapping_add(1);
                Arguments::GraphLaunch(GraphId { handle: told.handle, version: self.learned.replays })
            }
            Class::Copy => {
                let (moved, went) = match deeds.first.map(|operation| operation.work) {
                    Some(Work::Copy { bytes, direction }) => (bytes.filter(|_| queued == 1), direction),
                    _ => (None, None),
                };
                Arguments::Copy { bytes: moved.or(told.bytes), direction: told.direction.or(went), gpu: None }
            }
            Class::Fill => Arguments::Fill { bytes: told.bytes },
            Class::Allocate => match told.bytes.or(deeds.allocation.map(|(bytes, _)| bytes)) {
                Some(bytes) => Arguments::Allocate { bytes, memory: memory(function, false) },
                None => Arguments::None,
            },
            Class::Synchronize => Arguments::Synchronize(match function {
                _ if function.starts_with("hipStream") => Awaited::Stream,
                _ if function.starts_with("hipEvent") && told.handle != 0 => Awaited::Event(told.handle),
                // With no stream known, this waits for nothing.
                _ if function.starts_with("hipEvent") => Awaited::Stream,
                _ => Awaited::Device(Stream::NO_DEVICE),
            }),
            Class::SetDevice => told.device.map_or(Arguments::None, Arguments::Device),
            _ if told.handle == 0 || function.contains("Create") || class == Class::GraphInstantiate => {
                Arguments::None
            }
            _ if function.starts_with("hipEventRecord") => Arguments::RecordEvent(told.handle),
            _ if function.contains("GraphExec") || function == "hipGraphUpload" => {
                Arguments::Graph(told.handle)
            }
            _ if function.contains("Event") => Arguments::Event(told.handle),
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
