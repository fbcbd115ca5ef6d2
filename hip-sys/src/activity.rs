//! The record of a finished GPU operation. CLR declares it in `prof_protocol.h`, which is not installed,
//! and fills it in `activity.cpp`.

use std::ffi::{CStr, c_char};
use std::mem::offset_of;

use crate::Direction;

/// `activity_record_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct ActivityRecord {
    /// [`DOMAIN_OPS`](crate::DOMAIN_OPS).
    pub domain: u32,
    /// For [`Command::of`] and `hipGetCmdName`.
    pub kind: u32,
    /// The callback's operation.
    pub operation: u32,
    /// The id of the call that queued it, or 0.
    pub correlation_id: u64,
    /// `CLOCK_BOOTTIME`.
    pub begin_ns: u64,
    /// `CLOCK_BOOTTIME`.
    pub end_ns: u64,
    /// The KFD node number, not HIP's ordinal.
    pub device: i32,
    /// The index of HIP's queue on that device.
    pub queue: u64,
    /// A union of the kernel's name and a number of bytes; zero for kinds that have neither.
    name_or_bytes: usize,
}

const _: () = {
    assert!(size_of::<ActivityRecord>() == 64);
    assert!(offset_of!(ActivityRecord, kind) == 4);
    assert!(offset_of!(ActivityRecord, operation) == 8);
    assert!(offset_of!(ActivityRecord, correlation_id) == 16);
    assert!(offset_of!(ActivityRecord, begin_ns) == 24);
    assert!(offset_of!(ActivityRecord, end_ns) == 32);
    assert!(offset_of!(ActivityRecord, device) == 40);
    assert!(offset_of!(ActivityRecord, queue) == 48);
    assert!(offset_of!(ActivityRecord, name_or_bytes) == 56);
};

// OpenCL's CL_COMMAND_* numbers. ROCclr's own kinds, such as stream waits, never yield a record.
const NDRANGE_KERNEL: u32 = 0x11F0;
const TASK: u32 = 0x11F1;
const READ_BUFFER: u32 = 0x11F3;
const WRITE_BUFFER: u32 = 0x11F4;
const COPY_BUFFER: u32 = 0x11F5;
const READ_IMAGE: u32 = 0x11F6;
const WRITE_IMAGE: u32 = 0x11F7;
const COPY_IMAGE: u32 = 0x11F8;
const COPY_IMAGE_TO_BUFFER: u32 = 0x11F9;
const COPY_BUFFER_TO_IMAGE: u32 = 0x11FA;
const READ_BUFFER_RECT: u32 = 0x1201;
const WRITE_BUFFER_RECT: u32 = 0x1202;
const COPY_BUFFER_RECT: u32 = 0x1203;
const FILL_BUFFER: u32 = 0x1207;
const FILL_IMAGE: u32 = 0x1208;

/// What a record is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// A kernel, launched by itself or by a graph. From 6.4, a graph's copies and fills can arrive as
    /// HIP's own kernels, whose names start with `__amd_rocclr_`.
    Kernel,
    /// A copy. The kind gives no direction between two of HIP's own buffers: although HIP names that
    /// "device to device", either can be pinned host memory.
    Copy(Option<Direction>),
    /// A fill.
    Fill,
    /// A marker, or a kind that is not known.
    Other,
}

impl Command {
    /// From [`ActivityRecord::kind`].
    #[inline]
    pub fn of(kind: u32) -> Self {
        match kind {
            NDRANGE_KERNEL | TASK => Self::Kernel,
            READ_BUFFER | READ_BUFFER_RECT | READ_IMAGE => Self::Copy(Some(Direction::DeviceToHost)),
            WRITE_BUFFER | WRITE_BUFFER_RECT | WRITE_IMAGE => Self::Copy(Some(Direction::HostToDevice)),
            COPY_IMAGE => Self::Copy(Some(Direction::DeviceToDevice)),
            COPY_BUFFER | COPY_BUFFER_RECT | COPY_IMAGE_TO_BUFFER | COPY_BUFFER_TO_IMAGE => Self::Copy(None),
            FILL_BUFFER | FILL_IMAGE => Self::Fill,
            _ => Self::Other,
        }
    }
}

impl ActivityRecord {
    /// What it is of.
    #[inline]
    pub fn command(&self) -> Command {
        Command::of(self.kind)
    }

    /// A kernel's mangled name. For a graph's kernel the text lives only as long as the callback, and its
    /// address is reused for other names: the address is no key for a cache.
    ///
    /// # Safety
    /// The callback that was given this record must still be running.
    #[inline]
    pub unsafe fn kernel_name(&self) -> Option<&CStr> {
        let named = self.command() == Command::Kernel && self.name_or_bytes != 0;
        // SAFETY: for kernels HIP stores a C string that outlives the callback.
        named.then(|| unsafe { CStr::from_ptr(self.name_or_bytes as *const c_char) })
    }

    /// The size of a copy or fill. HIP gives none for arrays, nor for most copies to or from pinned host
    /// memory: it changes their kind to say the direction, and then reports 0. The call's arguments have it.
    #[inline]
    pub fn bytes(&self) -> Option<u64> {
        let sized = matches!(self.kind, READ_BUFFER..=COPY_BUFFER | READ_BUFFER_RECT..=COPY_BUFFER_RECT | FILL_BUFFER);
        (sized && self.name_or_bytes != 0).then_some(self.name_or_bytes as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(kind: u32, name_or_bytes: usize) -> ActivityRecord {
        let (correlation_id, begin_ns, end_ns, device, queue) = (1, 2, 3, 4, 5);
        ActivityRecord {
            domain: 2,
            kind,
            operation: 0,
            correlation_id,
            begin_ns,
            end_ns,
            device,
            queue,
            name_or_bytes,
        }
    }

    #[test]
    fn no_kind_has_both_a_name_and_a_size() {
        let (mut named, mut sized) = (0, 0);
        for kind in 0..0x5000 {
            let record = record(kind, c"gemm".as_ptr() as usize);
            // SAFETY: the name is static.
            let name = unsafe { record.kernel_name() };
            assert!(name.is_none() || record.bytes().is_none(), "{kind:#x}");
            named += usize::from(name == Some(c"gemm"));
            sized += usize::from(record.bytes().is_some());
        }
        assert_eq!((named, sized), (2, 7));
    }

    #[test]
    fn an_unset_union_is_neither_a_name_nor_a_size() {
        // SAFETY: there is no name to outlive.
        assert!(unsafe { record(TASK, 0).kernel_name().is_none() });
        assert_eq!(record(READ_IMAGE, 0).bytes(), None);
        assert_eq!(record(WRITE_BUFFER, 0).bytes(), None);
    }
}
