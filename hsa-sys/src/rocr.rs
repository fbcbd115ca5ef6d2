//! The functions of ROCr that it takes to time a kernel dispatch or a point in a queue, and to name a kernel.

use std::ffi::{CStr, c_void};
use std::num::NonZeroU64;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicI64, Ordering};

use rocm_otel_preload::Object;

use crate::{HSA_STATUS_SUCCESS, Queue, Status};

const HSA_STATUS_INFO_BREAK: Status = 1;
const HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY: u32 = 3;
const HSA_EXTENSION_AMD_LOADER: u16 = 0x201;
const HSA_AMD_AGENT_INFO_DRIVER_NODE_ID: u32 = 0xA004;
/// Such a signal raises no interrupt, and so uses none of the driver's few events.
const HSA_AMD_SIGNAL_AMD_GPU_ONLY: u64 = 1;
const HSA_SYMBOL_KIND_KERNEL: u32 = 1;
const SYMBOL_INFO_TYPE: u32 = 0;
const SYMBOL_INFO_NAME_LENGTH: u32 = 1;
const SYMBOL_INFO_NAME: u32 = 2;
const SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE: u32 = 13;
const SYMBOL_INFO_AGENT: u32 = 20;
const SYMBOL_INFO_KERNEL_OBJECT: u32 = 22;

type GetInfo = unsafe extern "C" fn(handle: u64, attribute: u32, value: *mut c_void) -> Status;
type VisitSymbol = unsafe extern "C" fn(executable: u64, symbol: u64, data: *mut c_void) -> Status;

/// `hsa_ven_amd_loader_1_00_pfn_t`.
#[derive(Default)]
#[repr(C)]
struct LoaderExtension {
    others: [usize; 2],
    query_executable: Option<unsafe extern "C" fn(address: u64, executable: *mut u64) -> Status>,
}

/// A completion signal. Its handle is the address of an `amd_signal_t`.
#[derive(Clone, Copy, Debug)]
pub struct Signal(NonZeroU64);

impl Signal {
    pub(crate) fn handle(self) -> u64 {
        self.0.get()
    }

    /// # Safety
    /// The signal must exist.
    unsafe fn value<'a>(self) -> &'a AtomicI64 {
        // SAFETY: the value is the structure's second word.
        unsafe { AtomicI64::from_ptr((self.handle() as *mut i64).add(1)) }
    }

    /// Whether a packet has completed it.
    ///
    /// # Safety
    /// The signal must exist.
    pub unsafe fn is_complete(self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.value() }.load(Ordering::Acquire) < 1
    }

    /// Readies it for another packet.
    ///
    /// # Safety
    /// The signal must exist, and be in no packet.
    pub unsafe fn reset(self) {
        // SAFETY: the caller's promise.
        unsafe { self.value() }.store(1, Ordering::Relaxed);
    }
}

/// `hsa_agent_t`.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Agent(u64);

/// A kernel that is loaded on a GPU.
#[derive(Clone, Debug)]
pub struct LoadedKernel {
    /// Its mangled name.
    pub name: String,
    /// Its GPU.
    pub agent: Agent,
    /// That GPU's KFD node.
    pub node: u32,
    /// The shared memory that it declares.
    pub group_bytes: u32,
}

/// A loaded ROCr.
///
/// # Safety
/// Its functions may be called only between `hsa_init` and the last `hsa_shut_down`.
pub struct Rocr {
    signal_create: unsafe extern "C" fn(i64, u32, *const u64, u64, *mut u64) -> Status,
    signal_destroy: unsafe extern "C" fn(u64) -> Status,
    get_dispatch_time: unsafe extern "C" fn(u64, u64, *mut [u64; 2]) -> Status,
    system_get_info: unsafe extern "C" fn(u32, *mut c_void) -> Status,
    get_extension_table: unsafe extern "C" fn(u16, u16, usize, *mut LoaderExtension) -> Status,
    iterate_symbols: unsafe extern "C" fn(u64, VisitSymbol, *mut c_void) -> Status,
    symbol_get_info: GetInfo,
    agent_get_info: GetInfo,
    load_read_index: unsafe extern "C" fn(*const Queue) -> u64,
    load_write_index: unsafe extern "C" fn(*const Queue) -> u64,
    cas_write_index: unsafe extern "C" fn(*const Queue, u64, u64) -> u64,
    signal_store: unsafe extern "C" fn(u64, i64),
}

