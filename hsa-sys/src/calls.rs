//! Wraps every function in ROCr's tables, to tell an observer as it is entered and left.
//!
//! All their arguments and results are integer words, which the generator checks. So one signature with
//! the most arguments serves them all: on x86-64, a function ignores the words that it does not take.

use crate::Status;
use crate::generated::tables::{AMD, CORE, STATUSES};
use crate::table::{self, Original, Tables};

/// Functions are numbered below this.
pub const FUNCTIONS: usize = 13 * 16;
const _: () = assert!(CORE.len() + AMD.len() <= FUNCTIONS);

type Word = u64;
/// An exception from a callback of the application's passes through.
#[rustfmt::skip]
type Function =
    unsafe extern "C-unwind" fn(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word) -> Word;

static ORIGINALS: [Original; FUNCTIONS] = [const { Original::new() }; FUNCTIONS];

/// Observes calls, on the threads that make them. Neither function may unwind.
pub trait CallObserver {
    /// Returns whether `exit` is to be called, which an exception skips. `stack` is an address in the
    /// call's frame, so a call that it makes has a lower one.
    fn enter(function: usize, stack: usize) -> bool;
    /// `status` is `None` if the function returns something else.
    fn exit(function: usize, stack: usize, status: Option<Status>);
}

/// The name of the function with this number.
pub fn function_name(function: usize) -> Option<&'static str> {
    table::functions().nth(function).map(|(name, _)| *name)
}

/// Whether the function with this number returns a status.
pub fn returns_status(function: usize) -> bool {
    table::functions().nth(function).is_some_and(|(_, slot)| slot.returns_status)
}

/// The name of a status. Those of failures begin with `HSA_STATUS_ERROR`.
pub fn status_name(status: Status) -> Option<&'static str> {
    STATUSES.iter().find(|(value, _)| *value == status).map(|(_, name)| *name)
}

impl Tables {
    /// Reports every call to `O`. A process can do so for one ROCr and one observer.
    pub fn observe_calls<O: CallObserver>(self) {
        macro_rules! wrappers {
            ($($row:literal)*) => { [$(wrappers!($row; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
            ($row:literal; $($column:literal)*) => { [$(wrapper::<O, { $row * 16 + $column }> as Function),*] };
        }
        let wrappers: [[Function; 16]; FUNCTIONS / 16] = wrappers!(0 1 2 3 4 5 6 7 8 9 10 11 12);
        for ((entry, original), wrapper) in
            self.function_entries().zip(&ORIGINALS).zip(wrappers.as_flattened())
        {
            if let Some(entry) = entry {
                original.replace(entry, *wrapper as *const ());
            }
        }
    }
}

#[rustfmt::skip]
#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn wrapper<O: CallObserver, const FUNCTION: usize>(
    a: Word, b: Word, c: Word, d: Word, e: Word, f: Word, g: Word, h: Word, i: Word, j: Word, k: Word, l: Word,
) -> Word {
    // SAFETY: these are the arguments that the function's caller gave, and words of its frame.
    unsafe { forward::<O>(FUNCTION, &[a, b, c, d, e, f, g, h, i, j, k, l]) }
}

/// It holds nothing that needs dropping, so unwinding has nothing to do in it.
///
/// # Safety
/// `arguments` must begin with valid ones for `function`.
#[inline(never)]
unsafe fn forward<O: CallObserver>(function: usize, arguments: &[Word; 12]) -> Word {
    // SAFETY: see the head of this file.
    let Some(real) = ORIGINALS.get(function).and_then(|original| unsafe { original.get::<Function>() })
    else {
        return crate::HSA_STATUS_ERROR.into();
    };
    let (stack, &[a, b, c, d, e, f, g, h, i, j, k, l]) = (arguments.as_ptr().addr(), arguments);
    let wants_exit = O::enter(function, stack);
    // SAFETY: the caller's promise.
    let result = unsafe { real(a, b, c, d, e, f, g, h, i, j, k, l) };
    if wants_exit {
        O::exit(function, stack, returns_status(function).then_some(result as Status));
    }
    result
}
