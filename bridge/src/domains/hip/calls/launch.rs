//! The unusual kinds of launch: a kernel's first, one on several devices, and a cooperative one.

use hip_sys::Kernel;
use rocm_otel_model::{CounterKey, Device, DeviceLaunch, Record, Repair, Stream};

use super::{Calls, Returning};
use crate::channel::{Producer, pack};
use crate::domains::hip::Hip;
use crate::domains::hip::arguments::geometry;
use crate::domains::hip::streams::Handle;
use crate::domains::hip::thread::{suppressed, with_thread};
use crate::domains::hip::timing::{Submitted, TimingDecision};
use crate::domains::hip::work_cache::ask_name;

impl Calls {
    /// Has the name of a kernel that is new to the thread put in the last launches before the kernel can fault. A stub
    /// can be looked up at once, and a function only once HIP has accepted it.
    #[cold]
    pub(super) fn enter_first_launch(
        &mut self,
        hip: &Hip,
        producer: &Producer,
        kernel: Kernel,
        stream: Option<Stream>,
    ) {
        self.first_launch = Some((kernel, stream));
        match kernel {
            Kernel::Function(_) => with_thread(|thread| thread.awaits_kernel_name.set(true)),
            _ => _ = self.note_first_launch(hip, producer),
        }
    }

    pub fn note_first_launch(&mut self, hip: &Hip, producer: &Producer) -> Option<()> {
        let (kernel, stream) = self.first_launch.take()?;
        // The counter only stands for the name here. HIP may be holding locks, and is not asked for the current device.
        let device = stream.map_or(0, |stream| stream.device);
        let key = CounterKey::Launches(ask_name(&hip.runtime, kernel)?, Device::Ordinal(device));
        producer.last_launches().map(|last| last.launch(pack(self.cache.counter(hip, key), stream)))
    }

    /// Sends each part of a launch on several devices to the pipeline, and returns their number if it is known.
    #[inline]
    pub(super) fn send_devices(&mut self, producer: &mut Producer, call: &Returning) -> Option<u32> {
        (!call.function.launches_one && call.frame.weight > 0).then_some(())?;
        let is_valid = call.succeeded || call.queries.kernels > 0;
        // SAFETY: `data` is the returning call's, and HIP checks the whole list before it makes the first command.
        let parts = unsafe { call.function.abi.device_launches(call.data, is_valid) };
        let count = u32::try_from(parts.len()).ok().filter(|count| *count > 0);
        let launches = parts.into_iter().filter_map(|(arguments, handle)| {
            let stream = self.stream(call.hip, handle as Handle, true)?;
            Some(DeviceLaunch { stream, geometry: geometry(arguments) })
        });
        producer.send(Record::Launched(call.frame.id, launches.collect()));
        count
    }

    /// Finishes timing a cooperative kernel by its packet. If HIP timed it instead, counts its times as imprecise.
    #[inline]
    pub(super) fn exit_cooperative(&mut self, producer: &mut Producer, call: &Returning) {
        let Returning { hip, function, queries, ref frame, .. } = *call;
        let is_cooperative = function.is_cooperative || queries.submitted == Submitted::Cooperative;
        let is_queued = call.succeeded && queries.kernels > 0;
        let is_timed_by_hip = match queries.timing {
            TimingDecision::ObserveLaunch => {
                let observed = suppressed(|| self.observer.finish(hip, producer, frame.id, (None, false)));
                if is_queued && queries.submitted == Submitted::Nothing {
                    hip.replays.note_missed_launch();
                }
                observed.is_some_and(|observed| observed.imprecise > 0)
            }
            timing => timing == TimingDecision::Time && hip.reports_work(),
        };
        if !(is_cooperative && is_queued) {
            return;
        }
        // An attribute can make a launch cooperative, and can't be read until the launch has succeeded.
        if let Some(entry) = self.cache.get(frame.entry) {
            entry.is_cooperative |= !function.is_cooperative;
        }
        if is_timed_by_hip {
            let kernels = frame.operations.unwrap_or(1);
            self.count(hip, producer, CounterKey::Repaired(Repair::ImpreciseTime), kernels.into());
        }
    }
}
