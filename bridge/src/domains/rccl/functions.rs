//! The RCCL functions that are traced, and how their arguments map to a [`Request`].

use std::ffi::{c_int, c_uint, c_void};

use rccl_sys::{Comm, Function, UniqueId};
use rocm_otel_model::Pattern;

use super::request::{self, Count, Origin, Request, Transfer};

type Address = *const c_void;

/// Calls the macro `$define` with each function's signature and its request.
macro_rules! with_traced_functions {
    ($define:ident) => {
        $define! {
            ncclAllReduce(from: Address, to: Address, count: usize, kind: c_uint, op: c_uint, comm: Comm, stream: usize)
                => transfer(Pattern::AllReduce, (count, kind), (Some(op), None), (comm, stream));
            ncclAllReduceWithBias(from: Address, to: Address, count: usize, kind: c_uint, op: c_uint, comm: Comm, stream: usize, bias: Address)
                => transfer(Pattern::AllReduce, (count, kind), (Some(op), None), (comm, stream));
            ncclReduceScatter(from: Address, to: Address, count: usize, kind: c_uint, op: c_uint, comm: Comm, stream: usize)
                => transfer(Pattern::ReduceScatter, (count, kind), (Some(op), None), (comm, stream));
            ncclReduce(from: Address, to: Address, count: usize, kind: c_uint, op: c_uint, root: c_int, comm: Comm, stream: usize)
                => transfer(Pattern::Reduce, (count, kind), (Some(op), Some(root)), (comm, stream));
            ncclAllGather(from: Address, to: Address, count: usize, kind: c_uint, comm: Comm, stream: usize)
                => transfer(Pattern::AllGather, (count, kind), (None, None), (comm, stream));
            ncclAllToAll(from: Address, to: Address, count: usize, kind: c_uint, comm: Comm, stream: usize)
                => transfer(Pattern::AllToAll, (count, kind), (None, None), (comm, stream));
            ncclAllToAllv(from: Address, counts: *const usize, offsets: Address, to: Address, their_counts: Address,
                          their_offsets: Address, data_type: c_uint, comm: Comm, stream: usize)
                => uneven(counts, data_type, (comm, stream));
            // From RCCL 2.28 those two are spelt as in NCCL.
            ncclAlltoAll(from: Address, to: Address, count: usize, kind: c_uint, comm: Comm, stream: usize)
                => transfer(Pattern::AllToAll, (count, kind), (None, None), (comm, stream));
            ncclAlltoAllv(from: Address, counts: *const usize, offsets: Address, to: Address, their_counts: Address,
                          their_offsets: Address, data_type: c_uint, comm: Comm, stream: usize)
                => uneven(counts, data_type, (comm, stream));
            ncclBroadcast(from: Address, to: Address, count: usize, kind: c_uint, root: c_int, comm: Comm, stream: usize)
                => transfer(Pattern::Broadcast, (count, kind), (None, Some(root)), (comm, stream));
            ncclBcast(buffer: Address, count: usize, kind: c_uint, root: c_int, comm: Comm, stream: usize)
                => transfer(Pattern::Broadcast, (count, kind), (None, Some(root)), (comm, stream));
            ncclGather(from: Address, to: Address, count: usize, kind: c_uint, root: c_int, comm: Comm, stream: usize)
                => transfer(Pattern::Gather, (count, kind), (None, Some(root)), (comm, stream));
            ncclScatter(from: Address, to: Address, count: usize, kind: c_uint, root: c_int, comm: Comm, stream: usize)
                => transfer(Pattern::Scatter, (count, kind), (None, Some(root)), (comm, stream));
            ncclSend(from: Address, count: usize, kind: c_uint, peer: c_int, comm: Comm, stream: usize)
                => transfer(Pattern::Send, (count, kind), (None, Some(peer)), (comm, stream));
            ncclRecv(to: Address, count: usize, kind: c_uint, peer: c_int, comm: Comm, stream: usize)
                => transfer(Pattern::Receive, (count, kind), (None, Some(peer)), (comm, stream));

            ncclGroupStart() => Request::GroupStart;
            ncclGroupEnd() => Request::GroupEnd;
            ncclGroupSimulateEnd(estimate: Address) => Request::GroupDiscard;

            ncclCommInitRank(created: *const Comm, size: c_int, id: UniqueId, rank: c_int) => shared(created, &id, size, rank);
            ncclCommInitRankConfig(created: *const Comm, size: c_int, id: UniqueId, rank: c_int, config: Address)
                => shared(created, &id, size, rank);
            ncclCommInitRankScalable(created: *const Comm, size: c_int, rank: c_int, count: c_int, ids: *const UniqueId, config: Address)
                // SAFETY: the application passes `count` ids.
                => shared(created, unsafe { ids.as_ref() }.filter(|_| count > 0).unwrap_or(&UniqueId { internal: [0; 128] }), size, rank);
            ncclCommInitAll(handles: *const Comm, count: c_int, devices: Address)
                => Request::Create { handles, origin: Origin::Local(count) };
            ncclCommSplit(parent: Comm, color: c_int, key: c_int, handles: *const Comm, config: Address)
                => Request::Create { handles, origin: Origin::Split(parent, color) };
            ncclCommShrink(parent: Comm, excluded: Address, count: c_int, handles: *const Comm, config: Address, flags: c_int)
                => Request::Create { handles, origin: Origin::Split(parent, 0) };
            ncclCommDestroy(comm: Comm) => Request::End(Pattern::Destroy, comm);
            ncclCommAbort(comm: Comm) => Request::End(Pattern::Abort, comm);
        }
    };
}
pub(crate) use with_traced_functions;

macro_rules! define_requests {
    ($($name:ident($($argument:ident: $type:ty),*) => $request:expr;)*) => {
        /// The functions whose calls are traced.
        pub const TRACED: &[Function] = &[$(Function::$name),*];

        /// Reads a call's request from a structure of its parameters, as rocprofiler-sdk passes them.
        ///
        /// # Safety
        /// `parameters` must be those of a call of `function` that is beginning.
        #[allow(unused_variables)]
        pub unsafe fn request_in(function: Function, parameters: Address) -> Option<Request> {
            match function {
                $(Function::$name => {
                    #[repr(C)]
                    struct Parameters { $($argument: $type),* }
                    // SAFETY: guaranteed by the caller.
                    let Parameters { $($argument),* } = unsafe { parameters.cast::<Parameters>().read() };
                    Some($request)
                })*
                _ => None,
            }
        }
    };
}

with_traced_functions!(define_requests);

/// A call of `pattern` with its count and data type, then its reduction and its root or peer.
pub fn transfer(
    pattern: Pattern,
    (count, data_type): (usize, c_uint),
    (reduction, counterpart): (Option<c_uint>, Option<c_int>),
    (comm, stream): (Comm, usize),
) -> Request {
    let count = Count::Elements(count as u64);
    Request::Transfer(Transfer { pattern, comm, stream, data_type, count, reduction, counterpart })
}

/// An all-to-all that sends each rank a count of its own.
pub fn uneven(counts: *const usize, data_type: c_uint, (comm, stream): (Comm, usize)) -> Request {
    let (pattern, count) = (Pattern::AllToAllV, Count::ForEachRank(counts));
    Request::Transfer(Transfer {
        pattern,
        comm,
        stream,
        data_type,
        count,
        reduction: None,
        counterpart: None,
    })
}

pub fn shared(handles: *const Comm, id: &UniqueId, size: c_int, rank: c_int) -> Request {
    Request::Create { handles, origin: Origin::Shared { id: request::hash(id), size, rank } }
}
