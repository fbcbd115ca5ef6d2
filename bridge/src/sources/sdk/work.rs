//! Kernels, copies and allocations, from the SDK's buffers onto the bus.

use std::num::NonZeroU64;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

use rocm_otel_config::Detail;
use rocm_otel_model::{
    Allocation, CorrelationId, Device, Direction, Geometry, Memory, Operation, OperationDetails, Record, Work,
};
use rocprofiler_sys::{Buffer, Buffered, Context, Dispatch, Error, OnRecords, Records, Sdk};

use super::kernels::Role;
use super::scratch::Scratches;
use super::strays::{Launch, Likeness, Stray, Strays, start_of};
use super::tag::Tag;
use super::transfers::Transfers;
use super::{SOURCE, Source, running};
use crate::bridge::Bridge;
use crate::bus::{Counter, Outlet};
use crate::guard::{contain, lock};
use crate::os;
use crate::sources::hip::Hip;

pub const ALLOCATIONS: &str = "MEMORY_ALLOCATION";
/// About 700 kernels, in 4 MiB of the SDK's memory.
const WORK_BYTES: usize = 128 << 10;
const ALLOCATION_BYTES: usize = 8 << 10;

pub fn trace_work(sdk: &'static Sdk, context: Context) -> Result<Buffer, Error> {
    let buffer = sdk.create_buffer(context, WORK_BYTES, &Deliveries)?;
    sdk.trace_into(context, "KERNEL_DISPATCH", buffer)?;
    sdk.trace_into(context, "MEMORY_COPY", buffer)?;
    sdk.request_ids::<Tag>(context).map(|()| buffer)
}

pub fn trace_allocations(sdk: &'static Sdk, context: Context) -> Result<Buffer, Error> {
    let buffer = sdk.create_buffer(context, ALLOCATION_BYTES, &Deliveries)?;
    sdk.trace_into(context, ALLOCATIONS, buffer).map(|()| buffer)
}

/// What the SDK's delivery threads work with.
#[derive(Default)]
pub struct Delivery {
    outlet: Mutex<Option<Outlet>>,
    strays: Mutex<Strays>,
    pub transfers: Transfers,
    pub scratches: Scratches,
}

impl Delivery {
    /// For a thread of ROCm's, which has no recorder.
    pub fn with_outlet<T>(&self, bridge: &Bridge, body: impl FnOnce(&mut Outlet) -> T) -> T {
        body(lock(&self.outlet).get_or_insert_with(|| Outlet::new(&bridge.bus)))
    }
}

impl Source {
    fn with_strays<T>(&self, body: impl FnOnce(&mut Strays) -> T) -> T {
        let mut strays = lock(&self.delivery.strays);
        let result = body(&mut strays);
        if let Some(work) =
            self.contexts.work.as_ref().filter(|it| it.owes.load(SeqCst) != strays.has_bereft())
        {
            work.owes.store(strays.has_bereft(), SeqCst);
        }
        result
    }

    fn in_batch(&self, bridge: &Bridge, body: impl FnOnce(&mut Batch)) {
        let (wants_unclaimed, now) = (bridge.sampler.level.current() == Detail::All, os::now());
        let is_orderly = lock(&self.delivery.strays).is_empty();
        self.delivery.with_outlet(bridge, |outlet| {
            let mut batch =
                Batch { source: self, outlet, wants_unclaimed, now, is_orderly, doubtful: Vec::new() };
            body(&mut batch);
            // ROCr reports kernels that end together in any order.
            let mut doubtful = std::mem::take(&mut batch.doubtful);
            doubtful.sort_by_key(|(_, stray)| stray.operation.start);
            doubtful.into_iter().for_each(|(tag, stray)| batch.sort_out(tag, stray));
        });
    }

    /// Settles what has waited long enough by `now` for its launch or its other pieces.
    pub(super) fn expire(&self, bridge: &Bridge, now: u64) {
        self.delivery.scratches.expire(now);
        for operation in self.delivery.transfers.overdue(now) {
            self.delivery.with_outlet(bridge, |outlet| outlet.send(Record::Operation(operation)));
        }
        let expired: Vec<_> =
            self.with_strays(|strays| strays.expire(now).filter(|it| it.unclaimed).collect());
        if !expired.is_empty() {
            self.in_batch(bridge, |batch| expired.into_iter().for_each(|it| batch.unclaimed(it.operation)));
        }
    }
}

