//! Turns the kernels, copies and allocations in the SDK's buffers into records.

use std::num::NonZeroU64;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

use rocm_otel_config::Detail;
use rocm_otel_model::{
    Allocation, CorrelationId, Direction, Geometry, Memory, Operation, OperationDetails, Record, Scratch,
    Work,
};
use rocprofiler_sys::{Buffer, Buffered, Context, Dispatch, Error, OnRecords, Records, Sdk};

use super::kernels::Role;
use super::scratch::Scratches;
use super::tag::{Tags, unpack};
use super::transfers::Transfers;
use super::unmatched::{Launch, Unmatched, UnmatchedKernel, note_launch, start_of};
use super::{Rocprofiler, SESSION, Session, running};
use crate::channel::{Counter, Producer};
use crate::domains::hip::Hip;
use crate::domains::hip::packets::{KernelFingerprint, Tag, Transfer};
use crate::domains::hip::source::WorkSource;
use crate::os;
use crate::os::guard::{contain, lock};
use crate::state::Bridge;

pub const ALLOCATIONS: &str = "MEMORY_ALLOCATION";
/// About 700 kernels, in 4 MiB of the SDK's memory.
const WORK_BYTES: usize = 128 << 10;
const ALLOCATION_BYTES: usize = 8 << 10;

pub fn trace_work(sdk: &'static Sdk, context: Context) -> Result<Buffer, Error> {
    let buffer = sdk.create_buffer(context, WORK_BYTES, &Deliveries)?;
    sdk.trace_into(context, "KERNEL_DISPATCH", buffer)?;
    sdk.trace_into(context, "MEMORY_COPY", buffer)?;
    sdk.request_ids::<Tags>(context).map(|()| buffer)
}

pub fn trace_allocations(sdk: &'static Sdk, context: Context) -> Result<Buffer, Error> {
    let buffer = sdk.create_buffer(context, ALLOCATION_BYTES, &Deliveries)?;
    sdk.trace_into(context, ALLOCATIONS, buffer).map(|()| buffer)
}

/// The state that the SDK's buffer threads share.
#[derive(Default)]
pub struct Delivery {
    producer: Mutex<Option<Producer>>,
    unmatched: Mutex<Unmatched>,
    transfers: Transfers,
    scratches: Scratches,
}

impl Delivery {
    /// For a thread of ROCm's, which has no recorder.
    fn with_producer<T>(&self, bridge: &Bridge, body: impl FnOnce(&mut Producer) -> T) -> T {
        body(lock(&self.producer).get_or_insert_with(|| Producer::new(&bridge.channel)))
    }

    pub fn send(&self, bridge: &Bridge, record: Record) {
        self.with_producer(bridge, |producer| producer.send(record));
    }
}

impl Session {
    fn with_unmatched<T>(&self, body: impl FnOnce(&mut Unmatched) -> T) -> T {
        let mut unmatched = lock(&self.delivery.unmatched);
        let result = body(&mut unmatched);
        if let Some(work) = &self.contexts.work
            && work.has_unmatched_launches.load(SeqCst) != unmatched.has_launches()
        {
            work.has_unmatched_launches.store(unmatched.has_launches(), SeqCst);
        }
        result
    }

    fn in_batch(&self, bridge: &Bridge, body: impl FnOnce(&mut Batch)) {
        let (wants_unclaimed, now) = (bridge.sampler.level.current() == Detail::All, os::now());
        let all_matched = lock(&self.delivery.unmatched).is_empty();
        self.delivery.with_producer(bridge, |producer| {
            let mut batch =
                Batch { session: self, producer, wants_unclaimed, now, all_matched, ambiguous: Vec::new() };
            body(&mut batch);
            // ROCr reports kernels that end together in any order.
            let mut ambiguous = std::mem::take(&mut batch.ambiguous);
            ambiguous.sort_by_key(|(_, kernel)| kernel.operation.start);
            ambiguous.into_iter().for_each(|(tag, kernel)| batch.resolve_launch(tag, kernel));
        });
    }

    /// Releases what has waited long enough by `now` for its launch or its other pieces.
    pub(super) fn expire(&self, bridge: &Bridge, now: u64) {
        self.delivery.scratches.expire(now);
        for operation in self.delivery.transfers.overdue(now) {
            self.delivery.send(bridge, Record::Operation(operation));
        }
        let expired: Vec<_> =
            self.with_unmatched(|unmatched| unmatched.expire(now).filter(|it| it.unclaimed).collect());
        if !expired.is_empty() {
            self.in_batch(bridge, |batch| expired.into_iter().for_each(|it| batch.unclaimed(it.operation)));
        }
    }
}

