//! A thread's cache of what it knows about each kernel, graph and kind of copy, fill or wait that it repeats.

use std::ffi::CStr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use hip_sys::{Kernel, Runtime};
use rocm_otel_model::{CounterKey, Device, GraphId, Stream, Symbol};
use rustc_hash::FxHashMap;

use super::Hip;
use super::calls::KnownGraph;
use crate::channel::Counter;
use crate::domains::rccl;
use crate::sampling::LaunchSampler;

/// A thread clears its cache when that has more, which costs it a few timed launches.
const MAX_ENTRIES: usize = 1 << 16;
const GRAPH_SLOTS: usize = 4_096;

/// Counters that change when a kernel's or a graph's handle may have been reused, which invalidates cache entries.
pub struct Versions {
    code: AtomicU32,
    all_graphs: AtomicU32,
    /// By a hash of the handle; a collision costs one timed replay.
    graphs: Box<[AtomicU32]>,
}

impl Versions {
    pub fn new() -> Self {
        Self {
            code: AtomicU32::new(0),
            all_graphs: AtomicU32::new(0),
            graphs: (0..GRAPH_SLOTS).map(|_| AtomicU32::new(0)).collect(),
        }
    }

    fn slot(&self, handle: u64) -> &AtomicU32 {
        let hash = handle.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        self.graphs.get(hash as usize % GRAPH_SLOTS).unwrap_or(&self.all_graphs)
    }

    pub fn code_unloaded(&self) {
        self.code.fetch_add(1, Relaxed);
    }

    /// Without a handle, any graph may have changed.
    pub fn graph_changed(&self, handle: Option<u64>) {
        handle.map_or(&self.all_graphs, |handle| self.slot(handle)).fetch_add(1, Relaxed);
    }

    pub fn code(&self) -> u32 {
        self.code.load(Relaxed)
    }

    /// The id depends on the device, since the same graph's kernels run elsewhere on another device's stream. It also
    /// depends on who times the graph: HIP's records may spell kernels' names differently from the packets, so the two
    /// must not be added up.
    pub fn graph(&self, handle: u64, device: u16, needs_hip_timing: bool) -> GraphId {
        let changes = self.slot(handle).load(Relaxed).wrapping_add(self.all_graphs.load(Relaxed));
        GraphId {
            handle,
            version: changes.wrapping_add(u32::from(device) << 24 | u32::from(needs_hip_timing) << 23),
        }
    }
}

/// The address of a kernel or a graph, or else a function and the order of magnitude of the bytes that it moves. The
/// top bits, which no address uses, say which.
type Key = u64;
const GRAPH: Key = 1 << 63;
const FUNCTION: Key = 1 << 62;

#[derive(Default)]
pub struct CacheEntry {
    version: u32,
    pub launch_sampler: LaunchSampler,
    /// The number of a graph's operations, as estimated from its last timed replay.
    pub size: u32,
    pub graph: Option<Box<KnownGraph>>,
    name: Option<Symbol>,
    /// The counter of the kernel's launches on the device where it last ran.
    launches: Option<(u16, Counter)>,
    /// The most shared memory that the kernel has been launched with.
    pub shared_bytes: u32,
    /// Whether the kernel serves RCCL's collectives, and so is always timed.
    pub is_collective: bool,
    /// Whether HIP has run it as a cooperative kernel.
    pub is_cooperative: bool,
}

/// An index into [`WorkCache`], valid until the next [`WorkCache::trim`].
#[derive(Clone, Copy)]
pub struct EntryId(u32);

#[derive(Default)]
pub struct WorkCache {
    ids: FxHashMap<Key, EntryId>,
    entries: Vec<CacheEntry>,
    counters: FxHashMap<CounterKey, Counter>,
}

impl WorkCache {
    /// Call it only while no [`EntryId`] is held.
    #[inline]
    pub fn trim(&mut self) {
        if self.entries.len() + self.counters.len() > MAX_ENTRIES {
            *self = Self::default();
        }
    }

    #[inline]
    fn find(&mut self, key: Key, version: u32) -> EntryId {
        let id = self.ids.get(&key).copied().unwrap_or_else(|| self.add(key, version));
        if let Some(entry) = self.get(id).filter(|entry| entry.version != version) {
            // A graph is launched as often after a change as before it, and programs change some graphs all the time.
            let launch_sampler =
                if key & GRAPH != 0 { entry.launch_sampler } else { LaunchSampler::default() };
            *entry = CacheEntry { version, launch_sampler, ..CacheEntry::default() };
        }
        id
    }

