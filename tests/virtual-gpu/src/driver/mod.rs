//! The kernel driver's part: one process's memory, events and queues, behind KFD's ioctls.

pub mod abi;
pub mod dmabuf;
pub mod events;
mod extents;
pub mod memory;

use std::ffi::c_void;
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use crate::clock::{self, NS_PER_TICK};
use crate::holds::Holds;
use crate::ledger::Ledger;
use crate::machine::{Machine, Node, VRAM_BYTES};
use crate::processor::{self, Queue};
use crate::shared::{MemoryUsage, Pool, Shared};
use crate::{Errno, lock, settings};
use events::{Events, MAX_EVENTS};
use memory::Memory;

const DOORBELL_BYTES: u64 = 8;
const DOORBELL_PAGE_BYTES: u64 = 8192;
const MAX_QUEUES: usize = (DOORBELL_PAGE_BYTES / DOORBELL_BYTES) as usize;

/// What the driver shares with the command processor, under one lock.
pub struct Resources {
    pub memory: Memory,
    /// Indexed by queue id.
    pub queues: Vec<Option<Queue>>,
}

pub struct Driver {
    /// The process that started it. A forked child has neither its thread nor a right to its memory.
    pid: u32,
    machine: Machine,
    shared: &'static Shared,
    memory_usage: &'static MemoryUsage,
    pub resources: Mutex<Resources>,
    pub events: Events,
    /// The offset of the events' mailboxes. Without one a signal raises no event.
    mailbox_page: u64,
    /// The offset of the first node's doorbells. Nothing reads them: the rings are polled.
    doorbell_pages: u64,
}

