//! A call's arguments, in one form for all the variants of a function.

use std::ffi::c_void;

/// How a launch names its kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// What was passed as the host stub's address, for `hipKernelNameRefByPtr`, which may not know it.
    Stub(*const c_void),
    /// A `hipFunction_t`, for `hipKernelNameRef` if the launch succeeded.
    Function(*mut c_void),
    /// It is null, or in a structure that may not be read.
    Unknown,
}

impl Kernel {
    /// The address that identifies the kernel, or 0 if it is unknown.
    #[inline(always)]
    pub fn address(self) -> usize {
        match self {
            Self::Stub(stub) => stub.addr(),
            Self::Function(function) => function.addr(),
            Self::Unknown => 0,
        }
    }
}

/// Just enough of a launch to compare it with an earlier one. It fits in two registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launched {
    /// The address in its [`Kernel`], or 0.
    pub kernel: usize,
    /// Dynamic shared memory for each workgroup.
    pub shared_bytes: u32,
}

impl From<Arguments> for Launched {
    #[inline(always)]
    fn from(arguments: Arguments) -> Self {
        match arguments {
            Arguments::Launch { kernel, shared_bytes, .. } => Self { kernel: kernel.address(), shared_bytes },
            _ => Self { kernel: 0, shared_bytes: 0 },
        }
    }
}

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Direction {
    HostToHost,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
}

impl Direction {
    /// The direction of a copy, given which of its ends are on the host.
    #[inline]
    pub fn between(from_host: bool, to_host: bool) -> Self {
        match (from_host, to_host) {
            (true, true) => Self::HostToHost,
            (true, false) => Self::HostToDevice,
            (false, true) => Self::DeviceToHost,
            (false, false) => Self::DeviceToDevice,
        }
    }
}

/// Where an allocation lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Memory {
    Device,
    Host,
    Managed,
}

/// What kind of allocation it is, which decides its device and how long it lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocator {
    /// Memory of the current device.
    Plain,
    /// Memory from a pool, which may be any device's. In a capture it is only a node.
    Pool,
    /// An array on the current device.
    Array,
    /// `hipMemCreate`'s, on the device with this ordinal. It lives while it has a handle or a mapping.
    Virtual(i32),
}

/// The arguments that matter. A handle that a failed call was to create is null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Arguments {
    /// `grid` and `workgroup` are in work-items, and zero if the call does not give them. A launch on several
    /// devices is described by its first.
    Launch {
        kernel: Kernel,
        grid: [u32; 3],
        workgroup: [u32; 3],
        shared_bytes: u32,
    },
    /// `kind` is what the caller declared or the function implies; `hipMemcpyDefault` gives none. A batch
    /// gives its total.
    Copy {
        bytes: Option<u64>,
        kind: Option<Direction>,
    },
    Fill {
        bytes: u64,
    },
    /// `address` is what the matching [`Free`](Self::Free) will give: for arrays and virtual memory, the
    /// handle. `bytes` is what was asked for, with the pitch's padding if the call succeeded.
    Allocate {
        address: *mut c_void,
        bytes: u64,
        memory: Memory,
        allocator: Allocator,
    },
    Free {
        address: *mut c_void,
    },
    /// Releases one handle of virtual memory.
    Release {
        handle: *mut c_void,
    },
    /// Takes another handle of virtual memory, which has the same value.
    Retain {
        handle: *mut c_void,
    },
    Map {
        address: *mut c_void,
        bytes: u64,
        handle: *mut c_void,
    },
    Unmap {
        address: *mut c_void,
        bytes: u64,
    },
    /// The address of a variable on the current device.
    Variable {
        address: *mut c_void,
    },
    /// The executable graph that was made, launched, changed or destroyed.
    Graph {
        exec: *mut c_void,
    },
    Event {
        event: *mut c_void,
    },
    Device {
        ordinal: i32,
    },
    None,
}
