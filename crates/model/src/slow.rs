//! Why a step or a request was slow, and the kinds of call that this is told from.

use std::ops::{Index, IndexMut};

crate::named_enum! {
    /// The values of `rocm.slow.cause`: how the time over the baseline was spent.
    SlowCause {
        /// With the GPU idle and the thread outside HIP.
        Host = "host",
        /// The same, in a garbage collector.
        Gc = "gc",
        /// In copies, or in calls that were blocked on them.
        Copy = "copy",
        /// In allocating or freeing memory.
        Allocation = "allocation",
        /// In compiling or loading code, or instantiating a graph.
        Compilation = "compilation",
        /// In the same kernels, which ran longer.
        Kernel = "kernel",
        /// In kernels that the baseline lacks or has fewer of.
        MoreWork = "more_work",
        /// Behind other work on the GPU.
        Queue = "queue",
        /// Waiting for other ranks.
        Collective = "collective",
        /// In kernels, while the device reported throttling.
        Throttling = "throttling",
        /// Nothing that was recorded explains half of it.
        Unknown = "unknown",
    }
}

/// A value for each cause, indexed by it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PerCause<T>(pub [T; SlowCause::ALL.len()]);

impl<T> Index<SlowCause> for PerCause<T> {
    type Output = T;

    fn index(&self, cause: SlowCause) -> &T {
        &self.0[cause as usize]
    }
}

impl<T> IndexMut<SlowCause> for PerCause<T> {
    fn index_mut(&mut self, cause: SlowCause) -> &mut T {
        &mut self.0[cause as usize]
    }
}

/// What a thread does while it is in a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum CallKind {
    Synchronize,
    Copy,
    Allocation,
    Compilation,
    Other,
}

impl CallKind {
    /// Every kind, in the order of the discriminants.
    pub const ALL: [Self; 5] =
        [Self::Synchronize, Self::Copy, Self::Allocation, Self::Compilation, Self::Other];

    /// The kind of HIP's `function`.
    pub fn of(function: &str) -> Self {
        const ALLOCATION: [&str; 10] = [
            "Malloc",
            "Alloc",
            "Free",
            "HostRegister",
            "HostUnregister",
            "MemCreate",
            "MemRelease",
            "MemMap",
            "MemUnmap",
            "MemPoolTrim",
        ];
        const COMPILATION: [&str; 6] =
            ["ModuleLoad", "LibraryLoad", "hipLink", "hiprtc", "GraphInstantiate", "GraphUpload"];
        let has = |parts: &[&str]| parts.iter().any(|part| function.contains(part));
        match function {
            _ if has(&COMPILATION) => Self::Compilation,
            _ if has(&["Graph"]) => Self::Other,
            _ if has(&["Synchronize"]) => Self::Synchronize,
            _ if has(&["Memcpy", "Memset", "MemPrefetch"]) => Self::Copy,
            _ if has(&ALLOCATION) => Self::Allocation,
            _ => Self::Other,
        }
    }

    /// The cause of the time in such a call during which none of the caller's work is running. A thread that waits then
    /// is waiting for other work.
    pub fn cause(self) -> SlowCause {
        match self {
            Self::Synchronize => SlowCause::Queue,
            Self::Copy => SlowCause::Copy,
            Self::Allocation => SlowCause::Allocation,
            Self::Compilation => SlowCause::Compilation,
            Self::Other => SlowCause::Unknown,
        }
    }
}