/// A timed launch that began at `since` has returned without submitting its kernel.
#[cold]
pub fn seek_kernel(outlet: &mut Outlet, call: CorrelationId, likeness: Likeness, since: u64) {
    let launch = Launch { call, thread: outlet.thread(), since };
    let seek = |source: &Source| source.with_strays(|strays| strays.seek(launch, likeness, None));
    if let Some(operation) = SOURCE.get().and_then(seek) {
        outlet.send(Record::Operation(operation));
    }
}

struct Deliveries;

impl OnRecords for Deliveries {
    fn on(&self, records: Records<'_>) {
        contain((), || {
            if let Some((source, bridge)) = running() {
                source.in_batch(bridge, |batch| records.for_each(|record| batch.take(record)));
            }
        });
    }
}

struct Batch<'a> {
    source: &'a Source,
    outlet: &'a mut Outlet,
    /// Work that no call claims belongs to no unit, so no budget could hold it.
    wants_unclaimed: bool,
    now: u64,
    /// Whether no launch or kernel was left over as the batch began.
    is_orderly: bool,
    doubtful: Vec<(Tag, Stray)>,
}

impl Batch<'_> {
    #[inline]
    fn take(&mut self, record: Buffered) {
        let source = self.source;
        match record {
            Buffered::Kernel { tag, thread, start, end, dispatch } => {
                self.kernel(Tag::unpack(tag), thread, (start, end), dispatch)
            }
            Buffered::Copy { tag, thread, start, end, to, from, bytes } => {
                let is_gpu = |agent| source.agent(agent).is_some_and(|agent| agent.is_gpu);
                let (direction, gpu) = match (is_gpu(from), is_gpu(to)) {
                    (true, true) => (Direction::DeviceToDevice, from),
                    (true, false) => (Direction::DeviceToHost, from),
                    (false, true) => (Direction::HostToDevice, to),
                    (false, false) => (Direction::HostToHost, self.some_gpu()),
                };
                let operation = Operation {
                    call: None,
                    work: Work::Copy { bytes: Some(bytes), direction: Some(direction) },
                    device: source.device(gpu),
                    queue: Operation::NO_QUEUE,
                    start,
                    end,
                    details: OperationDetails { thread, ..OperationDetails::default() },
                };
                self.pass_on(Tag::unpack(tag), operation);
            }
            Buffered::Allocated { agent, address, bytes, end } if address != 0 => {
                let on_gpu = source.agent(agent).is_some_and(|agent| agent.is_gpu);
                let (memory, gpu) =
                    if on_gpu { (Memory::Device, agent) } else { (Memory::Host, self.some_gpu()) };
                let device: Device = source.device(gpu);
                self.outlet.send(Record::Allocated(Allocation { address, bytes, memory, device, time: end }));
            }
            Buffered::Freed { address, start } => _ = self.outlet.send(Record::Freed(address, start)),
            Buffered::Allocated { .. } | Buffered::Reading { .. } => {}
        }
    }

    /// For what concerns no GPU, where a record has to name one.
    fn some_gpu(&self) -> u64 {
        self.source.agents().iter().find(|agent| agent.is_gpu && agent.visible).map_or(0, |agent| agent.id)
    }

    #[inline]
    fn kernel(&mut self, tag: Tag, thread: u32, (start, end): (u64, u64), dispatch: &Dispatch) {
        let (source, role) = (self.source, self.source.kernels.role(dispatch.kernel));
        let work = match role {
            Role::Kernel { name, .. } | Role::Chore(name) => Work::Kernel(name),
            Role::Copy => Work::Copy { bytes: None, direction: None },
            Role::Fill => Work::Fill { bytes: None },
        };
        let is_in_graph = matches!((tag, work), (Tag::Graph(_), Work::Kernel(_)));
        let geometry = (tag == Tag::Unclaimed || is_in_graph).then(|| Geometry {
            grid: dispatch.grid,
            workgroup: dispatch.workgroup.map(|size| u16::try_from(size).unwrap_or(u16::MAX)),
            // The SDK's figure includes the kernel's static share, which HIP's source leaves out.
            shared_bytes: if is_in_graph { 0 } else { dispatch.shared_bytes },
        });
        let counted = NonZeroU64::new(dispatch.id).filter(|id| source.counters.take_awaited(*id));
        let operation = Operation {
            call: None,
            work,
            device: source.device(dispatch.agent),
            queue: dispatch.queue as u32,
            start,
            end,
            details: OperationDetails { geometry, counted, thread, stream: None },
        };
        let Role::Kernel { name, .. } = role else { return self.pass_on(tag, operation) };

        if let (Tag::Launch(call, _) | Tag::Graph(call), 1..) = (tag, dispatch.private_bytes) {
            source.delivery.scratches.kernel_ran(dispatch.queue, start, call);
        }
        let likeness = Likeness::of(dispatch.grid, Some(name));
        let owes = source.contexts.work.as_ref().is_some_and(|work| work.owes.load(SeqCst));
        match tag {
            // While launches or kernels are left over, this one may be another's that is like it.
            Tag::Launch(call, wanted)
                if wanted.suits(likeness) && self.is_orderly && self.doubtful.is_empty() =>
            {
                self.send(call, operation)
            }
            Tag::Graph(call) if !owes => self.send(call, operation),
            Tag::Unclaimed if Hip::found().is_none() => self.unclaimed(operation),
            _ => self
                .doubtful
                .push((tag, Stray { likeness, operation, unclaimed: tag == Tag::Unclaimed, came: self.now })),
        }
    }

    /// For one of the application's kernels, which may not be of the call that was seen to submit it.
    #[inline(never)]
    fn sort_out(&mut self, tag: Tag, stray: Stray) {
        let (source, Stray { likeness, operation, .. }) = (self.source, stray);
        // One that suits its launch can only be an earlier one's of that thread, from behind a full queue.
        let suits = matches!(tag, Tag::Launch(_, wanted) if wanted.suits(likeness));
        let thread = suits.then_some(operation.details.thread);
        let adopter = source.with_strays(|strays| strays.adopter(likeness, operation.start, thread));
        match (tag, adopter) {
            (Tag::Graph(call), None) => return self.send(call, operation),
            (_, Some(call)) => self.send(call, operation),
            (_, None) => {
                if let Some(oldest) =
                    source.with_strays(|strays| strays.keep(stray)).filter(|it| it.unclaimed)
                {
                    self.unclaimed(oldest.operation);
                }
            }
        }
        match tag {
            Tag::Launch(..) => self.pass_on(tag, operation),
            Tag::Transfer(call) => source.delivery.transfers.piece(self.outlet, call, None),
            _ => {}
        }
    }

    /// For what no launch asks for: a copy, or one of HIP's own kernels.
    #[inline]
    fn pass_on(&mut self, tag: Tag, operation: Operation) {
        match tag {
            Tag::Unwanted => {}
            Tag::Unclaimed => self.unclaimed(operation),
            Tag::Graph(call) => self.send(call, operation),
            Tag::Transfer(call) => self.source.delivery.transfers.piece(self.outlet, call, Some(&operation)),
            Tag::Launch(call, wanted) => {
                let (since, thread) = (start_of(call).unwrap_or(operation.start), operation.details.thread);
                // Its own kernel is on the queue of the one that it was given.
                let own = self.source.with_strays(|strays| {
                    strays.seek(Launch { call, thread, since }, wanted, Some(operation.queue))
                });
                own.into_iter().for_each(|own| self.send(call, own));
            }
        }
    }

    /// If there is no room, it is counted as lost when its call stops waiting for it.
    #[inline]
    fn send(&mut self, call: CorrelationId, operation: Operation) {
        let OperationDetails { counted, geometry, .. } = operation.details;
        let details = OperationDetails { counted, geometry, ..OperationDetails::default() };
        self.outlet.send(Record::Operation(Operation { call: Some(call), details, ..operation }));
    }

    fn unclaimed(&mut self, operation: Operation) {
        let span_type = operation.work.span_type();
        if !self.wants_unclaimed {
            self.outlet.count(Counter::skipped(span_type), 1);
        } else if !self.outlet.send(Record::Operation(operation)) {
            self.outlet.count(Counter::lost(span_type), 1);
        }
    }
}
