//! What one thread knows of each kernel, graph and kind of call that it repeats.

use std::ffi::CStr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use hip_sys::{Kernel, Runtime};
use rocm_otel_model::{CounterKey, Device, GraphId, Symbol};
use rustc_hash::FxHashMap;

use super::Hip;
use super::calls::KnownGraph;
use crate::channel::Counter;
use crate::domains::rccl;
use crate::sampling::Stride;

/// A thread that has more starts afresh, which costs it a few timed launches.
const MAX_SITES: usize = 1 << 16;
const GRAPH_SLOTS: usize = 4_096;

/// Tells threads that a handle may have come to mean something else.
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

    /// On another device's stream, the same graph's kernels run elsewhere. And HIP's records may spell their names
    /// otherwise than the packets do, so what the two show of a graph must not be added up.
    pub fn graph(&self, handle: u64, device: u16, is_left_to_hip: bool) -> GraphId {
        let changes = self.slot(handle).load(Relaxed).wrapping_add(self.all_graphs.load(Relaxed));
        GraphId {
            handle,
            version: changes.wrapping_add(u32::from(device) << 24 | u32::from(is_left_to_hip) << 23),
        }
    }
}

/// The address of a kernel or a graph, or else a function and the order of magnitude of the bytes that it
/// moves. The top bits, which no address has, tell which.
type Key = u64;
const GRAPH: Key = 1 << 63;
const FUNCTION: Key = 1 << 62;

#[derive(Default)]
pub struct Site {
    version: u32,
    pub stride: Stride,
    /// A graph's operations, as its last timed replay suggested.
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

/// A place in [`Sites`], which holds until the thread next looks one up outside a call.
#[derive(Clone, Copy)]
pub struct SiteId(u32);

#[derive(Default)]
pub struct Sites {
    places: FxHashMap<Key, SiteId>,
    sites: Vec<Site>,
    counters: FxHashMap<CounterKey, Counter>,
}

impl Sites {
    /// Call it only while no [`SiteId`] is held.
    #[inline]
    pub fn trim(&mut self) {
        if self.sites.len() + self.counters.len() > MAX_SITES {
            *self = Self::default();
        }
    }

    #[inline]
    fn find(&mut self, key: Key, version: u32) -> SiteId {
        let id = self.places.get(&key).copied().unwrap_or_else(|| self.add(key, version));
        if let Some(site) = self.get(id).filter(|site| site.version != version) {
            *site = Site { version, ..Site::default() };
        }
        id
    }

    #[cold]
    fn add(&mut self, key: Key, version: u32) -> SiteId {
        self.sites.push(Site { version, ..Site::default() });
        *self.places.entry(key).or_insert(SiteId(self.sites.len() as u32 - 1))
    }

    #[inline]
    pub fn kernel(&mut self, versions: &Versions, kernel: Kernel) -> Option<SiteId> {
        (kernel != Kernel::Unknown).then(|| self.find(kernel.address() as Key, versions.code.load(Relaxed)))
    }

    /// The same by its address, for a kernel that is known already.
    #[inline(always)]
    pub fn known_kernel(&mut self, versions: &Versions, address: usize) -> Option<(SiteId, &mut Site)> {
        let id = *self.places.get(&(address as Key))?;
        Some((id, self.get(id).filter(|site| site.version == versions.code.load(Relaxed))?))
    }

    #[inline]
    pub fn graph(&mut self, graph: GraphId) -> SiteId {
        self.find(GRAPH | graph.handle, graph.version)
    }

    #[inline]
    pub fn function(&mut self, id: usize, bytes: u64) -> SiteId {
        self.find(FUNCTION | (id as Key) << 8 | Key::from(bytes.leading_zeros() / 2), 0)
    }

    #[inline]
    pub fn get(&mut self, id: SiteId) -> Option<&mut Site> {
        self.sites.get_mut(id.0 as usize)
    }

    /// The counter for `counted`, without a lock after the first time.
    #[inline]
    pub fn counter(&mut self, hip: &Hip, counted: CounterKey) -> Counter {
        *self.counters.entry(counted).or_insert_with(|| hip.bridge.channel.counter(counted))
    }

    /// The counter of a named kernel's launches on `device`.
    #[inline]
    pub fn launches(&mut self, hip: &Hip, id: SiteId, device: u16) -> Option<Counter> {
        let name = match self.get(id)? {
            Site { launches: Some((last, counter)), .. } if *last == device => return Some(*counter),
            site => site.name?,
        };
        let counter = self.counter(hip, CounterKey::Launches(name, Device::Ordinal(device)));
        self.get(id)?.launches = Some((device, counter));
        Some(counter)
    }
}

impl Site {
    /// The kernel's name. HIP follows a handle unchecked, so it is asked only after a launch `succeeded`.
    #[inline]
    pub fn name(&mut self, runtime: &Runtime, kernel: Kernel, succeeded: bool) -> Option<Symbol> {
        if self.name.is_none() && succeeded {
            self.name = ask_name(runtime, kernel);
            self.is_collective = self.name.is_some_and(rccl::serves_collectives);
        }
        self.name
    }

    /// The counter for a launch that is no more demanding than one that has succeeded on `device`.
    #[inline]
    pub fn proven(&self, device: u16, shared_bytes: u32) -> Option<Counter> {
        self.launches
            .filter(|(last, _)| *last == device && shared_bytes <= self.shared_bytes && !self.is_collective)
            .map(|(_, counter)| counter)
    }

    #[inline]
    pub fn known_name(&self) -> Option<Symbol> {
        self.name
    }

    /// Whether launches can be counted by name without their records.
    #[inline]
    pub fn is_named(&self) -> bool {
        self.name.is_some()
    }
}

#[cold]
fn ask_name(runtime: &Runtime, kernel: Kernel) -> Option<Symbol> {
    // SAFETY: HIP has just launched this kernel, and gives null or a C string that lives as long as it.
    unsafe {
        let name = match kernel {
            Kernel::Stub(stub) => (runtime.kernel_name_ref_by_ptr)(stub, std::ptr::null_mut()),
            Kernel::Function(function) => (runtime.kernel_name_ref)(function),
            Kernel::Unknown => return None,
        };
        (!name.is_null()).then(|| Symbol::new(&CStr::from_ptr(name).to_string_lossy()))
    }
}
