//! Queries about memory. Each is a traced HIP call, and so sets the thread's last error.

use std::ffi::{c_int, c_void};

use crate::call::Handle;
use crate::generated::types::*;
use crate::shapes::element_bytes;
use crate::{Runtime, SUCCESS, Status};

/// The kind of memory at an address. The number is the ordinal of the device that has the memory, or else of the device
/// that was current when it was allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Location {
    /// HIP does not know the address, and takes it for the host's.
    Pageable,
    Pinned(u16),
    Managed(u16),
    Device(u16),
    /// A device's virtual memory on HIP 6, which registers it with all devices, as it does pinned and managed memory.
    SharedDevice(u16),
}

/// The start of `hipPointerAttribute_t`, and more room than HIP writes.
#[derive(Default)]
#[repr(C)]
struct PointerAttributes {
    memory: hipMemoryType,
    device: c_int,
    rest: [u64; 15],
}

impl Runtime {
    /// What lies at `address`. HIP fails for a variable that is not on device 0, unless the two are peers; then this
    /// puts the last error back and takes the variable to be on `likely_device`.
    ///
    /// # Safety
    /// The thread's last call must have succeeded, and the memory must not be freed meanwhile.
    #[inline]
    #[allow(non_upper_case_globals)]
    pub unsafe fn locate(&self, address: *const c_void, likely_device: u16) -> Option<Location> {
        (!address.is_null()).then_some(())?;
        let mut found = PointerAttributes::default();
        // SAFETY: HIP has started, it only looks the address up, and the pointers are valid.
        unsafe {
            let earlier = (self.peek_at_last_error)();
            if (self.pointer_get_attributes)((&raw mut found).cast(), address) != SUCCESS {
                self.restore_last_error(earlier);
                return (found.memory == hipMemoryTypeDevice).then_some(Location::Device(likely_device));
            }
        }
        let device = u16::try_from(found.device).unwrap_or(likely_device);
        Some(match found.memory {
            hipMemoryTypeUnregistered => Location::Pageable,
            hipMemoryTypeHost => Location::Pinned(device),
            hipMemoryTypeManaged => Location::Managed(device),
            _ => Location::Device(device),
        })
    }

    /// Whether an earlier call's failure is still to be read, as it can be from HIP 7 on.
    ///
    /// # Safety
    /// The thread's last call must have succeeded.
    pub unsafe fn has_unread_failure(&self) -> bool {
        // SAFETY: HIP has started, and the pointer is valid. Peeking makes the failure the last call's status.
        unsafe {
            let has_one = (self.peek_at_last_error)() != SUCCESS;
            (self.get_device)(&mut 0);
            has_one
        }
    }

    /// From HIP 7 on a failure is kept until it is read, apart from the status of the last call.
    #[cold]
    unsafe fn restore_last_error(&self, earlier: Status) {
        // SAFETY: HIP has started, and the pointer is valid.
        unsafe {
            if let (SUCCESS, Some(clear)) = (earlier, self.get_last_error) {
                clear();
            }
            (self.get_device)(&mut 0);
        }
    }

    /// The size of an array's elements. Unlike the other queries about arrays, this one does not invalidate a capture.
    ///
    /// # Safety
    /// HIP must have just accepted the array.
    pub unsafe fn element_bytes(&self, array: Handle) -> Option<u64> {
        let mut format = hipChannelFormatDesc { x: 0, y: 0, z: 0, w: 0, f: 0 };
        // SAFETY: the caller's promise, and the pointer is valid.
        let status = unsafe { self.get_channel_desc?(&mut format, array) };
        (status == SUCCESS).then(|| element_bytes(format) as u64)
    }

    /// The size of the allocation, mapping or variable that `address` lies in, or 0 if HIP knows of none, which is a
    /// failure of the call.
    ///
    /// # Safety
    /// HIP must have started.
    pub unsafe fn size_at(&self, address: u64) -> Option<u64> {
        let mut bytes = 0;
        // SAFETY: HIP only looks the address up, and the pointer is valid.
        let status = unsafe { self.mem_ptr_get_info?(address as Handle, &mut bytes) };
        Some(if status == SUCCESS { bytes as u64 } else { 0 })
    }
}