/// # Safety
/// `T` must be the attribute's type, and `handle` one that `get` takes.
unsafe fn info<T: Default>(get: GetInfo, handle: u64, attribute: u32) -> Option<T> {
    let mut value = T::default();
    // SAFETY: the caller's promise.
    (unsafe { get(handle, attribute, (&raw mut value).cast()) } == HSA_STATUS_SUCCESS).then_some(value)
}

impl Rocr {
    /// The one that `user` is linked to, which is pinned for that.
    pub fn of(user: &Object) -> Option<Self> {
        let user = user.pin()?;
        // SAFETY: each field has the type that ROCr declares for that name.
        unsafe {
            Some(Self {
                signal_create: user.function(c"hsa_amd_signal_create")?,
                signal_destroy: user.function(c"hsa_signal_destroy")?,
                get_dispatch_time: user.function(c"hsa_amd_profiling_get_dispatch_time")?,
                system_get_info: user.function(c"hsa_system_get_info")?,
                get_extension_table: user.function(c"hsa_system_get_major_extension_table")?,
                iterate_symbols: user.function(c"hsa_executable_iterate_symbols")?,
                symbol_get_info: user.function(c"hsa_executable_symbol_get_info")?,
                agent_get_info: user.function(c"hsa_agent_get_info")?,
                load_read_index: user.function(c"hsa_queue_load_read_index_scacquire")?,
                load_write_index: user.function(c"hsa_queue_load_write_index_relaxed")?,
                cas_write_index: user.function(c"hsa_queue_cas_write_index_relaxed")?,
                signal_store: user.function(c"hsa_signal_store_screlease")?,
            })
        }
    }

    /// Makes a signal that is ready for a packet.
    ///
    /// # Safety
    /// See [`Rocr`].
    pub unsafe fn create_signal(&self) -> Option<Signal> {
        let mut handle = 0;
        // SAFETY: the caller's promise, and the pointer is valid.
        let status =
            unsafe { (self.signal_create)(1, 0, ptr::null(), HSA_AMD_SIGNAL_AMD_GPU_ONLY, &mut handle) };
        NonZeroU64::new(handle).filter(|_| status == HSA_STATUS_SUCCESS).map(Signal)
    }

    /// Frees a signal.
    ///
    /// # Safety
    /// See [`Rocr`]. The signal must be in no packet, and is not used again.
    pub unsafe fn destroy_signal(&self, signal: Signal) {
        // SAFETY: the caller's promise.
        unsafe { (self.signal_destroy)(signal.handle()) };
    }

    /// The ticks in a second of [`Rocr::dispatch_ticks`].
    ///
    /// # Safety
    /// See [`Rocr`].
    pub unsafe fn tick_frequency(&self) -> Option<NonZeroU64> {
        let mut frequency = 0_u64;
        // SAFETY: the caller's promise, and that is the attribute's type.
        unsafe { (self.system_get_info)(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, (&raw mut frequency).cast()) };
        NonZeroU64::new(frequency)
    }

    /// When the dispatch that completed `signal` began and ended, in ticks of `CLOCK_BOOTTIME`.
    ///
    /// # Safety
    /// See [`Rocr`]. The signal must exist.
    pub unsafe fn dispatch_ticks(&self, agent: Agent, signal: Signal) -> Option<[u64; 2]> {
        let mut ticks = [0; 2];
        // SAFETY: the caller's promise, and the pointer is valid.
        let status = unsafe { (self.get_dispatch_time)(agent.0, signal.handle(), &mut ticks) };
        (status == HSA_STATUS_SUCCESS).then_some(ticks)
    }