    #[cold]
    fn add(&mut self, key: Key, version: u32) -> EntryId {
        self.entries.push(CacheEntry { version, ..CacheEntry::default() });
        *self.ids.entry(key).or_insert(EntryId(self.entries.len() as u32 - 1))
    }

    #[inline]
    pub fn kernel(&mut self, versions: &Versions, kernel: Kernel) -> Option<EntryId> {
        (kernel != Kernel::Unknown).then(|| self.find(kernel.address() as Key, versions.code.load(Relaxed)))
    }

    /// As [`WorkCache::kernel`], for a kernel that is in the cache already.
    #[inline(always)]
    pub fn known_kernel(
        &mut self,
        versions: &Versions,
        address: usize,
    ) -> Option<(EntryId, &mut CacheEntry)> {
        let id = *self.ids.get(&(address as Key))?;
        Some((id, self.get(id).filter(|entry| entry.version == versions.code.load(Relaxed))?))
    }

    #[inline]
    pub fn graph(&mut self, graph: GraphId) -> EntryId {
        self.find(GRAPH | graph.handle, graph.version)
    }

    /// As [`WorkCache::graph`], for a graph that is in the cache already.
    #[inline(always)]
    pub fn known_graph(&mut self, graph: GraphId) -> Option<(EntryId, &mut CacheEntry)> {
        let id = *self.ids.get(&(GRAPH | graph.handle))?;
        Some((id, self.get(id).filter(|entry| entry.version == graph.version)?))
    }

    #[inline]
    pub fn function(&mut self, id: usize, bytes: u64) -> EntryId {
        self.find(FUNCTION | (id as Key) << 8 | Key::from(bytes.leading_zeros() / 2), 0)
    }

    #[inline]
    pub fn get(&mut self, id: impl Into<Option<EntryId>>) -> Option<&mut CacheEntry> {
        self.entries.get_mut(id.into()?.0 as usize)
    }

    /// The counter for `key`, without a lock after the first time.
    #[inline]
    pub fn counter(&mut self, hip: &Hip, key: CounterKey) -> Counter {
        *self.counters.entry(key).or_insert_with(|| hip.bridge.channel.counter(key))
    }

    /// The counter of a named kernel's launches on the device of `stream`.
    #[inline]
    pub fn launches(&mut self, hip: &Hip, id: Option<EntryId>, stream: Option<Stream>) -> Option<Counter> {
        let device = stream?.device;
        let name = match self.get(id)? {
            CacheEntry { launches: Some((last, counter)), .. } if *last == device => return Some(*counter),
            entry => entry.name?,
        };
        let counter = self.counter(hip, CounterKey::Launches(name, Device::Ordinal(device)));
        self.get(id)?.launches = Some((device, counter));
        Some(counter)
    }
}

impl CacheEntry {
    /// The kernel's name. HIP dereferences the handle unchecked, so it is asked only after it has `accepted` a launch.
    #[inline]
    pub fn name(&mut self, runtime: &Runtime, kernel: Kernel, accepted: bool) -> Option<Symbol> {
        if self.name.is_none() && accepted {
            self.name = ask_name(runtime, kernel);
            self.is_collective = self.name.is_some_and(rccl::serves_collectives);
        }
        self.name
    }

    /// The kernel's launch counter, if this launch needs no more than one that has already succeeded on `device`.
    #[inline]
    pub fn fast_path_counter(&self, device: u16, shared_bytes: u32) -> Option<Counter> {
        self.launches
            .filter(|(last, _)| *last == device && shared_bytes <= self.shared_bytes && !self.is_collective)
            .map(|(_, counter)| counter)
    }

    /// With a name, the kernel's launches can be counted without their records.
    #[inline]
    pub fn known_name(&self) -> Option<Symbol> {
        self.name
    }
}

/// HIP must have accepted the kernel, unless it is a stub, which HIP only looks up.
#[cold]
pub fn ask_name(runtime: &Runtime, kernel: Kernel) -> Option<Symbol> {
    // SAFETY: HIP has accepted any handle that it follows, and returns null or a C string that lives as long as it.
    unsafe {
        let name = match kernel {
            Kernel::Stub(stub) => (runtime.kernel_name_ref_by_ptr)(stub, std::ptr::null_mut()),
            Kernel::Function(function) => (runtime.kernel_name_ref)(function),
            Kernel::Unknown => return None,
        };
        (!name.is_null()).then(|| Symbol::new(&CStr::from_ptr(name).to_string_lossy()))
    }
}
