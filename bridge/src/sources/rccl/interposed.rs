//! The `nccl*` functions that the library exports, in front of RCCL's.

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};

use rccl_sys::{Comm, Function, INVALID_USAGE, Route, Status, UniqueId};
use rocm_otel_pipeline::Pattern;

use super::request::{self, Count, Origin, Request, Transfer};
use super::{calls, local};
use crate::bridge::Bridge;
use crate::guard::contain;

type Address = *const c_void;

thread_local! {
    /// The function that the call which is beginning is to reach.
    static REAL: Cell<Address> = const { Cell::new(std::ptr::null()) };
}

/// Chooses where a call goes on: to `traced`, or straight to RCCL.
extern "C" fn dispatch(caller: Address, function: usize, traced: Address) -> Address {
    extern "C" fn absent() -> Status {
        INVALID_USAGE
    }
    let choose = || {
        let (function, own) = (*Function::ALL.get(function)?, Route::of(caller));
        // After a tail call, the return address is no longer RCCL's.
        let outer = |state: &mut local::State| match state.current {
            Some(_) => Some(state.route),
            None => {
                state.route = own;
                None
            }
        };
        match (!own.is_rccl() && !Bridge::is_forked()).then(|| local::with(outer)).flatten() {
            Some(None) => own.address(function).map(|real| REAL.set(real)).map(|()| traced),
            outer => outer.flatten().unwrap_or(own).address(function),
        }
    };
    contain(None, choose).unwrap_or(absent as Address)
}

/// Exports each function. Its entry passes the return address to [`dispatch`], which Rust has no other
/// stable way to read, and jumps on with the arguments as they were. All of them are integers or in memory.
macro_rules! interpose {
    ($($name:ident($($argument:ident: $type:ty),*) => $request:expr;)*) => {
        /// The functions whose calls are traced.
        pub const TRACED: &[Function] = &[$(Function::$name),*];

        /// What a call asks for, from a structure of its parameters, as rocprofiler-sdk has them.
        ///
        /// # Safety
        /// `parameters` must be those of a call of `function` that is beginning.
        #[allow(unused_variables)]
        pub unsafe fn request_in(function: Function, parameters: Address) -> Option<Request> {
            match function {
                $(Function::$name => {
                    #[repr(C)]
                    struct Parameters { $($argument: $type),* }
                    // SAFETY: the caller's promise.
                    let Parameters { $($argument),* } = unsafe { parameters.cast::<Parameters>().read() };
                    Some($request)
                })*
                _ => None,
            }
        }

        $(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            // A thread that waits for its peers may be cancelled, which unwinds through here.
            unsafe extern "C-unwind" fn traced($($argument: $type),*) -> Status {
                let real = REAL.get();
                contain((), || calls::enter(Function::$name, $request));
                // SAFETY: this is the call that the application made, with RCCL's types, and RCCL needs
                // its pointers to be as valid as `exit` does.
                unsafe {
                    let status = std::mem::transmute::<Address, unsafe extern "C-unwind" fn($($type),*) -> Status>(real)($($argument),*);
                    contain((), || calls::exit(status));
                    status
                }
            }
            std::arch::naked_asm!(
                ".cfi_startproc",
                "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax",
                ".cfi_adjust_cfa_offset 56",
                "mov rdi, [rsp + 56]; mov esi, {function}; lea rdx, [rip + {traced}]; call {dispatch}",
                "pop r11; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
                ".cfi_adjust_cfa_offset -56",
                "jmp rax",
                ".cfi_endproc",
                function = const Function::$name as usize,
                traced = sym traced,
                dispatch = sym dispatch,
            )
        }
    )*};
}

/// A call of `pattern` with its count and data type, then its reduction and its root or peer.
fn transfer(
    pattern: Pattern,
    (count, data_type): (usize, c_uint),
    (reduction, counterpart): (Option<c_uint>, Option<c_int>),
    (comm, stream): (Comm, usize),
) -> Request {
    Request::Transfer(Transfer {
        pattern,
        comm,
        stream,
        data_type,
        count: Count::Elements(count as u64),
        reduction,
        counterpart,
    })
}

fn shared(handles: *const Comm, id: &UniqueId, size: c_int, rank: c_int) -> Request {
    Request::Create { handles, origin: Origin::Shared { id: request::hash(id), size, rank } }
}

interpose! {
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
        => Request::Transfer(Transfer {
            pattern: Pattern::AllToAllV, comm, stream, data_type, count: Count::ForEachRank(counts), reduction: None, counterpart: None,
        });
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

    ncclCommInitRank(made: *const Comm, size: c_int, id: UniqueId, rank: c_int) => shared(made, &id, size, rank);
    ncclCommInitRankConfig(made: *const Comm, size: c_int, id: UniqueId, rank: c_int, config: Address)
        => shared(made, &id, size, rank);
    ncclCommInitRankScalable(made: *const Comm, size: c_int, rank: c_int, count: c_int, ids: *const UniqueId, config: Address)
        // SAFETY: the application passes `count` ids.
        => shared(made, unsafe { ids.as_ref() }.filter(|_| count > 0).unwrap_or(&UniqueId { internal: [0; 128] }), size, rank);
    ncclCommInitAll(handles: *const Comm, count: c_int, devices: Address)
        => Request::Create { handles, origin: Origin::Local(count) };
    ncclCommSplit(parent: Comm, color: c_int, key: c_int, handles: *const Comm, config: Address)
        => Request::Create { handles, origin: Origin::Part(parent, color) };
    ncclCommShrink(parent: Comm, excluded: Address, count: c_int, handles: *const Comm, config: Address, flags: c_int)
        => Request::Create { handles, origin: Origin::Part(parent, 0) };
    ncclCommDestroy(comm: Comm) => Request::End(Pattern::Destroy, comm);
    ncclCommAbort(comm: Comm) => Request::End(Pattern::Abort, comm);
}