    /// The indices that are reserved in a queue, and that its packet processor has not consumed.
    ///
    /// # Safety
    /// See [`Rocr`].
    pub unsafe fn backlog(&self, queue: &Queue) -> Range<u64> {
        // SAFETY: the caller's promise.
        unsafe { (self.load_read_index)(queue)..(self.load_write_index)(queue) }
    }

    /// Submits a barrier that completes `signal` after all earlier packets. It never waits: like HIP, it leaves the
    /// queue's last slot unused, and returns `None` if no other is free.
    ///
    /// # Safety
    /// See [`Rocr`]. The queue must allow several producers, and the signal must be ready for a packet.
    pub unsafe fn submit_barrier(&self, queue: &Queue, signal: Signal) -> Option<()> {
        // SAFETY: the caller's promise. The slot is written only once it is reserved, and it is known to be free.
        unsafe {
            loop {
                let Range { start, end: index } = self.backlog(queue);
                (index.saturating_sub(start) + 1 < queue.size()).then_some(())?;
                if (self.cas_write_index)(queue, index, index + 1) == index {
                    queue.publish_barrier(index, Some(signal));
                    (self.signal_store)(queue.doorbell(), index as i64);
                    return Some(());
                }
            }
        }
    }

    /// The kernel whose descriptor is at `kernel_object`, which may be any number. It searches a code object's
    /// symbols, so callers keep what they get.
    ///
    /// # Safety
    /// See [`Rocr`].
    pub unsafe fn kernel(&self, kernel_object: u64) -> Option<LoadedKernel> {
        let get = self.symbol_get_info;
        // SAFETY: the caller's promise. Each type is its attribute's, and the name has the room that ROCr asked for.
        unsafe {
            let symbol = self.symbol_at(kernel_object)?;
            let mut name = vec![0_u8; info::<u32>(get, symbol, SYMBOL_INFO_NAME_LENGTH)? as usize + 1];
            (get(symbol, SYMBOL_INFO_NAME, name.as_mut_ptr().cast()) == HSA_STATUS_SUCCESS).then_some(())?;
            let (name, agent) =
                (CStr::from_bytes_until_nul(&name).ok()?, info(get, symbol, SYMBOL_INFO_AGENT)?);
            let name = name.to_string_lossy();
            Some(LoadedKernel {
                // The symbol is that of the kernel's descriptor.
                name: name.strip_suffix(".kd").unwrap_or(&name).to_owned(),
                agent: Agent(agent),
                node: info(self.agent_get_info, agent, HSA_AMD_AGENT_INFO_DRIVER_NODE_ID)?,
                group_bytes: info(get, symbol, SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE)?,
            })
        }
    }

    unsafe fn symbol_at(&self, kernel_object: u64) -> Option<u64> {
        struct Search {
            get: GetInfo,
            kernel_object: u64,
            found: Option<u64>,
        }
        unsafe extern "C" fn visit(_: u64, symbol: u64, search: *mut c_void) -> Status {
            // SAFETY: ROCr passes a valid symbol, and the search that it was given.
            unsafe {
                let Search { get, kernel_object, found } = &mut *search.cast();
                if info(*get, symbol, SYMBOL_INFO_TYPE) != Some(HSA_SYMBOL_KIND_KERNEL)
                    || info(*get, symbol, SYMBOL_INFO_KERNEL_OBJECT) != Some(*kernel_object)
                {
                    return HSA_STATUS_SUCCESS;
                }
                *found = Some(symbol);
            }
            HSA_STATUS_INFO_BREAK
        }
        let (mut loader, mut executable) = (LoaderExtension::default(), 0);
        let mut search = Search { get: self.symbol_get_info, kernel_object, found: None };
        // SAFETY: the caller's promise, and the pointers are valid for what each function writes.
        unsafe {
            (self.get_extension_table)(HSA_EXTENSION_AMD_LOADER, 1, size_of_val(&loader), &mut loader);
            (loader.query_executable?(kernel_object, &mut executable) == HSA_STATUS_SUCCESS).then_some(())?;
            (self.iterate_symbols)(executable, visit, (&raw mut search).cast());
        }
        search.found
    }
}
