//! One thread's view of the packets that a timed replay or cooperative launch submits.

use hip_sys::CopyKernel;
use hsa_sys::{Agent, KernelDispatch, Packet, PacketType, Signal};
use rocm_otel_model::{
    CorrelationId, Device, Geometry, GraphPart, Operation, OperationDetails, Record, Symbol, UnsizedKernel,
    Work,
};
use rustc_hash::FxHashMap;

use super::branch_times::BranchKernel;
use super::copies::{GraphCopies, UnmatchedCopies};
use super::timer::{TimedDispatch, Timer};
use crate::channel::Producer;
use crate::domains::hip::Hip;
use crate::domains::hip::submission::{Packets, sees_doorbells};
use crate::domains::hip::timing::work_of;

/// A thread clears its cache of kernels when that has more than this.
const MAX_KERNELS: usize = 1 << 16;

/// Where a dispatch's times come from.
#[derive(Clone, Copy)]
enum Times {
    Signal(Signal),
    /// HIP's own record.
    Hip,
    /// The packet has a signal that is HIP's, or the GPU has already taken it.
    Unreachable,
    /// The timer has no signal left.
    Missing,
}

struct Dispatch {
    packet: KernelDispatch,
    queue: u32,
    index: u64,
    times: Times,
    /// Takes the place of HIP's own record.
    branch_kernel: Option<BranchKernel>,
    /// False if the GPU had consumed the packet, so that it may have been a barrier.
    is_certain: bool,
    is_cooperative: bool,
}

#[derive(Clone, Copy)]
struct Kernel {
    /// None for HIP's housekeeping.
    work: Option<Work>,
    copies: Option<CopyKernel>,
    agent: Agent,
    device: Device,
    group_bytes: u32,
}

/// What a replay has shown of its graph.
pub struct Observed {
    /// Whether HIP has submitted any packet on this thread, if only a barrier.
    pub has_packets: bool,
    /// How many of the packets will have a record.
    pub operations: u32,
    /// How many of those are the application's kernels.
    pub kernels: u32,
    /// How many of those are cooperative kernels that HIP times itself, and so wrongly.
    pub imprecise: u32,
    /// The packets grouped by their work, if that was asked for.
    pub parts: Option<Vec<GraphPart>>,
    /// The kernels that HIP reports itself, if the parts were asked for.
    pub unsized_kernels: Vec<UnsizedKernel>,
    /// Whether HIP submitted it in a way that no release up to 7.2 has.
    pub has_unknown_format: bool,
}

#[derive(Default)]
pub struct Observer {
    dispatches: Vec<Dispatch>,
    has_packets: bool,
    has_unknown_format: bool,
    timed: Vec<TimedDispatch>,
    /// Keyed by the address of the kernel's descriptor, which is valid until code is unloaded.
    kernels: FxHashMap<u64, Option<Kernel>>,
    code_version: u32,
}

impl Observer {
    /// Notes the kernel dispatches among `packets`, and gives them signals.
    ///
    /// # Safety
    /// HIP must have reserved and written them on this thread, in the call that it is still in.
    pub unsafe fn inspect(
        &mut self,
        hip: &Hip,
        Packets { queue, indices, has_timing_query, is_replay }: Packets,
    ) -> Option<()> {
        let timer = hip.replays.timer.as_ref()?;
        // SAFETY: the caller's promise.
        let packets = unsafe { queue.packets(indices) };
        // Up to 7.2, HIP makes a timing query only for packets that it times itself, such as a kernel that another
        // stream waits for. Later releases make one for every batch.
        let lacks_signal = |(_, packet): (u64, &Packet)| {
            packet.packet_type() == PacketType::KernelDispatch && !packet.has_completion_signal()
        };
        let timed_by_hip = has_timing_query && !packets.clone().any(lacks_signal);
        self.has_packets = true;
        let is_cooperative = queue.is_cooperative();
        self.has_unknown_format |= has_timing_query && !timed_by_hip;
        for (index, packet) in packets {
            let packet_type = packet.packet_type();
            let times = match packet_type {
                PacketType::Barrier => continue,
                PacketType::Unknown => {
                    self.has_unknown_format = true;
                    continue;
                }
                _ if timed_by_hip => Times::Hip,
                PacketType::KernelDispatch if !packet.has_completion_signal() => {
                    // SAFETY: the caller's promise.
                    let signal = unsafe { timer.take_signal() };
                    signal
                        .inspect(|signal| packet.set_completion_signal(*signal))
                        .map_or(Times::Missing, Times::Signal)
                }
                _ => Times::Unreachable,
            };
            let (queue, is_certain) = (queue.id() as u32, packet_type == PacketType::KernelDispatch);
            let may_be_dropped = timed_by_hip && is_replay && hip.quirks().drops_records_of_branches;
            let branch_kernel =
                may_be_dropped.then(|| BranchKernel::watch(packet.completion_signal())).flatten();
            let packet = packet.dispatch();
            self.dispatches.push(Dispatch {
                packet,
                queue,
                index,
                times,
                branch_kernel,
                is_certain,
                is_cooperative,
            });
        }
        Some(())
    }

