//! Tracks allocations from creation to release. A plain allocation lasts from one call to another, and only the
//! pipeline remembers it. Virtual memory lasts while it has a handle or a mapping. A graph allocates when it is
//! replayed.

mod tables;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use hip_sys::{Allocator, Arguments, End, Location, MemoryNode, STREAM_LEGACY};
use rocm_otel_model::{Allocation, CounterKey, Device, Memory, Record, Repair};

use self::tables::{Array, Tables};
use super::Hip;
use super::arguments::memory;
use super::calls::Returning;
use super::streams::Handle;
use super::thread::suppressed;
use crate::channel::Producer;
use crate::os::guard::lock;

#[derive(Default)]
pub struct Allocations {
    tables: Mutex<Tables>,
    /// Most programs never put anything in the tables, and so skip the lock.
    is_used: AtomicBool,
    /// Whether the application may have the address of a device variable that is missing from the tables.
    lacks_variables: AtomicBool,
    /// Whether a memory pool may ever have been used, by a call or by the nodes of a graph.
    pub has_used_pools: AtomicBool,
}

impl Allocations {
    fn lock_to_add(&self) -> MutexGuard<'_, Tables> {
        self.is_used.store(true, Relaxed);
        lock(&self.tables)
    }

    /// Notes that tracing was paused, so calls may have been missed.
    pub fn note_pause(&self) {
        self.lacks_variables.store(true, Relaxed);
        self.has_used_pools.store(true, Relaxed);
    }

    #[inline]
    fn lock_if_used(&self) -> Option<MutexGuard<'_, Tables>> {
        self.is_used.load(Relaxed).then(|| lock(&self.tables))
    }
}

impl Returning<'_> {
    /// Whether it has succeeded on a stream that is being captured.
    pub(super) fn is_captured(&self) -> bool {
        // SAFETY: the call has succeeded on that stream.
        self.succeeded
            && self.handle.is_some_and(|handle| suppressed(|| unsafe { self.hip.is_captured(handle) }))
    }
}

impl Hip {
    /// Whether the stream is being captured. The default stream never is.
    ///
    /// # Safety
    /// The thread's calls must be suppressed, and its last call must have succeeded on this stream.
    pub(super) unsafe fn is_captured(&self, handle: Handle) -> bool {
        // SAFETY: the caller's promise.
        let is_outside = || unsafe { self.runtime.is_outside_capture(handle as hip_sys::Stream) };
        handle > STREAM_LEGACY as Handle && self.streams.any_capturing() && !is_outside()
    }

    /// Where one `end` (source or destination) of a copy is. The copy's stream is on `device`.
    ///
    /// # Safety
    /// The thread's calls must be suppressed, and it must be in a call that has succeeded in using that memory.
    #[inline]
    pub(super) unsafe fn locate(&self, end: End, device: u16) -> Option<Location> {
        let address = match end {
            End::Address(address) => address,
            End::Array(array) => {
                let known = self.allocations.lock_if_used().and_then(|tables| tables.array(array as u64));
                return Some(Location::Device(known.map_or(device, |array| array.gpu)));
            }
            End::Symbol => return super::streams::current_device(&self.runtime).map(Location::Device),
        };
        // HIP reports every variable as on device 0, and 7.2 reports virtual memory where its properties say.
        let known = self.allocations.lock_if_used().and_then(|tables| tables.region(address as u64));
        // Looking up a variable can fail, which would overwrite an unread earlier error that can't be restored.
        let may_fail = || {
            (known.is_some() || self.allocations.lacks_variables.load(Relaxed))
                && self.pci_addresses().len() > 1
        };
        match known {
            Some((location, version)) if version == self.versions.code() => Some(location),
            // SAFETY: the caller's promise.
            _ if may_fail() && unsafe { self.runtime.has_unread_failure() } => {
                known.map(|(location, _)| location)
            }
            // SAFETY: the caller's promise.
            _ => match (unsafe { self.runtime.locate(address, device) }?, known) {
                (Location::Device(_), Some((location, _))) => Some(location),
                (location, _) => Some(location),
            },
        }
    }

