//! The `nccl*` functions that the library exports, in front of RCCL's, and the hooks for RCCL's table.

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::OnceLock;

use rccl_sys::{Comm, Function, INVALID_USAGE, Route, Status, UNWOUND, UniqueId};
use rocm_otel_model::Pattern;

use super::{tables, unwinding};
use crate::domains::rccl::request::{Count, Origin, Request, Transfer};
use crate::domains::rccl::{calls, request, thread};
use crate::os::guard::contain;
use crate::state::Bridge;

type Address = *const c_void;

thread_local! {
    /// The function that the call which is beginning is to reach.
    static REAL: Cell<Address> = const { Cell::new(std::ptr::null()) };
}

extern "C" fn absent() -> Status {
    INVALID_USAGE
}

/// The call that the thread is tracing. Its beginning and end are out of line, so that the frames which an exception
/// passes through have no landing pads.
struct TracedCall;

impl TracedCall {
    #[inline(never)]
    fn begin(function: Function, request: impl FnOnce() -> Request) {
        contain((), || calls::enter(function, request()));
    }

    #[inline(never)]
    fn end(status: Status) {
        // SAFETY: RCCL needs the call's pointers to be as valid as `exit` does, and the caller's frame is still there.
        contain((), || unsafe { calls::exit(status) });
    }
}

impl unwinding::Observer for TracedCall {
    fn unwound() {
        Self::end(UNWOUND);
    }
}

/// The route of the call that the thread is in. If it is in none, `own` becomes that.
fn outer_route(state: &mut thread::State, own: &'static Route) -> Option<&'static Route> {
    if state.current.is_none() {
        state.route = own;
    }
    state.current.map(|_| state.route)
}

/// Chooses where a call goes on: to `traced`, or straight to RCCL.
extern "C" fn dispatch(caller: Address, function: usize, traced: Address) -> Address {
    let choose = || {
        let (function, own) = (*Function::ALL.get(function)?, Route::of(caller));
        // After a tail call, the return address is no longer RCCL's.
        let outer = |state: &mut thread::State| outer_route(state, own);
        match (!own.is_rccl() && !Bridge::is_forked()).then(|| thread::with(outer)).flatten() {
            Some(None) => own.address(function).map(|real| REAL.set(real)).map(|()| traced),
            outer => outer.flatten().unwrap_or(own).address(function),
        }
    };
    contain(None, choose).unwrap_or(absent as Address)
}

/// The same for a call that has come through the table of one `copy` of RCCL, as an interposed one does too.
fn dispatch_hooked(copy: usize, function: Function, traced: Address) -> Address {
    let Some(own) = tables::ROUTES.get(copy).and_then(OnceLock::get) else { return absent as Address };
    let Some(real) = own.address(function) else { return absent as Address };
    let outer = || thread::with(|state| outer_route(state, own));
    if Bridge::is_forked() || !matches!(contain(None, outer), Some(None)) {
        return real;
    }
    REAL.set(real);
    traced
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

        /// What takes the place of `function` in the table of one copy of RCCL.
        pub fn hook<const COPY: usize>(function: Function) -> Option<Address> {
            match function {
                $(Function::$name => {
                    unsafe extern "C-unwind" fn hook<const COPY: usize>($($argument: $type),*) -> Status {
                        let next = dispatch_hooked(COPY, Function::$name, traced::$name as Address);
                        // SAFETY: this is the call that RCCL was passing on, to a function of the same type.
                        unsafe { std::mem::transmute::<Address, unsafe extern "C-unwind" fn($($type),*) -> Status>(next)($($argument),*) }
                    }
                    Some(hook::<COPY> as Address)
                })*
                _ => None,
            }
        }

        #[allow(non_snake_case)]
        mod traced {
            use super::*;

            // RCCL may throw, and a thread that waits for its peers may be cancelled. Both unwind through here.
            $(pub unsafe extern "C-unwind" fn $name($($argument: $type),*) -> Status {
                let (real, mut status) = (REAL.get(), UNWOUND);
                TracedCall::begin(Function::$name, || $request);
                // SAFETY: this is the call that the application made, with RCCL's types.
                unwinding::call::<TracedCall, _>(|| unsafe {
                    status = std::mem::transmute::<Address, unsafe extern "C-unwind" fn($($type),*) -> Status>(real)($($argument),*);
                });
                TracedCall::end(status);
                status
            })*
        }

        $(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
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
                traced = sym traced::$name,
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

/// An all-to-all that sends each rank a count of its own.
fn uneven(counts: *const usize, data_type: c_uint, (comm, stream): (Comm, usize)) -> Request {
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
