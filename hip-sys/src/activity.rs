//! The record of a finished GPU operation. CLR declares it in `prof_protocol.h`, which is not installed,
//! and fills it in `activity.cpp`.

use std::ffi::{CStr, c_char};
use std::mem::offset_of;

use crate::{DOMAIN_OPS, Direction, OP_COPY, OP_DISPATCH, Runtime};

/// `activity_record_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct ActivityRecord {
    /// [`DOMAIN_OPS`](crate::DOMAIN_OPS).
    pub domain: u32,
    /// For `hipGetCmdName`.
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

// OpenCL's CL_COMMAND_* numbers.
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

/// The kind of operation that a record describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// A kernel that is a command of its own.
    Kernel,
    /// A kernel from a graph's stored packets. From 6.4, a graph's copies and fills can arrive as HIP's own kernels,
    /// whose names start with `__amd_rocclr_`.
    GraphKernel,
    /// A copy. The kind gives no direction between two of HIP's own buffers: although HIP names that
    /// "device to device", either can be pinned host memory.
    Copy(Option<Direction>),
    /// A fill.
    Fill,
    /// A marker, a barrier, a stream's wait or write, or a kind that is not known.
    Other,
}

impl Command {
    /// `name` gives what `hipGetCmdName` calls the kind. The numbers of ROCclr's own kinds are not fixed.
    #[inline]
    fn of(kind: u32, operation: u32, name: impl FnOnce() -> Option<&'static str>) -> Self {
        match (kind, operation) {
            (NDRANGE_KERNEL, OP_DISPATCH) => Self::Kernel,
            (TASK, OP_DISPATCH) => Self::GraphKernel,
            (_, operation) if operation != OP_COPY => Self::Other,
            (READ_BUFFER | READ_BUFFER_RECT | READ_IMAGE, _) => Self::Copy(Some(Direction::DeviceToHost)),
            (WRITE_BUFFER | WRITE_BUFFER_RECT | WRITE_IMAGE, _) => Self::Copy(Some(Direction::HostToDevice)),
            (COPY_IMAGE, _) => Self::Copy(Some(Direction::DeviceToDevice)),
            (COPY_BUFFER | COPY_BUFFER_RECT | COPY_IMAGE_TO_BUFFER | COPY_BUFFER_TO_IMAGE, _) => {
                Self::Copy(None)
            }
            (FILL_BUFFER | FILL_IMAGE, _) => Self::Fill,
            _ => match name() {
                Some("BatchReadBuffer") => Self::Copy(Some(Direction::DeviceToHost)),
                Some("BatchWriteBuffer") => Self::Copy(Some(Direction::HostToDevice)),
                Some("BatchCopyBuffer") => Self::Copy(None),
                _ => Self::Other,
            },
        }
    }
}

/// Linux maps nothing below this.
const LOWEST_ADDRESS: usize = 1 << 16;

impl ActivityRecord {
    /// Whether it can be a record of `operation` in this layout. If a release added or removed a member, a time would
    /// be read as the device or the queue, or one of those as the name.
    #[inline]
    pub fn is_plausible(&self, operation: u32) -> bool {
        let has_bad_name =
            matches!(self.kind, NDRANGE_KERNEL | TASK) && (1..LOWEST_ADDRESS).contains(&self.name_or_bytes);
        (self.domain, self.operation) == (DOMAIN_OPS, operation)
            && u16::try_from(self.device).is_ok()
            && u32::try_from(self.queue).is_ok()
            && !has_bad_name
    }

    /// The kind of operation that it describes.
    #[inline]
    pub fn command(&self, runtime: &Runtime) -> Command {
        Command::of(self.kind, self.operation, || runtime.command_name(self.kind))
    }

    /// The name of a kernel. It is mangled, except perhaps in a later release's graphs. For a graph's kernel the text
    /// lives only as long as the callback, and its address is reused for other names, so the address must not be a
    /// cache's key.
    ///
    /// # Safety
    /// The callback that was given this record must still be running.
    #[inline]
    pub unsafe fn kernel_name(&self) -> Option<&CStr> {
        let command = Command::of(self.kind, self.operation, || None);
        let named = matches!(command, Command::Kernel | Command::GraphKernel) && self.name_or_bytes != 0;
        // SAFETY: for kernels HIP stores a C string that outlives the callback.
        named.then(|| unsafe { CStr::from_ptr(self.name_or_bytes as *const c_char) })
    }