    /// Records what a call has allocated, mapped or freed, if it has succeeded.
    #[inline(never)]
    pub(super) fn track_memory(&self, producer: &mut Producer, call: &Returning) {
        let Returning { start, end, succeeded: true, .. } = *call else { return };
        let (allocations, version, mut freed) = (&self.allocations, self.versions.code(), Vec::new());
        let mut has_room = true;
        match call.args {
            Arguments::Allocate { address, bytes, memory: kind, allocator } if !address.is_null() => {
                let device = call.device();
                let (key, mut memory, mut gpu) = (address as u64, memory(kind), device);
                allocations.has_used_pools.fetch_or(allocator == Allocator::Pool, Relaxed);
                match allocator {
                    Allocator::Pool if call.is_captured() => return,
                    Allocator::Plain | Allocator::Pool => {
                        if let Some(mut tables) = allocations.lock_if_used() {
                            tables.remove_overlapping((key, bytes), end, &mut freed);
                        }
                        // SAFETY: this thread is in the call that has just allocated the memory.
                        let find = || suppressed(|| unsafe { self.runtime.locate(address, device) });
                        match (allocator == Allocator::Pool).then(find).flatten() {
                            Some(Location::Device(owner) | Location::SharedDevice(owner)) => gpu = owner,
                            Some(Location::Pinned(_)) => memory = Memory::Host,
                            Some(Location::Managed(_)) => memory = Memory::Managed,
                            Some(Location::Pageable) | None => {}
                        }
                    }
                    Allocator::Array => {
                        has_room = allocations.lock_to_add().add_array(key, Array { gpu, bytes, since: end })
                    }
                    Allocator::Virtual(named) => {
                        // HIP 7.2 allocates on the current device, whichever the properties name.
                        let is_current = self.quirks().creates_memory_on_current_device;
                        gpu = u16::try_from(named).ok().filter(|_| !is_current).unwrap_or(device);
                        let location = if memory == Memory::Host {
                            Location::Pinned(gpu)
                        } else if self.quirks().routes_virtual_memory_as_pinned {
                            Location::SharedDevice(gpu)
                        } else {
                            Location::Device(gpu)
                        };
                        has_room = allocations.lock_to_add().create(key, location, end);
                    }
                }
                if has_room {
                    let allocation =
                        Allocation { address: key, bytes, memory, device: Device::Ordinal(gpu), time: end };
                    producer.send(Record::Allocated(allocation));
                }
            }
            Arguments::Free { address } if !address.is_null() && !call.is_captured() => {
                if let Some(mut tables) = allocations.lock_if_used() {
                    tables.remove_array(address as u64, start);
                }
                producer.send(Record::Freed(address as u64, start));
            }
            Arguments::Release { handle } => {
                allocations.lock_to_add().release(handle as u64, start, &mut freed)
            }
            // Up to 7.2, the retained handle does not keep the memory alive.
            Arguments::Retain { handle } if self.quirks().retain_holds_memory => {
                allocations.lock_to_add().retain(handle as u64)
            }
            Arguments::Map { address, bytes, handle } => {
                let region = (address as u64, bytes);
                has_room = allocations.lock_to_add().map(region, handle as u64, (end, version), &mut freed);
            }
            Arguments::Unmap { address, bytes } => {
                // HIP 6 reports success for unmapping several mappings at once, but unmaps none.
                let takes_several = !self.quirks().unmaps_one_mapping_only;
                allocations.lock_to_add().unmap((address as u64, bytes), takes_several, start, &mut freed);
            }
            Arguments::Variable { address } if !address.is_null() => {
                let device @ 1.. = call.device() else { return };
                // SAFETY: HIP has started. It knows the address, unless the variable is empty.
                if let Some(bytes @ 1..) = suppressed(|| unsafe { self.runtime.size_at(address as u64) }) {
                    let region = (address as u64, bytes);
                    if !allocations.lock_to_add().add_variable(region, device, (end, version), &mut freed) {
                        allocations.lacks_variables.store(true, Relaxed);
                        has_room = false;
                    }
                }
            }
            _ => {}
        }
        for (handle, since) in freed {
            // Another thread may have been given the same handle since this call began.
            producer.send(Record::Freed(handle, since));
        }
        if !has_room {
            self.count_untracked(producer);
        }
    }

    #[cold]
    fn count_untracked(&self, producer: &Producer) {
        producer.count(self.bridge.channel.counter(CounterKey::Repaired(Repair::UntrackedAllocation)), 1);
    }

    /// Records a `hipDeviceReset`. It frees the memory that belongs to this device alone, but no array.
    pub(super) fn track_reset(&self, producer: &mut Producer, gpu: u16, time: u64) {
        let device = Device::Ordinal(gpu);
        producer.send(Record::DeviceReset { device, time, frees_shared: self.pci_addresses().len() == 1 });
        let arrays = self.allocations.lock_if_used().map(|mut tables| tables.reset(gpu));
        for (address, bytes) in arrays.unwrap_or_default() {
            let array = Allocation { address, bytes, memory: Memory::Device, device, time: time + 1 };
            producer.send(Record::Allocated(array));
        }
    }

    /// Remembers the `nodes` with which replays of `exec` allocate and free memory.
    pub(super) fn track_instantiation(
        &self,
        producer: &Producer,
        exec: u64,
        nodes: Vec<MemoryNode>,
        time: u64,
    ) {
        self.allocations.has_used_pools.fetch_or(!nodes.is_empty(), Relaxed);
        if nodes.is_empty() {
            self.forget_graph(exec, time);
        } else if !self.allocations.lock_to_add().add_graph(exec, nodes, time) {
            self.count_untracked(producer);
        }
    }

    /// Forgets the memory nodes of `exec`, unless they were added after `time`.
    pub(super) fn forget_graph(&self, exec: u64, time: u64) {
        if let Some(mut tables) = self.allocations.lock_if_used() {
            tables.remove_graph(exec, time);
        }
    }

    /// Whether a replay of `exec` allocates or frees.
    pub(super) fn has_memory_nodes(&self, exec: u64) -> bool {
        self.allocations.lock_if_used().is_some_and(|tables| tables.graph(exec).is_some())
    }

    /// Records what a replay of `exec` leaves allocated, and which earlier allocations it frees.
    #[inline]
    pub(super) fn track_replay(&self, producer: &mut Producer, call: &Returning, exec: u64) -> Option<()> {
        let nodes = self.allocations.lock_if_used()?.graph(exec)?;
        (!call.is_captured()).then_some(())?;
        for node in nodes.iter() {
            producer.send(match *node {
                MemoryNode::Allocate { address, bytes, device } => {
                    let (memory, device) = (Memory::Device, Device::Ordinal(device));
                    Record::Allocated(Allocation { address, bytes, memory, device, time: call.end })
                }
                MemoryNode::Free { address } => Record::Freed(address, call.start),
            });
        }
        Some(())
    }
}
