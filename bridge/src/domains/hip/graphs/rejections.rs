//! Finds the calls that HIP has rejected because of a stream capture.
//!
//! Many functions return from such a rejection without setting the last error, which is all that HIP's tracer callback
//! can read. What the call has left behind shows it instead: no work, and either an invalid capture or no new node.

use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use hip_sys::{Arguments, Capture, Class, DuringCapture, STREAM_LEGACY, Status};
use rustc_hash::FxHashSet;

use crate::domains::hip::Hip;
use crate::domains::hip::functions::FunctionInfo;
use crate::domains::hip::thread::Thread;
use crate::os;
use crate::os::guard::lock;

/// A full table is cleared. A call is then taken to have succeeded if it is rejected before its stream's next node.
const MAX_NODES: usize = 1 << 16;

#[derive(Default)]
pub struct Captures {
    /// Whether any capture has ended with an error. Its streams go on rejecting work.
    has_failed: AtomicBool,
    /// The nodes that calls have added to open captures, each with the id of its capture.
    nodes: Mutex<FxHashSet<(u64, u64)>>,
}

impl Captures {
    /// Notes that a call has ended a capture, or has failed to.
    pub fn end(&self, succeeded: bool, was_last: bool) {
        self.has_failed.fetch_or(!succeeded, Relaxed);
        if was_last {
            *lock(&self.nodes) = FxHashSet::default();
        }
    }

    /// Returns whether the node is new.
    fn add(&self, capture: u64, node: u64) -> bool {
        let mut nodes = lock(&self.nodes);
        if nodes.len() >= MAX_NODES {
            nodes.clear();
        }
        nodes.insert((capture, node))
    }
}

impl Hip {
    /// The status of a returning call that has left no last error, if HIP has rejected it nonetheless.
    ///
    /// # Safety
    /// `data` must be that of the call of `function` that is returning on `thread`, whose calls must be suppressed.
    #[inline]
    pub unsafe fn rejection(
        &self,
        thread: &Thread,
        function: &FunctionInfo,
        data: *const c_void,
    ) -> Option<Status> {
        let rule = function.during_capture?;
        (self.streams.any_capturing() || self.graphs.captures.has_failed.load(Relaxed)).then_some(())?;
        let queries = thread.queries.get();
        // HIP runs some kinds of launch at once, which only its timing query shows.
        let is_known_to_be_idle = queries.kernels + queries.copies == 0
            && (self.reports_work() || function.abi.class() != Class::Launch);
        (is_known_to_be_idle && !self.quirks().is_untested).then_some(())?;
        // SAFETY: the caller's promise.
        unsafe { self.ask_rejection(rule, function, data) }
    }

    #[cold]
    unsafe fn ask_rejection(
        &self,
        rule: DuringCapture,
        function: &FunctionInfo,
        data: *const c_void,
    ) -> Option<Status> {
        // SAFETY: each stream is one that this call names, or one that is kept from being destroyed.
        let capture = |stream: hip_sys::Stream| unsafe { self.runtime.capture(stream) };
        if let DuringCapture::Forbidden(status) = rule {
            // The rejection has invalidated every capture. One that is still valid has begun since HIP's check.
            let is_invalid = |handle| capture(handle as hip_sys::Stream) == Some(Capture::Invalidated);
            return self.streams.is_any_capture(os::thread_id(), is_invalid).then_some(status);
        }
        // SAFETY: the caller's promise. No pointer is followed.
        let stream = unsafe { function.abi.stream(data, false) }.filter(|stream| *stream > STREAM_LEGACY)?;
        let (status, has_read_arguments) = match capture(stream)? {
            Capture::Active { id, last: Some(node) } if self.graphs.captures.add(id, node) => return None,
            Capture::Active { .. } => (hip_sys::ERROR_UNKNOWN, true),
            Capture::Invalidated => (hip_sys::ERROR_CAPTURE_INVALIDATED, false),
        };
        // HIP accepts some empty work without a node, whatever the capture's state.
        // SAFETY: the caller's promise. Only pointers that HIP has followed are followed.
        let has_work = match unsafe { function.abi.arguments(data, has_read_arguments) } {
            Arguments::Launch { .. } => true,
            Arguments::Copy { bytes, .. } => bytes != Some(0),
            Arguments::Fill { bytes } | Arguments::Allocate { bytes, .. } => bytes > 0,
            Arguments::Free { address } => !address.is_null(),
            _ => false,
        };
        has_work.then_some(status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_takes_no_new_node_for_an_old_one() {
        let captures = Captures::default();
        for node in 0..10 * MAX_NODES as u64 {
            assert!(captures.add(1, node));
        }
        assert!(lock(&captures.nodes).len() <= MAX_NODES);
        assert_eq!([captures.add(2, 7), captures.add(2, 7)], [true, false]);
    }
}