impl WorkSource for Rocprofiler {
    fn launch_began(&self, call: CorrelationId, start: u64) {
        note_launch(call, start);
    }

    #[cold]
    fn launch_lacks_kernel(
        &self,
        producer: &mut Producer,
        call: CorrelationId,
        kernel: KernelFingerprint,
        since: u64,
    ) {
        let Some(session) = SESSION.get() else { return };
        let launch = Launch { call, thread: producer.thread(), since };
        if let Some(operation) = session.with_unmatched(|it| it.match_launch(launch, kernel, None)) {
            producer.send(Record::Operation(operation));
        }
    }

    fn transfer_returned(
        &self,
        producer: &mut Producer,
        call: CorrelationId,
        packets: u32,
        transfer: Option<Transfer>,
    ) {
        let Some(session) = SESSION.get() else { return };
        if let Some(operation) = session.delivery.transfers.returned(call, packets, transfer) {
            producer.send(Record::Operation(operation));
        }
    }

    fn hold_scratch(&self, event: Scratch) -> bool {
        SESSION.get().is_some_and(|session| super::is_source() && session.delivery.scratches.hold(event))
    }
}

struct Deliveries;

impl OnRecords for Deliveries {
    fn on(&self, records: Records<'_>) {
        contain((), || {
            if let Some((session, bridge)) = running() {
                session.in_batch(bridge, |batch| records.for_each(|record| batch.take(record)));
            }
        });
    }
}

struct Batch<'a> {
    session: &'a Session,
    producer: &'a mut Producer,
    /// Whether to export work that no call claims. It belongs to no sampling unit, so the budget could not limit it.
    wants_unclaimed: bool,
    now: u64,
    /// Whether no launch or kernel was unmatched when the batch began.
    all_matched: bool,
    ambiguous: Vec<(Tag, UnmatchedKernel)>,
}

