//! The SDK's contexts. All are created while it initialises, since it allows none later. Only those that the
//! settings could need are created, since even a stopped context has a cost.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rocm_otel_config::{Detail, Settings};
use rocprofiler_sys::{Buffer, Sdk};

use super::counters::DeviceContext;
use super::managed_context::ManagedContext;
use super::work_context::WorkContext;
use super::{HAS_HIP_TABLE, calls, collectives, counters, kernels, markers, rocr, work};
use crate::domains::hsa;

#[derive(Default)]
pub struct Contexts {
    /// It never stops: kernels are named only as they are loaded.
    code: Option<ManagedContext>,
    calls: Option<ManagedContext>,
    /// The trivial calls, which are most calls. The SDK leaks memory for each one that is traced.
    queries: Option<ManagedContext>,
    pub work: Option<WorkContext>,
    markers: Option<ManagedContext>,
    collectives: Option<ManagedContext>,
    hsa_calls: Option<ManagedContext>,
    pub scratch: Option<ManagedContext>,
    /// Only for programs without HIP. Otherwise HIP's calls report the allocations.
    allocations: Option<ManagedContext>,
    pub kernel_counters: Option<ManagedContext>,
    /// Set once it is known that some GPU can count what was asked for.
    pub may_count_kernels: AtomicBool,
    pub devices: Vec<DeviceContext>,
    buffers: Vec<Buffer>,
}

impl Contexts {
    pub fn new(sdk: &'static Sdk, settings: &Settings, is_source: bool) -> Self {
        let mut all = Self::default();
        let counts_kernels = !settings.kernel_counters.is_empty();
        if is_source || settings.wants_counters() {
            all.code = Some(ManagedContext::new(sdk, "kernel names", kernels::trace));
        }
        if is_source || counts_kernels {
            let context = ManagedContext::new(sdk, "kernels and copies", |sdk, context| {
                work::trace_work(sdk, context).map(|buffer| all.buffers.push(buffer))
            });
            all.work = Some(WorkContext::new(context));
        }
        if is_source {
            all.calls = Some(ManagedContext::new(sdk, "HIP calls", calls::trace::<false>));
            all.queries = Some(ManagedContext::new(sdk, "HIP queries", calls::trace::<true>));
            all.markers = Some(ManagedContext::new(sdk, "markers", markers::trace));
            if sdk.kind(collectives::KIND).is_ok() {
                all.collectives = Some(ManagedContext::new(sdk, "RCCL calls", collectives::trace));
            }
            all.allocations = sdk.has_records(work::ALLOCATIONS).then(|| {
                ManagedContext::new(sdk, "HSA allocations", |sdk, context| {
                    work::trace_allocations(sdk, context).map(|buffer| all.buffers.push(buffer))
                })
            });
        }
        if is_source && rocr::ignores_its_tools() && hsa::claim(hsa::Reporter::Rocprofiler) {
            all.scratch = Some(ManagedContext::new(sdk, "scratch events", rocr::trace_scratch));
            all.hsa_calls =
                settings.hsa_calls.then(|| ManagedContext::new(sdk, "HSA calls", rocr::trace_calls));
        }
        if counts_kernels {
            all.kernel_counters = Some(ManagedContext::new(sdk, "kernel counters", counters::trace_kernels));
        } else if !settings.counters.is_empty() {
            // From 0.6 this takes the driver's lock on the GPU's counters, so hidden GPUs are left alone.
            let agents = sdk.agents().unwrap_or_default();
            let gpus = agents.iter().filter(|agent| agent.is_gpu && agent.visible);
            all.devices = gpus.map(|gpu| DeviceContext::new(sdk, gpu)).collect();
        }
        all
    }

    pub fn all(&self) -> impl Iterator<Item = &ManagedContext> {
        let work = self.work.as_ref().map(|work| &work.context);
        let others = [
            &self.markers,
            &self.collectives,
            &self.hsa_calls,
            &self.scratch,
            &self.allocations,
            &self.kernel_counters,
        ];
        [self.code.as_ref(), self.calls.as_ref(), self.queries.as_ref(), work]
            .into_iter()
            .chain(others.map(Option::as_ref))
            .flatten()
            .chain(self.devices.iter().map(|device| &device.context))
    }

    /// Whether kernel counters can be collected. Kernel times then come from the SDK too.
    pub fn serves_kernel_counters(&self) -> bool {
        self.kernel_counters.is_some()
            && self.work.as_ref().is_some_and(|work| work.context.usable().is_some())
    }

    /// Why these contexts can't be the source, if they can't.
    pub fn unusable_reason(&self) -> Option<String> {
        let (Some(code), Some(calls), Some(work)) = (&self.code, &self.calls, &self.work) else {
            return Some("the SDK started before it was known to be needed".to_owned());
        };
        let broken = [code, calls, &work.context].into_iter().find(|context| context.usable().is_none())?;
        Some(format!("it gives no {}", broken.name))
    }

    /// Starts the contexts that have to see HIP's first call, and whatever comes before it.
    pub fn start_early(&self, sdk: &Sdk, detail: Detail) {
        self.code.iter().for_each(|code| code.start(sdk));
        self.apply_detail_to_calls(sdk, detail);
    }

    fn apply_detail_to_calls(&self, sdk: &Sdk, detail: Detail) {
        let on = detail != Detail::Off;
        // Ranges, communicators and sequence numbers must be tracked even while tracing is off.
        for (context, on) in [
            (&self.calls, on),
            (&self.queries, detail == Detail::All),
            (&self.markers, true),
            (&self.collectives, true),
            (&self.hsa_calls, on),
            (&self.scratch, on),
        ] {
            context.iter().for_each(|context| context.set(sdk, on));
        }
    }

    /// Starts and stops contexts to suit `detail`. Those of devices are left to their own thread, since starting
    /// and stopping them waits for the GPU.
    pub fn apply_detail(&self, sdk: &Sdk, detail: Detail, is_source: bool) {
        let (on, has_hip) = (detail != Detail::Off, HAS_HIP_TABLE.load(SeqCst));
        self.apply_detail_to_calls(sdk, if is_source { detail } else { Detail::Off });
        if let Some(work) = &self.work {
            // Only the SDK's callback for a call can start the context in time for a launch that is to be timed.
            let always = detail == Detail::All || !has_hip || self.serves_kernel_counters();
            work.apply_detail(sdk, on && (is_source || self.serves_kernel_counters()), always);
        }
        self.allocations.iter().for_each(|context| context.set(sdk, is_source && !has_hip));
        if let Some(context) = &self.kernel_counters {
            context.set(sdk, on && self.may_count_kernels.load(SeqCst));
        }
    }

    pub fn flush(&self, sdk: &Sdk) {
        for buffer in &self.buffers {
            // It fails only once the SDK has finalised, and the records are then counted as lost.
            let _ = sdk.flush(*buffer);
        }
    }
}