    /// Hands the dispatches of the replay `call` to the timer, as the call returns. The thread's calls must be
    /// suppressed.
    pub fn finish(
        &mut self,
        hip: &Hip,
        producer: &mut Producer,
        call: CorrelationId,
        (copies, wants_parts): (Option<&GraphCopies>, bool),
    ) -> Option<Observed> {
        let timer = hip.replays.timer.as_ref()?;
        let version = hip.versions.code();
        if std::mem::replace(&mut self.code_version, version) != version || self.kernels.len() > MAX_KERNELS {
            self.kernels.clear();
        }
        let (mut operations, mut has_unknown_format) = (0, std::mem::take(&mut self.has_unknown_format));
        let (mut unmatched, mut counts) = (UnmatchedCopies::of(copies), FxHashMap::<_, u32>::default());
        let (mut kernels, mut imprecise) = (0, 0);
        let (mut occurrences, mut unsized_kernels) = (FxHashMap::<_, u32>::default(), Vec::new());
        for dispatch in self.dispatches.drain(..) {
            let Dispatch { packet, queue, index, times, ref branch_kernel, is_certain, is_cooperative } =
                dispatch;
            let known = self.kernels.entry(packet.kernel_object);
            let mut kernel = *known.or_insert_with(|| Kernel::at(timer, packet.kernel_object));
            if let Some(Kernel { work, copies: Some(blit), .. }) = &mut kernel
                && !matches!(times, Times::Hip)
                // SAFETY: it is a packet of the call that is returning.
                && let Some(copy) = unsafe { blit.read(packet.arguments as _) }
            {
                *work = unmatched.take(copy);
            }
            has_unknown_format |= kernel.is_none() && is_certain;
            let operation = kernel.and_then(|kernel| kernel.operation(call, &dispatch));
            if let Some(Operation { work, device, .. }) = operation {
                operations += 1;
                let is_reported_by_hip = matches!(times, Times::Hip) && branch_kernel.is_none();
                imprecise += u32::from(is_cooperative && is_reported_by_hip);
                kernels += u32::from(matches!(work, Work::Kernel(_)));
                if wants_parts {
                    *counts.entry((work, device)).or_default() += 1;
                    let occurrence = occurrences.entry((work, packet.grid)).or_default();
                    let kernel = UnsizedKernel { work, grid: packet.grid, occurrence: *occurrence };
                    unsized_kernels.extend(is_reported_by_hip.then_some(kernel));
                    *occurrence += 1;
                }
            }
            match (times, operation) {
                (Times::Signal(signal), _) => {
                    let record = operation.zip(kernel.map(|kernel| kernel.agent));
                    let has_barrier_bit = packet.has_barrier_bit;
                    self.timed.push(TimedDispatch { signal, queue, index, has_barrier_bit, record });
                }
                (Times::Unreachable | Times::Missing, Some(operation)) => {
                    producer.send(Record::Operation(operation));
                }
                (Times::Hip, Some(operation)) => {
                    if let Some(record) = branch_kernel.as_ref().and_then(|it| it.identify(operation)) {
                        producer.send(record);
                    }
                }
                _ => {}
            }
        }
        let commands = unmatched.into_items();
        if !commands.is_empty() {
            producer.send(Record::Batch(call, commands));
        }
        timer.submit(&hip.bridge.channel, &mut self.timed);
        let part = |((work, device), count)| GraphPart { work, device, count };
        Some(Observed {
            has_packets: std::mem::take(&mut self.has_packets),
            operations,
            kernels,
            imprecise,
            parts: wants_parts.then(|| counts.into_iter().map(part).collect()),
            unsized_kernels,
            has_unknown_format: has_unknown_format || !sees_doorbells(hip),
        })
    }
}

impl Kernel {
    #[cold]
    fn at(timer: &Timer, kernel_object: u64) -> Option<Self> {
        // SAFETY: the thread is inside a HIP call.
        let kernel = unsafe { timer.rocr.kernel(kernel_object) }?;
        Some(Self {
            work: work_of(kernel.name.as_bytes(), || Symbol::new(&kernel.name)),
            copies: CopyKernel::named(&kernel.name),
            agent: kernel.agent,
            device: Device::Node(u16::try_from(kernel.node).unwrap_or(u16::MAX)),
            group_bytes: kernel.group_bytes,
        })
    }

    /// The record of a dispatch of it, without times.
    fn operation(self, call: CorrelationId, dispatch: &Dispatch) -> Option<Operation> {
        let Dispatch { packet: KernelDispatch { grid, workgroup, group_bytes, .. }, queue, times, .. } =
            *dispatch;
        let (work, device) = (self.work?, self.device);
        let geometry = match (work, times) {
            (Work::Kernel(_), _) => {
                Some(Geometry { grid, workgroup, shared_bytes: group_bytes.saturating_sub(self.group_bytes) })
            }
            // It is part of a copy or a fill that HIP runs as a command of its own, and reports as one.
            (_, Times::Hip) => return None,
            _ => None,
        };
        let details = OperationDetails { geometry, ..OperationDetails::default() };
        Some(Operation { call: Some(call), work, device, queue, start: 0, end: 0, details })
    }
}
