//! Device memory. One sparse file backs every buffer: the runtime maps parts of it through what
//! it takes for the driver's descriptors, and the device maps all of it.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::abi::{self, AllocMemory};
use super::extents::Extents;
use crate::{Errno, mapping};

const FILE_BYTES: u64 = 1 << 40;
/// The runtime takes an offset of 0 for none.
const FIRST_OFFSET: u64 = 1 << 20;

/// A range of GPU addresses, and where the device finds it.
#[derive(Clone, Copy, Default)]
struct Window {
    address: u64,
    size: u64,
    host: u64,
}

impl Window {
    fn holds(self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size
    }
}

struct Buffer {
    address: u64,
    size: u64,
    /// The counter of used memory that includes this buffer.
    usage_counter: Option<&'static AtomicU64>,
    /// Its part of the file. A user pointer has none.
    extent: Option<Range<u64>>,
}

pub struct Memory {
    file: File,
    base: u64,
    extents: Extents,
    buffers: BTreeMap<u32, Buffer>,
    /// By address, each with the number of its buffer.
    windows: BTreeMap<u64, (u32, Window)>,
    /// The address and the device of each mapping of virtual memory. Devices share one address space here, so
    /// a window lasts until the last of them has unmapped it.
    mappings: BTreeSet<(u64, u32)>,
    last_hit: Cell<Window>,
    last_number: u32,
}

