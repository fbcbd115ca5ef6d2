//! Traces the calls that reach the library's `nccl*` symbols or its hooks in RCCL's table, and passes them on.

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::OnceLock;

use rccl_sys::{Comm, Function, INVALID_USAGE, Route, Status, UNWOUND, UniqueId};
use rocm_otel_model::Pattern;

use super::{tables, unwinding};
use crate::domains::rccl::functions::{shared, transfer, uneven, with_traced_functions};
use crate::domains::rccl::request::{Origin, Request};
use crate::domains::rccl::{calls, thread};
use crate::os::fork::is_forked;
use crate::os::guard::contain;

type Address = *const c_void;

thread_local! {
    /// The RCCL function that the wrapper about to run has to call.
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

/// Returns the route of the thread's current call. Outside a call, it stores `own` for the call that is beginning.
fn outer_route(state: &mut thread::State, own: &'static Route) -> Option<&'static Route> {
    if state.current.is_none() {
        state.route = Some(own);
    }
    state.current.map(|_| state.route())
}

/// Chooses where an interposed call jumps to: `traced`, or straight to RCCL.
pub extern "C" fn dispatch(caller: Address, function: usize, traced: Address) -> Address {
    let choose = || {
        let (function, own) = (*Function::ALL.get(function)?, Route::of(caller));
        // After a tail call, the return address is no longer RCCL's.
        let outer = |state: &mut thread::State| outer_route(state, own);
        match (!own.is_rccl() && !is_forked()).then(|| thread::with(outer)).flatten() {
            Some(None) => own.address(function).map(|real| REAL.set(real)).map(|()| traced),
            outer => outer.flatten().unwrap_or(own).address(function),
        }
    };
    contain(None, choose).unwrap_or(absent as Address)
}

/// The same for a call through the table of one `copy` of RCCL. Interposed calls pass through the table too.
fn dispatch_hooked(copy: usize, function: Function, traced: Address) -> Address {
    let Some(own) = tables::ROUTES.get(copy).and_then(OnceLock::get) else { return absent as Address };
    let Some(real) = own.address(function) else { return absent as Address };
    let outer = || thread::with(|state| outer_route(state, own));
    if is_forked() || !matches!(contain(None, outer), Some(None)) {
        return real;
    }
    REAL.set(real);
    traced
}

/// Defines the function that traces each call, and the hook for RCCL's table that leads to it.
macro_rules! define_wrappers {
    ($($name:ident($($argument:ident: $type:ty),*) => $request:expr;)*) => {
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
        pub mod traced {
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

    };
}

with_traced_functions!(define_wrappers);
