//! The end of a launch on several devices.

use std::ffi::c_void;

use rocm_otel_model::{DeviceLaunch, Record};

use super::{Calls, Frame};
use crate::channel::Producer;
use crate::domains::hip::Hip;
use crate::domains::hip::arguments::geometry;
use crate::domains::hip::functions::FunctionInfo;
use crate::domains::hip::streams::Handle;

impl Calls {
    /// Sends each part of a launch on several devices to the pipeline, and returns their number if it is known.
    ///
    /// # Safety
    /// `data` must be what HIP passed to the exit function of a call of `function`. If the list `is_valid`, HIP must have
    /// read it.
    #[inline]
    pub(super) unsafe fn send_devices(
        &mut self,
        hip: &Hip,
        producer: &mut Producer,
        (function, data): (&FunctionInfo, *const c_void),
        frame: &Frame,
        is_valid: bool,
    ) -> Option<u32> {
        (!function.launches_one && frame.weight > 0).then_some(())?;
        // SAFETY: the caller's promise.
        let parts = unsafe { function.abi.device_launches(data, is_valid) };
        let count = u32::try_from(parts.len()).ok().filter(|count| *count > 0);
        let launches = parts.into_iter().filter_map(|(arguments, handle)| {
            Some(DeviceLaunch {
                stream: self.stream(hip, handle as Handle, true)?,
                geometry: geometry(arguments),
            })
        });
        producer.send(Record::Launched(frame.id, launches.collect()));
        count
    }
}