impl Batch<'_> {
    #[inline]
    fn take(&mut self, record: Buffered) {
        let session = self.session;
        let is_gpu = |agent| session.agent(agent).is_some_and(|agent| agent.is_gpu);
        match record {
            Buffered::Kernel { tag, thread, start, end, dispatch } => {
                self.kernel(unpack(tag), thread, (start, end), dispatch)
            }
            Buffered::Copy { tag, thread, start, end, to, from, bytes } => {
                let (direction, gpu) = match (is_gpu(from), is_gpu(to)) {
                    (true, true) => (Direction::DeviceToDevice, from),
                    (true, false) => (Direction::DeviceToHost, from),
                    (false, true) => (Direction::HostToDevice, to),
                    (false, false) => (Direction::HostToHost, self.some_gpu()),
                };
                let work = Work::Copy { bytes: Some(bytes), direction: Some(direction) };
                let mut operation =
                    Operation::new(work, session.device(gpu), Operation::NO_QUEUE, (start, end));
                operation.details.thread = thread;
                self.route_by_tag(unpack(tag), operation);
            }
            Buffered::Allocated { agent, address, bytes, end } if address != 0 => {
                let (memory, gpu) =
                    if is_gpu(agent) { (Memory::Device, agent) } else { (Memory::Host, self.some_gpu()) };
                let allocation =
                    Allocation { address, bytes, memory, device: session.device(gpu), time: end };
                self.producer.send(Record::Allocated(allocation));
            }
            Buffered::Freed { address, start } => _ = self.producer.send(Record::Freed(address, start)),
            Buffered::Allocated { .. } | Buffered::Reading { .. } => {}
        }
    }

    /// For what concerns no GPU, where a record has to name one.
    fn some_gpu(&self) -> u64 {
        self.session.agents().iter().find(|agent| agent.is_gpu && agent.visible).map_or(0, |agent| agent.id)
    }

    #[inline]
    fn kernel(&mut self, tag: Tag, thread: u32, (start, end): (u64, u64), dispatch: &Dispatch) {
        let (session, role) = (self.session, self.session.kernels.role(dispatch.kernel));
        let work = match role {
            Role::Kernel { name, .. } | Role::Internal(name) => Work::Kernel(name),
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
        let counted = NonZeroU64::new(dispatch.id).filter(|id| session.counters.take_awaited(*id));
        let operation = Operation {
            details: OperationDetails { geometry, counted, thread, stream: None },
            ..Operation::new(work, session.device(dispatch.agent), dispatch.queue as u32, (start, end))
        };
        let Role::Kernel { name, .. } = role else { return self.route_by_tag(tag, operation) };

        if let (Tag::Launch(call, _) | Tag::Graph(call), 1..) = (tag, dispatch.private_bytes) {
            session.delivery.scratches.kernel_ran(dispatch.queue, start, call);
        }
        let fingerprint = KernelFingerprint::of(dispatch.grid, Some(name));
        let has_unmatched_launches =
            session.contexts.work.as_ref().is_some_and(|work| work.has_unmatched_launches.load(SeqCst));
        match tag {
            // While launches or kernels are unmatched, this may be another launch's kernel with the same fingerprint.
            Tag::Launch(call, wanted)
                if wanted.matches(fingerprint) && self.all_matched && self.ambiguous.is_empty() =>
            {
                self.send(call, operation)
            }
            Tag::Graph(call) if !has_unmatched_launches => self.send(call, operation),
            Tag::Unclaimed if Hip::found().is_none() => self.unclaimed(operation),
            _ => self.ambiguous.push((
                tag,
                UnmatchedKernel {
                    fingerprint,
                    operation,
                    unclaimed: tag == Tag::Unclaimed,
                    arrived: self.now,
                },
            )),
        }
    }

    /// Finds the launch of one of the application's kernels, which may not be the call that it is tagged with.
    #[inline(never)]
    fn resolve_launch(&mut self, tag: Tag, kernel: UnmatchedKernel) {
        let (session, UnmatchedKernel { fingerprint, operation, .. }) = (self.session, kernel);
        // If it fits its tag, it can only belong to an earlier launch of that thread, which a full queue held up.
        let matches = matches!(tag, Tag::Launch(_, wanted) if wanted.matches(fingerprint));
        let thread = matches.then_some(operation.details.thread);
        let launch =
            session.with_unmatched(|unmatched| unmatched.take_launch(fingerprint, operation.start, thread));
        match (tag, launch) {
            (Tag::Graph(call), None) => return self.send(call, operation),
            (_, Some(call)) => self.send(call, operation),
            (_, None) => {
                if let Some(oldest) =
                    session.with_unmatched(|unmatched| unmatched.keep(kernel)).filter(|it| it.unclaimed)
                {
                    self.unclaimed(oldest.operation);
                }
            }
        }
        match tag {
            Tag::Launch(..) => self.route_by_tag(tag, operation),
            Tag::Transfer(call) => self.add_piece(call, None),
            _ => {}
        }
    }

    /// Handles work that is not the tagged launch's own kernel: a copy, one of HIP's kernels, or another launch's.
    #[inline]
    fn route_by_tag(&mut self, tag: Tag, operation: Operation) {
        match tag {
            Tag::Unwanted => {}
            Tag::Unclaimed => self.unclaimed(operation),
            Tag::Graph(call) => self.send(call, operation),
            Tag::Transfer(call) => self.add_piece(call, Some(&operation)),
            Tag::Launch(call, wanted) => {
                let (since, thread) = (start_of(call).unwrap_or(operation.start), operation.details.thread);
                // The launch's own kernel is on the same queue as the work that got its tag.
                let own = self.session.with_unmatched(|unmatched| {
                    unmatched.match_launch(Launch { call, thread, since }, wanted, Some(operation.queue))
                });
                own.into_iter().for_each(|own| self.send(call, own));
            }
        }
    }

    fn add_piece(&mut self, call: CorrelationId, piece: Option<&Operation>) {
        if let Some(operation) = self.session.delivery.transfers.add(call, piece) {
            self.producer.send(Record::Operation(operation));
        }
    }

    /// If there is no room, it is counted as lost when its call stops waiting for it.
    #[inline]
    fn send(&mut self, call: CorrelationId, operation: Operation) {
        let OperationDetails { counted, geometry, .. } = operation.details;
        let details = OperationDetails { counted, geometry, ..OperationDetails::default() };
        self.producer.send(Record::Operation(Operation { call: Some(call), details, ..operation }));
    }

    fn unclaimed(&mut self, operation: Operation) {
        let span_type = operation.work.span_type();
        if !self.wants_unclaimed {
            self.producer.count(Counter::skipped(span_type), 1);
        } else {
            self.producer.send_span(span_type, Record::Operation(operation));
        }
    }
}