impl Memory {
    pub fn new() -> io::Result<Self> {
        let file = mapping::anonymous_file(c"vgpu")?;
        file.set_len(FILE_BYTES)?;
        Ok(Self {
            base: mapping::map_permanently(&file, FILE_BYTES as usize)? as u64,
            file,
            extents: Extents::new(FIRST_OFFSET..FILE_BYTES),
            buffers: BTreeMap::new(),
            windows: BTreeMap::new(),
            mappings: BTreeSet::new(),
            last_hit: Cell::default(),
            last_number: 0,
        })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Where the device finds a GPU address. One outside every buffer is the host's own.
    pub fn translate<T>(&self, address: u64) -> *mut T {
        let mut window = self.last_hit.get();
        if !window.holds(address) {
            match self.windows.range(..=address).next_back() {
                Some((_, &(_, found))) if found.holds(address) => window = found,
                _ => return address as *mut T,
            }
            self.last_hit.set(window);
        }
        (window.host + (address - window.address)) as *mut T
    }

    /// The same for a whole, aligned `T` that is inside one buffer, and so may be read.
    pub fn find<T>(&self, address: u64) -> Option<*mut T> {
        let (_, &(_, window)) = self.windows.range(..=address).next_back()?;
        let inside = window.holds(address) && window.holds(address + size_of::<T>() as u64 - 1);
        Some(self.translate::<T>(address)).filter(|found| inside && found.is_aligned())
    }

    /// How many of `bytes` from `address` on lie together where the device finds them. Neighbours in virtual
    /// memory need not be neighbours in the file.
    pub fn contiguous(&self, address: u64, bytes: u64) -> u64 {
        match self.windows.range(..=address).next_back() {
            Some((_, &(_, window))) if window.holds(address) => {
                bytes.min(window.address + window.size - address)
            }
            _ => bytes,
        }
    }

    /// The offset of a part of the file that is never given back.
    pub fn reserve(&mut self, bytes: u64) -> Result<u64, Errno> {
        self.extents.take(bytes).map(|extent| extent.start).ok_or(libc::ENOMEM)
    }

    pub fn allocate(
        &mut self,
        args: &mut AllocMemory,
        usage_counter: Option<&'static AtomicU64>,
    ) -> Result<(), Errno> {
        let number = self.last_number.checked_add(1).ok_or(libc::ENOMEM)?;
        let (extent, host) = if args.flags & abi::ALLOC_USERPTR != 0 {
            (None, args.mmap_offset)
        } else {
            let extent = self.extents.take(args.size).ok_or(libc::ENOMEM)?;
            args.mmap_offset = extent.start;
            (Some(extent), self.base + args.mmap_offset)
        };
        let address = args.va_addr;
        if let Some(usage_counter) = usage_counter {
            usage_counter.fetch_add(args.size, Relaxed);
        }
        self.buffers.insert(number, Buffer { address, size: args.size, usage_counter, extent });
        // A buffer for virtual memory has no address until it is mapped.
        if address != 0 {
            self.windows.insert(address, (number, Window { address, size: args.size, host }));
        }
        self.last_hit.take();
        self.last_number = number;
        args.handle = u64::from(args.gpu_id) << 32 | u64::from(number);
        Ok(())
    }

    /// A buffer's part of the file.
    pub fn extent(&self, number: u32) -> Result<Range<u64>, Errno> {
        let buffer = self.buffers.get(&number).ok_or(libc::ENOENT)?;
        buffer.extent.as_ref().map(|extent| extent.start..extent.start + buffer.size).ok_or(libc::EINVAL)
    }

    /// Gives a device `size` bytes of a buffer, from `offset` on, at `address`.
    pub fn map(
        &mut self,
        device: u32,
        number: u32,
        offset: u64,
        size: u64,
        address: u64,
    ) -> Result<(), Errno> {
        let extent = self.extent(number)?;
        let fits = offset.checked_add(size).is_some_and(|end| end <= extent.end - extent.start);
        if !fits || !self.mappings.insert((address, device)) {
            return Err(libc::EINVAL);
        }
        self.windows
            .insert(address, (number, Window { address, size, host: self.base + extent.start + offset }));
        self.last_hit.take();
        Ok(())
    }

    pub fn unmap(&mut self, device: u32, address: u64) -> Result<(), Errno> {
        if !self.mappings.remove(&(address, device)) {
            return Err(libc::ENOENT);
        }
        if self.mappings.range((address, 0)..=(address, u32::MAX)).next().is_none() {
            self.windows.remove(&address);
            self.last_hit.take();
        }
        Ok(())
    }

    pub fn free(&mut self, handle: u64) -> Result<(), Errno> {
        let number = handle as u32;
        let buffer = self.buffers.remove(&number).ok_or(libc::EINVAL)?;
        if self.windows.get(&buffer.address).is_some_and(|&(owner, _)| owner == number) {
            self.windows.remove(&buffer.address);
        }
        self.last_hit.take();
        if let Some(usage_counter) = buffer.usage_counter {
            usage_counter.fetch_sub(buffer.size, Relaxed);
        }
        if let Some(extent) = buffer.extent {
            let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
            let (start, length) = (extent.start as i64, (extent.end - extent.start) as i64);
            // SAFETY: takes no pointer, and zeroes a range that no buffer uses any more.
            unsafe { libc::fallocate(self.file.as_raw_fd(), mode, start, length) };
            self.extents.give_back(extent);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(va_addr: u64, mmap_offset: u64, flags: u32) -> AllocMemory {
        AllocMemory { va_addr, size: 4096, handle: 0, mmap_offset, gpu_id: 41_000, flags }
    }

    #[test]
    fn an_address_leads_into_its_buffer_until_that_is_freed() {
        let mut memory = Memory::new().unwrap();
        let mut pinned = request(0x10_000, 0x77_000, abi::ALLOC_USERPTR);
        memory.allocate(&mut pinned, None).unwrap();
        let found = [0xffff, 0x10_fff, 0x11_000].map(|address| memory.translate::<u8>(address) as u64);
        assert_eq!(found, [0xffff, 0x77_fff, 0x11_000]);
        memory.free(pinned.handle).unwrap();
        assert_eq!(memory.translate::<u8>(0x10_fff) as u64, 0x10_fff);
        assert_eq!(memory.free(pinned.handle), Err(libc::EINVAL));
    }

    #[test]
    fn virtual_memory_leads_into_its_buffer_until_every_device_has_unmapped_it() {
        let mut memory = Memory::new().unwrap();
        let mut buffer = request(0, 0, 0);
        memory.allocate(&mut buffer, None).unwrap();
        assert!(memory.translate::<u8>(0).is_null());
        let number = buffer.handle as u32;
        assert_eq!(memory.map(0, number, 1024, 4096, 0x10_000), Err(libc::EINVAL));
        for device in [0, 1] {
            memory.map(device, number, 1024, 2048, 0x10_000).unwrap();
        }
        assert_eq!(memory.contiguous(0x10_010, 4096), 2048 - 0x10);
        for device in [0, 1] {
            assert_eq!(memory.translate::<u8>(0x10_001) as u64, memory.base + buffer.mmap_offset + 1025);
            memory.unmap(device, 0x10_000).unwrap();
        }
        assert_eq!(memory.translate::<u8>(0x10_001) as u64, 0x10_001);
        assert_eq!(memory.unmap(0, 0x10_000), Err(libc::ENOENT));
    }

    #[test]
    fn reused_memory_starts_as_zeros() {
        let mut memory = Memory::new().unwrap();
        for _ in 0..2 {
            let mut buffer = request(0x10_000, 0, 0);
            memory.allocate(&mut buffer, None).unwrap();
            assert_eq!(buffer.mmap_offset, FIRST_OFFSET);
            // SAFETY: the address is in the buffer just allocated.
            assert_eq!(unsafe { memory.translate::<u8>(0x10_000).replace(7) }, 0);
            memory.free(buffer.handle).unwrap();
        }
    }
}