impl Driver {
    /// The process's driver, which the first call starts. If it can't start, says why once.
    pub fn get() -> Result<&'static Self, Errno> {
        static DRIVER: OnceLock<Option<&Driver>> = OnceLock::new();
        let start = || Self::start(settings::get()?, Shared::get()?).map_err(crate::print_error).ok();
        DRIVER.get_or_init(start).filter(|driver| driver.pid == std::process::id()).ok_or(libc::ENODEV)
    }

    fn start(settings: &settings::Settings, shared: &'static Shared) -> Result<&'static Self, String> {
        let ledger = match &settings.ledger {
            Some(path) => {
                Ledger::open(path).map_err(|e| format!("VGPU_LEDGER {path:?} can't be opened: {e}"))?
            }
            None => Ledger::default(),
        };
        let holds = Holds::new(settings)?;
        let machine = settings.machine;
        let mut memory = Memory::new().map_err(|e| format!("device memory can't be mapped: {e}"))?;
        let mut reserve = |bytes| memory.reserve(bytes).map_err(|_| "device memory is too small");
        let driver = Box::leak(Box::new(Self {
            pid: std::process::id(),
            machine,
            shared,
            memory_usage: shared
                .register_process()
                .ok_or("too many processes use it, or VGPU_STATE_DIR has no file locks")?,
            mailbox_page: reserve(MAX_EVENTS as u64 * 8)?,
            doorbell_pages: reserve(u64::from(machine.node_count()) * DOORBELL_PAGE_BYTES)?,
            resources: Mutex::new(Resources { memory, queues: Vec::new() }),
            events: Events::new(),
        }));
        processor::spawn(driver, settings, holds, ledger)
            .map_err(|e| format!("its thread can't start: {e}"))?;
        Ok(driver)
    }

    /// A new descriptor to stand for `/dev/kfd` or a render node.
    pub fn open(&self) -> Result<File, Errno> {
        lock(&self.resources).memory.file().try_clone().map_err(|_| libc::EMFILE)
    }

    /// Answers a request, known by its number alone since sizes differ between ROCm releases.
    /// Those that only configure real hardware succeed and do nothing.
    ///
    /// # Safety
    /// `arg` points at the request's argument, and the pointers in that are valid, as KFD demands.
    pub unsafe fn ioctl(&self, number: u8, arg: *mut c_void) -> Result<(), Errno> {
        // SAFETY: the caller's promise. Each arm reads `arg` as its own request's type, or as the
        // first field of that.
        unsafe {
            match number {
                // ROCr offers virtual memory from this version on.
                abi::GET_VERSION => *arg.cast() = abi::Version { major: 1, minor: 15 },
                abi::GET_PROCESS_APERTURES_NEW => self.apertures(&mut *arg.cast()),
                abi::GET_CLOCK_COUNTERS => *arg.cast() = clock_counters(),
                abi::AVAILABLE_MEMORY => *arg.cast() = self.machine.node_vram_bytes(),
                abi::ALLOC_MEMORY_OF_GPU => self.allocate(&mut *arg.cast())?,
                abi::FREE_MEMORY_OF_GPU => lock(&self.resources).memory.free(*arg.cast())?,
                abi::MAP_MEMORY_TO_GPU | abi::UNMAP_MEMORY_FROM_GPU => {
                    let args: &mut abi::MapMemory = &mut *arg.cast();
                    args.n_success = args.n_devices;
                }
                abi::EXPORT_DMABUF => {
                    let args: &mut abi::ExportDmabuf = &mut *arg.cast();
                    args.dmabuf_fd = dmabuf::export(args.handle as u32)?.into_raw_fd();
                }
                abi::CREATE_QUEUE => self.create_queue(&mut *arg.cast())?,
                abi::DESTROY_QUEUE => self.destroy_queue(*arg.cast())?,
                abi::CREATE_EVENT => self.create_event(&mut *arg.cast())?,
                abi::DESTROY_EVENT => self.events.destroy(*arg.cast()),
                abi::SET_EVENT => self.events.raise(*arg.cast()),
                abi::RESET_EVENT => self.events.reset(*arg.cast()),
                abi::WAIT_EVENTS => self.wait_events(&mut *arg.cast())?,
                abi::SET_XNACK_MODE => *arg.cast() = 0_i32,
                abi::SVM => return Err(libc::EINVAL),
                _ => {}
            }
        }
        Ok(())
    }

    fn node(&self, gpu_id: u32) -> Result<Node, Errno> {
        self.machine.node_with_id(gpu_id).ok_or(libc::EINVAL)
    }

    /// # Safety
    /// `args` points at room for as many apertures as it says.
    unsafe fn apertures(&self, args: &mut abi::ProcessApertures) {
        for node in self.machine.nodes().take(args.num_of_nodes as usize) {
            let apertures = abi::DeviceApertures {
                lds_base: 1 << 48,
                lds_limit: (1 << 48) + 0xffff_ffff,
                scratch_base: 2 << 48,
                scratch_limit: (2 << 48) + 0xffff_ffff,
                gpuvm_base: 0x1_0000,
                gpuvm_limit: (1 << 47) - 1,
                gpu_id: node.gpu_id(),
                pad: 0,
            };
            // SAFETY: the index is below the caller's count.
            unsafe { args.apertures.add(node.index as usize).write(apertures) };
        }
        args.num_of_nodes = match args.num_of_nodes {
            0 => self.machine.node_count(),
            room => room.min(self.machine.node_count()),
        };
    }

    fn allocate(&self, args: &mut abi::AllocMemory) -> Result<(), Errno> {
        if args.size > VRAM_BYTES {
            return Err(libc::ENOMEM);
        }
        let usage_counter = |pool| self.node(args.gpu_id).map(|node| self.memory_usage.of(node.device, pool));
        let usage_counter = match args.flags & (abi::ALLOC_VRAM | abi::ALLOC_GTT) {
            abi::ALLOC_VRAM => Some(usage_counter(Pool::Vram)?),
            abi::ALLOC_GTT => Some(usage_counter(Pool::Gtt)?),
            _ => None,
        };
        lock(&self.resources).memory.allocate(args, usage_counter)
    }

    /// # Safety
    /// The ring and its pointers stay mapped until the queue is destroyed.
    unsafe fn create_queue(&self, args: &mut abi::CreateQueue) -> Result<(), Errno> {
        let node = self.node(args.gpu_id)?;
        let Resources { memory, queues } = &mut *lock(&self.resources);
        let id = queues.iter().position(Option::is_none).unwrap_or(queues.len());
        if id == MAX_QUEUES {
            return Err(libc::ENOMEM);
        }
        if args.ring_size == 0 {
            return Err(libc::EINVAL);
        }
        queues.resize_with(queues.len().max(id + 1), || None);
        args.queue_id = id as u32;
        args.doorbell_offset =
            self.doorbell_pages + u64::from(node.index) * DOORBELL_PAGE_BYTES + id as u64 * DOORBELL_BYTES;
        // SAFETY: the caller's promise.
        queues[id] = Some(unsafe { Queue::new(args, node, self.shared.activity(node.device), memory) });
        Ok(())
    }

    fn destroy_queue(&self, id: u32) -> Result<(), Errno> {
        lock(&self.resources).queues.get_mut(id as usize).and_then(Option::take).map(drop).ok_or(libc::EINVAL)
    }

    fn create_event(&self, args: &mut abi::CreateEvent) -> Result<(), Errno> {
        let id = self.events.create(args.auto_reset != 0)?;
        if args.event_type == abi::EVENT_TYPE_MEMORY {
            self.events.watch_for_faults(id);
        }
        args.event_page_offset = self.mailbox_page;
        (args.event_id, args.event_slot_index, args.event_trigger_data) = (id, id, id);
        Ok(())
    }

    /// # Safety
    /// `args` points at as many records as it says.
    unsafe fn wait_events(&self, args: &mut abi::WaitEvents) -> Result<(), Errno> {
        if args.events.is_null() {
            return Err(libc::EFAULT);
        }
        // SAFETY: the caller's promise.
        let waits = unsafe { std::slice::from_raw_parts_mut(args.events, args.num_events as usize) };
        let fired =
            self.events.wait(waits, args.wait_for_all != 0, Duration::from_millis(args.timeout_ms.into()));
        args.wait_result = if fired { abi::WAIT_COMPLETE } else { abi::WAIT_TIMEOUT };
        Ok(())
    }
}

fn clock_counters() -> abi::ClockCounters {
    let ns = clock::now_ns();
    abi::ClockCounters {
        gpu_clock_counter: ns / NS_PER_TICK,
        cpu_clock_counter: ns,
        system_clock_counter: ns,
        system_clock_freq: 1_000_000_000,
    }
}