    /// Whether it says that it is of one range, to or from the host. Such a record without a size is of pinned memory,
    /// which HIP copies in one piece.
    #[inline]
    pub fn is_linear_copy(&self) -> bool {
        matches!(self.kind, READ_BUFFER | WRITE_BUFFER)
    }

    /// The size of a copy or fill whose record is of this `command`, or a batch's total. HIP gives none for arrays, nor
    /// for most copies to or from pinned host memory: it changes their kind to say the direction, and then reports 0.
    /// The call's arguments have it.
    #[inline]
    pub fn bytes(&self, command: Command) -> Option<u64> {
        let sized = matches!(command, Command::Copy(_) | Command::Fill)
            && !matches!(self.kind, READ_IMAGE..=COPY_BUFFER_TO_IMAGE | FILL_IMAGE);
        (sized && self.name_or_bytes != 0).then_some(self.name_or_bytes as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::OP_BARRIER;

    /// A record, and what it is of in a release that calls its kind `name`.
    fn record(
        kind: u32,
        operation: u32,
        name: &'static str,
        name_or_bytes: usize,
    ) -> (ActivityRecord, Command) {
        let (correlation_id, begin_ns, end_ns, device, queue) = (1, 2, 3, 4, 5);
        let record = ActivityRecord {
            domain: 2,
            kind,
            operation,
            correlation_id,
            begin_ns,
            end_ns,
            device,
            queue,
            name_or_bytes,
        };
        (record, Command::of(kind, operation, || Some(name)))
    }

    #[test]
    fn no_kind_has_both_a_name_and_a_size() {
        let (mut named, mut sized) = (0, 0);
        for (kind, operation) in
            (0..0x5000).flat_map(|kind| [OP_DISPATCH, OP_COPY, OP_BARRIER].map(|it| (kind, it)))
        {
            let (record, command) =
                record(kind, operation, "Unknown command kind", c"gemm".as_ptr() as usize);
            // SAFETY: the name is static.
            let name = unsafe { record.kernel_name() };
            assert!(name.is_none() || record.bytes(command).is_none(), "{kind:#x}");
            named += usize::from(name == Some(c"gemm"));
            sized += usize::from(record.bytes(command).is_some());
        }
        assert_eq!((named, sized), (2, 7));
    }

    #[test]
    fn an_unset_union_is_neither_a_name_nor_a_size() {
        let (kernel, _) = record(TASK, OP_DISPATCH, "Task", 0);
        // SAFETY: there is no name to outlive.
        assert!(unsafe { kernel.kernel_name().is_none() });
        for (copy, command) in [READ_IMAGE, WRITE_BUFFER].map(|kind| record(kind, OP_COPY, "", 0)) {
            assert_eq!(copy.bytes(command), None);
        }
    }

    #[test]
    fn a_batch_of_copies_is_a_copy_of_its_total_whatever_its_number() {
        for (kind, name, direction) in [
            (0x4504, "BatchCopyBuffer", None),
            (0x4777, "BatchWriteBuffer", Some(Direction::HostToDevice)),
            (0x4505, "BatchReadBuffer", Some(Direction::DeviceToHost)),
        ] {
            let (batch, command) = record(kind, OP_COPY, name, 4_096);
            assert_eq!((command, batch.bytes(command)), (Command::Copy(direction), Some(4_096)));
        }
    }

    #[test]
    fn barriers_and_a_streams_waits_and_writes_are_no_work() {
        for (kind, operation, name) in [
            (TASK, OP_BARRIER, "Task"),
            (0, OP_BARRIER, "InternalMarker"),
            (0x4501, OP_DISPATCH, "StreamWait"),
            (0x4502, OP_DISPATCH, "StreamWrite"),
            (0x4503, OP_DISPATCH, "BatchStreamOp"),
        ] {
            assert_eq!(record(kind, operation, name, 0).1, Command::Other, "{name}");
        }
    }
}
