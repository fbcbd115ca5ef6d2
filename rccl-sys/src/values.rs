//! The values that RCCL's calls take and return.

use std::ffi::{c_uint, c_void};

use crate::generated::*;

/// `ncclComm_t`.
pub type Comm = *mut c_void;
/// `ncclUniqueId`, which is passed by value.
pub type UniqueId = ncclUniqueId;
/// `ncclResult_t`.
pub type Status = ncclResult_t;

/// The call has succeeded.
pub const SUCCESS: Status = ncclSuccess;
/// The call can't be made.
pub const INVALID_USAGE: Status = ncclInvalidUsage;
/// A non-blocking communicator goes on with the call on a thread of its own.
pub const IN_PROGRESS: Status = ncclInProgress;
/// Stands for the status of a call that unwinding has ended. RCCL has no such status.
pub const UNWOUND: Status = Status::MAX;

/// The name of a status, if it is a failure.
#[allow(non_upper_case_globals)]
pub fn failure(status: Status) -> Option<&'static str> {
    Some(match status {
        ncclSuccess | ncclInProgress => return None,
        ncclUnhandledCudaError => "ncclUnhandledCudaError",
        ncclSystemError => "ncclSystemError",
        ncclInternalError => "ncclInternalError",
        ncclInvalidArgument => "ncclInvalidArgument",
        ncclInvalidUsage => "ncclInvalidUsage",
        ncclRemoteError => "ncclRemoteError",
        UNWOUND => "exception",
        _ => "ncclUnknownError",
    })
}

/// The name of an `ncclRedOp_t`. The only others that an application can make scale before they sum.
#[allow(non_upper_case_globals)]
pub fn reduction(operator: c_uint) -> &'static str {
    match operator {
        ncclSum => "sum",
        ncclProd => "prod",
        ncclMax => "max",
        ncclMin => "min",
        ncclAvg => "avg",
        _ => "pre_mul_sum",
    }
}

/// An `ncclDataType_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataType {
    /// Such as `float32`.
    pub name: &'static str,
    /// The size of an element.
    pub bytes: u8,
}

/// With the names that a profiler is given. Before 2.28 that of `ncclUint8`, alone, is "Unknown".
const DATA_TYPES: [(ncclDataType_t, &str, u8, &[&str]); 12] = [
    (ncclFloat32, "float32", 4, &["ncclFloat32"]),
    (ncclBfloat16, "bfloat16", 2, &["ncclBfloat16"]),
    (ncclFloat16, "float16", 2, &["ncclFloat16"]),
    (ncclInt8, "int8", 1, &["ncclInt8"]),
    (ncclUint8, "uint8", 1, &["ncclUint8", "Unknown"]),
    (ncclInt32, "int32", 4, &["ncclInt32"]),
    (ncclUint32, "uint32", 4, &["ncclUint32"]),
    (ncclInt64, "int64", 8, &["ncclInt64"]),
    (ncclUint64, "uint64", 8, &["ncclUint64"]),
    (ncclFloat64, "float64", 8, &["ncclFloat64"]),
    (ncclFloat8e4m3, "float8_e4m3", 1, &["ncclFloat8e4m3"]),
    (ncclFloat8e5m2, "float8_e5m2", 1, &["ncclFloat8e5m2"]),
];

impl DataType {
    /// From a call's argument.
    pub fn of(number: c_uint) -> Option<Self> {
        DATA_TYPES.iter().find(|(its, ..)| *its == number).map(|&(_, name, bytes, _)| Self { name, bytes })
    }

    /// From a profiler's event.
    pub fn named(text: &[u8]) -> Option<Self> {
        let known = DATA_TYPES.iter().find(|(.., names)| names.iter().any(|name| name.as_bytes() == text));
        known.map(|&(_, name, bytes, _)| Self { name, bytes })
    }
}

/// The kinds of RCCL's own kernels, by their mangled names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// It runs a plan, which RCCL reports to a profiler plugin.
    Planned,
    /// It runs one of MSCCL's algorithms.
    Msccl,
    /// It reads its peers' buffers directly (DDA), outside any plan.
    Dda {
        /// RCCL's word for how.
        protocol: &'static str,
    },
}

impl Kernel {
    /// The kind of the kernel with this name, if it is RCCL's.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim_start_matches("_Z").trim_start_matches(|it: char| it.is_ascii_digit());
        let planned =
            ["ncclDevKernel", "ncclSymDevKernel", "ncclKernel", "rccl_main_kernel", "rcclGenericKernel"];
        if planned.iter().any(|prefix| name.starts_with(prefix)) {
            return Some(Self::Planned);
        }
        if name.starts_with("mscclKernel") {
            return Some(Self::Msccl);
        }
        // Their namespace differs between releases.
        let direct = ["ddaAllReduce", "ddaAllGather", "ddaReduceScatter", "ddaAllToAll", "ddaBroadcast"];
        let variant = direct.iter().find_map(|function| Some(name.split_once(function)?.1))?;
        let protocol = ["LL128", "LL"].into_iter().find(|protocol| variant.contains(protocol));
        Some(Self::Dda { protocol: protocol.unwrap_or("SIMPLE") })
    }
}
