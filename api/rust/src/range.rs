//! Named ranges, and marks within them.

use std::marker::PhantomData;

use crate::abi::{BRIDGE, Name};

/// Begins a span that lasts until the guard is dropped, and is the parent of this thread's HIP calls.
pub fn range(name: &str) -> RangeGuard {
    // SAFETY: the name is a C string that lasts for the call.
    let status = BRIDGE.push_range.map(|push| unsafe { push(Name::new(name).as_ptr()) });
    RangeGuard { pushed: status == Some(0), thread: PhantomData }
}

/// Adds an event to this thread's innermost range, or else to a range of no length.
pub fn mark(text: &str) {
    if let Some(mark) = BRIDGE.mark {
        // SAFETY: the text is a C string that lasts for the call.
        unsafe { mark(Name::new(text).as_ptr()) };
    }
}

/// Ends its range when dropped. It belongs to the thread, so it must not be held across an `await`.
#[derive(Debug)]
#[must_use = "the range lasts only until the guard is dropped"]
pub struct RangeGuard {
    pushed: bool,
    thread: PhantomData<*const ()>,
}

impl Drop for RangeGuard {
    fn drop(&mut self) {
        if self.pushed
            && let Some(pop) = BRIDGE.pop_range
        {
            // SAFETY: it takes no argument.
            unsafe { pop() };
        }
    }
}
