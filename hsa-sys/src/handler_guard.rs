//! When a signal handler registers itself again, to wait for another signal, runs it once more instead.
//!
//! Under a tracer, HIP 6's handler for a batch checks the signals of its timed commands without a lock. If one
//! is given to later work just then, the handler waits for that work, which may be queued behind the
//! handler's own barrier: a deadlock. By the second run that signal is no longer the batch's. A handler that
//! asks for the same signal again really needs it, and is then registered.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::table::{Original, Tables};
use crate::{HSA_STATUS_ERROR, RunLater, Status};

/// A signal handler of ROCr's, which says whether to keep it.
pub type Handler = unsafe extern "C" fn(value: i64, argument: *mut c_void) -> bool;
/// `hsa_amd_signal_async_handler`.
pub type Register = unsafe extern "C" fn(u64, u32, i64, Option<Handler>, *mut c_void) -> Status;

static REGISTER: Original = Original::new();
static RUN_LATER: Original = Original::new();
/// The guarded handlers. Each has a wrapper of its own, so that its argument can stay as it is.
static HANDLERS: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

/// A handler's run.
#[derive(Clone, Copy)]
struct Run {
    handler: Handler,
    value: i64,
    argument: *mut c_void,
    /// The signal that the previous run asked to wait for, and was not registered on.
    refused: Option<u64>,
}

thread_local! {
    static RUNNING: Cell<Option<Run>> = const { Cell::new(None) };
}

/// Chooses the handlers to guard.
pub trait HandlerFilter {
    /// Whether the function at `handler` is HIP's. It may not unwind.
    fn is_guarded(handler: *const c_void) -> bool;
}

impl Tables {
    /// Guards the handlers that `G` chooses. Call it before [`Tables::observe_calls`], for one ROCr.
    pub fn guard_handlers<G: HandlerFilter>(self) -> Option<()> {
        RUN_LATER.remember(self.entry("hsa_amd_async_function")?);
        REGISTER.replace(self.entry("hsa_amd_signal_async_handler")?, register::<G> as Register as *const ());
        Some(())
    }
}

unsafe extern "C" fn register<G: HandlerFilter>(
    signal: u64,
    condition: u32,
    value: i64,
    handler: Option<Handler>,
    argument: *mut c_void,
) -> Status {
    // SAFETY: these are the entries' types.
    let (Some(real), Some(run_later)) =
        (unsafe { (REGISTER.get::<Register>(), RUN_LATER.get::<RunLater>()) })
    else {
        return HSA_STATUS_ERROR;
    };
    let address = handler.map_or(0, |handler| handler as usize);
    let is_deferring = |run: &Run| {
        (run.handler as usize, run.argument) == (address, argument) && run.refused != Some(signal)
    };
    match RUNNING.get().filter(is_deferring) {
        // SAFETY: `run_again` takes the box. It runs on the handlers' thread, after this handler has returned.
        Some(run) => unsafe {
            run_later(run_again, Box::into_raw(Box::new(Run { refused: Some(signal), ..run })).cast())
        },
        // SAFETY: these are the caller's arguments, with a wrapper that calls its handler.
        None => unsafe { real(signal, condition, value, wrapper_of::<G>(address).or(handler), argument) },
    }
}

fn wrapper_of<G: HandlerFilter>(address: usize) -> Option<Handler> {
    G::is_guarded(address as *const c_void).then_some(())?;
    let claims = |slot: &AtomicUsize| {
        slot.load(SeqCst) == address
            || slot.compare_exchange(0, address, SeqCst, SeqCst).map_or_else(|held| held == address, |_| true)
    };
    let wrappers: [Handler; 4] = [wrapper::<0>, wrapper::<1>, wrapper::<2>, wrapper::<3>];
    HANDLERS.iter().zip(wrappers).find(|(slot, _)| claims(slot)).map(|(_, wrapper)| wrapper)
}

unsafe extern "C" fn wrapper<const SLOT: usize>(value: i64, argument: *mut c_void) -> bool {
    let address = HANDLERS.get(SLOT).map_or(0, |slot| slot.load(SeqCst));
    // SAFETY: the slot holds the handler that `argument` was registered with.
    unsafe {
        std::mem::transmute::<usize, Option<Handler>>(address)
            .is_some_and(|handler| run_handler(Run { handler, value, argument, refused: None }))
    }
}

unsafe extern "C" fn run_again(run: *mut c_void) {
    // SAFETY: it is the box that `register` made, for a handler that asked to be called again.
    unsafe { run_handler(*Box::from_raw(run.cast())) };
}

/// # Safety
/// The handler must be due to be called with its argument.
unsafe fn run_handler(run: Run) -> bool {
    RUNNING.set(Some(run));
    // SAFETY: the caller's promise.
    let keep = unsafe { (run.handler)(run.value, run.argument) };
    RUNNING.set(None);
    keep
}
