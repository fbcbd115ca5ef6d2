//! Keeps the stack of a launch that is captured into a graph, since that of a replay shows only `hipGraphLaunch`.

use hip_sys::Class;
use rocm_otel_config::Stacks;
use rocm_otel_model::{Arguments, CapturedLaunch};

use super::{Calls, Returning};
use crate::domains::hip::thread::suppressed;
use crate::recorder::{Recorder, Thread};

impl Calls {
    /// Handles a call that has succeeded without queuing work, while some stream is being captured.
    #[cold]
    pub(super) fn track_capture(
        &mut self,
        recorder: &mut Recorder,
        thread: &Thread,
        call: &Returning,
        arguments: Arguments,
    ) -> Option<()> {
        let Returning { hip, function, start, end, .. } = *call;
        (hip.bridge.settings.stacks != Stacks::Off).then_some(())?;
        if function.abi.class() == Class::BeginCapture {
            self.capture_start = start;
            rocm_otel_stacks::track_operators();
        }
        let Arguments::Launch { kernel: Some(kernel), geometry } = arguments else { return None };
        let stream = call.handle.filter(|_| call.is_captured())? as hip_sys::Stream;
        // SAFETY: this thread is in a call on that stream, which is being captured.
        let (graph, node) = suppressed(|| unsafe { hip.runtime.last_captured_kernel(stream) })?;
        let [code, ranges] = recorder.captured_stack(thread, kernel, self.capture_start);
        let launch = CapturedLaunch { kernel, grid: geometry.map_or([0; 3], |it| it.grid), code, ranges };
        hip.graphs.launches().add(graph as u64, node as u64, launch, end);
        Some(())
    }
}
