//! Takes the stack of the thread that makes a call: its Python frames, its native frames and PyTorch's operators.
//!
//! A [`StackWalker`] reads only its own thread's frames, which stand still meanwhile, and takes neither the GIL nor the
//! loader's lock. It hashes them, and a stack that it has seen costs no more than that. A new one is stored once in the
//! [`StackTable`], and the symbolizer's thread resolves its names. `docs/profiles.md` is the reference.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod hash;
mod native;
mod operators;
mod python;
mod raw;
mod symbolizer;
mod table;
mod walker;

use rocm_otel_config::Stacks;

pub use self::operators::{OperatorSchedule, track_operators};
pub use self::table::StackTable;
pub use self::walker::StackWalker;

/// Looks for what `stacks` needs among the loaded libraries. It may take the loader's lock, so call it as the process
/// starts to be traced and when it has loaded more.
pub fn find_runtimes(stacks: Stacks) {
    if stacks == Stacks::Off {
        return;
    }
    if stacks != Stacks::Native {
        python::find();
    }
    native::find(stacks == Stacks::Native);
    operators::find();
}
