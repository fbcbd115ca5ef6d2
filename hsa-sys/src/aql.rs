//! AQL queues and their packets, as the HSA Platform System Architecture Specification lays them out.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crate::Signal;
use crate::generated::types::{HSA_QUEUE_TYPE_COOPERATIVE, hsa_queue_s};

const HSA_QUEUE_TYPE_SINGLE: u32 = 1;
const VENDOR_SPECIFIC: u8 = 0;
const INVALID: u8 = 1;
const KERNEL_DISPATCH: u8 = 2;
const BARRIER_AND: u8 = 3;
const BARRIER_OR: u8 = 5;
/// The format of AMD's barrier that waits for a signal's value.
const BARRIER_VALUE: u8 = 2;
const BARRIER_BIT: u32 = 1 << 8;

/// `hsa_kernel_dispatch_packet_t`. Every kind of packet has this size, this header and this completion signal.
#[repr(C)]
pub struct Packet {
    /// With the two bytes that follow it, which are published together.
    header: AtomicU32,
    workgroup: [u16; 4],
    grid: [u32; 3],
    private_bytes: u32,
    group_bytes: u32,
    kernel_object: u64,
    kernel_arguments: u64,
    reserved: u64,
    completion_signal: AtomicU64,
}

const _: () = assert!(size_of::<Packet>() == 64 && std::mem::offset_of!(Packet, kernel_object) == 32);

/// What a packet asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PacketType {
    /// It is not published yet, or the packet processor has consumed it. The rest of it stays as it was.
    Invalid,
    /// A kernel.
    KernelDispatch,
    /// A wait.
    Barrier,
    /// Something that may run kernels in another way.
    Unknown,
}

/// The part of a kernel dispatch that says what runs.
#[derive(Clone, Copy, Debug)]
pub struct KernelDispatch {
    /// The address of the kernel's descriptor.
    pub kernel_object: u64,
    /// The address of its arguments.
    pub arguments: u64,
    /// Work-items in all.
    pub grid: [u32; 3],
    /// Work-items in a workgroup.
    pub workgroup: [u16; 3],
    /// Shared memory for each workgroup, the kernel's own included.
    pub group_bytes: u32,
    /// Whether it begins only once all packets before it are complete.
    pub has_barrier_bit: bool,
}

impl Packet {
    /// Its type.
    pub fn packet_type(&self) -> PacketType {
        match self.header.load(Ordering::Acquire).to_le_bytes() {
            [INVALID, ..] => PacketType::Invalid,
            [KERNEL_DISPATCH, ..] => PacketType::KernelDispatch,
            [BARRIER_AND | BARRIER_OR, ..] | [VENDOR_SPECIFIC, _, BARRIER_VALUE, _] => PacketType::Barrier,
            _ => PacketType::Unknown,
        }
    }

    /// Reads it as a kernel dispatch.
    pub fn dispatch(&self) -> KernelDispatch {
        let [x, y, z, _] = self.workgroup;
        KernelDispatch {
            kernel_object: self.kernel_object,
            arguments: self.kernel_arguments,
            grid: self.grid,
            workgroup: [x, y, z],
            group_bytes: self.group_bytes,
            has_barrier_bit: self.header.load(Ordering::Relaxed) & BARRIER_BIT != 0,
        }
    }

    /// Whether something is to be signalled when it is complete.
    pub fn has_completion_signal(&self) -> bool {
        self.completion_signal() != 0
    }

    /// The handle of that signal, or 0.
    pub fn completion_signal(&self) -> u64 {
        self.completion_signal.load(Ordering::Relaxed)
    }

    /// Has its completion signalled, provided that the packet processor has not read it yet.
    pub fn set_completion_signal(&self, signal: Signal) {
        self.completion_signal.store(signal.handle(), Ordering::Release);
    }
}

/// `hsa_queue_t`.
#[repr(transparent)]
pub struct Queue(hsa_queue_s);

impl Queue {
    /// ROCr's number for it.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// How many packets it has room for.
    pub fn size(&self) -> u64 {
        self.0.size.into()
    }

    /// Whether it is the one in which a device runs cooperative kernels.
    #[inline]
    pub fn is_cooperative(&self) -> bool {
        self.0.type_ == HSA_QUEUE_TYPE_COOPERATIVE
    }

    /// Whether packets may be submitted to it from several threads at once.
    pub fn has_several_producers(&self) -> bool {
        self.0.type_ != HSA_QUEUE_TYPE_SINGLE
    }

    /// The handle of the signal that tells the packet processor of new packets.
    pub fn doorbell(&self) -> u64 {
        self.0.doorbell_signal.handle
    }

    fn slot(&self, index: u64) -> *mut Packet {
        self.0.base_address.cast::<Packet>().wrapping_add((index & self.size().wrapping_sub(1)) as usize)
    }

    /// The packets with these indices.
    ///
    /// # Safety
    /// This thread must have reserved the indices, and have written the packets.
    pub unsafe fn packets(&self, indices: Range<u64>) -> impl Iterator<Item = (u64, &Packet)> + Clone {
        // SAFETY: the slots are in the ring, which lasts as long as the queue. It may be write-combined memory, which
        // gives back what was written only after a fence.
        unsafe {
            std::arch::x86_64::_mm_mfence();
            indices.map(|index| (index, &*self.slot(index)))
        }
    }

    /// Whether the slot of this index has a packet that the packet processor has yet to consume.
    pub fn is_published(&self, index: u64) -> bool {
        // SAFETY: the slot is in the ring, which lasts as long as the queue.
        unsafe { AtomicU32::from_ptr(self.slot(index).cast()) }.load(Ordering::Acquire) as u8 != INVALID
    }

    /// Whether the packet with this index is a kernel dispatch, even if it has been consumed. Where a dispatch has
    /// the size of its workgroups, every kind of barrier has zeros.
    pub fn has_kernel_at(&self, index: u64) -> bool {
        // SAFETY: the slot is in the ring, which lasts as long as the queue.
        unsafe { AtomicU32::from_ptr(self.slot(index).cast::<u32>().add(1)) }.load(Ordering::Relaxed) != 0
    }

    /// Publishes a barrier without dependencies or fences. If it has a `signal`, it waits for the packets before it,
    /// and then completes that. Otherwise it does nothing.
    ///
    /// # Safety
    /// This thread must have reserved the index for it, and the slot's earlier packet must have been consumed.
    pub unsafe fn publish_barrier(&self, index: u64, signal: Option<Signal>) {
        let slot = self.slot(index);
        // SAFETY: the slot is this thread's until its header is stored. The ring may be write-combined memory, for
        // which only a store fence keeps the header behind all that was written before.
        unsafe {
            slot.cast::<AtomicU32>().add(1).write_bytes(0, size_of::<Packet>() / size_of::<u32>() - 1);
            signal.inspect(|signal| (*slot).set_completion_signal(*signal));
            std::arch::x86_64::_mm_sfence();
            (*slot)
                .header
                .store(u32::from(BARRIER_AND) | signal.map_or(0, |_| BARRIER_BIT), Ordering::Release);
        }
    }
}
