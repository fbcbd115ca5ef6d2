//! The state of a stream's capture, and what a capture does to each function.

use std::ptr::{null, null_mut};

use crate::generated::types::*;
use crate::{Class, Runtime, SUCCESS, Status, Stream};

/// What HIP does with a call of a function while a stream is being captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DuringCapture {
    /// On that stream, the call adds a node. Some releases run some kinds of launch at once instead.
    Recorded,
    /// The call fails with this status, and invalidates every capture.
    Forbidden(Status),
}

impl DuringCapture {
    /// For the function that `hipApiName` calls `name`, if either applies.
    pub fn of(name: &str) -> Option<Self> {
        let has = |parts: [&str; 2]| parts.iter().any(|part| name.contains(part));
        match Class::of(name) {
            Class::Launch | Class::GraphLaunch => Some(Self::Recorded),
            Class::Copy | Class::Fill if !has(["Async", "WithStream"]) => {
                Some(Self::Forbidden(hipErrorStreamCaptureImplicit))
            }
            Class::Copy | Class::Fill => (!has(["Peer", "Batch"])).then_some(Self::Recorded),
            Class::Allocate | Class::Free => name.ends_with("Async").then_some(Self::Recorded),
            _ if name == "hipDeviceSynchronize" => Some(Self::Forbidden(hipErrorStreamCaptureUnsupported)),
            _ => (name == "hipLaunchHostFunc").then_some(Self::Recorded),
        }
    }
}

/// The capture that a stream is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capture {
    /// It is recording.
    Active {
        /// No other capture of the process has it.
        id: u64,
        /// The node that the stream's next one will follow, if there is exactly one. A launch records its start event
        /// before HIP checks its arguments, so such a node does not count.
        last: Option<u64>,
    },
    /// It has failed. The stream rejects work, even after the capture has been ended.
    Invalidated,
}

impl Runtime {
    /// The capture of `stream`, if that is valid and has one. Asking overwrites the last error as any call does.
    ///
    /// # Safety
    /// HIP must have started. The stream must not be a default one, nor be destroyed meanwhile.
    #[allow(non_upper_case_globals)]
    pub unsafe fn capture(&self, stream: Stream) -> Option<Capture> {
        let (mut status, mut id, mut nodes, mut count) = (0, 0, null(), 0);
        // SAFETY: the caller's promise, the pointers are valid, and HIP's list has as many nodes as it says.
        unsafe {
            ((self.get_stream_device_id)(stream) >= 0).then_some(())?;
            let queries = self.graph_queries.as_ref()?;
            ((queries.get_capture)(stream, &mut status, &mut id, &mut null_mut(), &mut nodes, &mut count)
                == SUCCESS)
                .then_some(())?;
            match status {
                hipStreamCaptureStatusNone => None,
                hipStreamCaptureStatusActive => {
                    let is_work = |node: &_| queries.node_type(*node) != Some(hipGraphNodeTypeEventRecord);
                    let last = (count == 1).then(|| nodes.read()).filter(is_work);
                    Some(Capture::Active { id, last: last.map(|node| node as u64) })
                }
                _ => Some(Capture::Invalidated),
            }
        }
    }
}
