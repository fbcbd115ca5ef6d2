//! Hardware counters, for whole devices or for single kernels. The two ways program the same registers, so a
//! process uses one of them.

mod device;
mod kernel;
mod selection;

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use crossbeam_channel::Sender;
use rocm_otel_compat::RocprofilerQuirks;
use rocm_otel_config::Settings;
use rocprofiler_sys::Error;
use rustc_hash::FxHashSet;

use self::device::Command;
pub use self::device::DeviceContext;
pub use self::kernel::trace_kernels;
use self::selection::Selection;
use super::Session;
use crate::os;
use crate::os::guard::lock;
use crate::state::Bridge;

const MAX_COMMANDS: usize = 64;

#[derive(Default)]
pub struct Counters {
    /// The names that were asked for.
    names: Vec<String>,
    /// By agent, for the GPUs that can count some of them.
    selections: OnceLock<Vec<(u64, Selection)>>,
    /// The dispatches whose values are to go on their spans, until their own records come.
    awaited: Option<Mutex<FxHashSet<NonZeroU64>>>,
    sampler: OnceLock<Sender<Command>>,
}

/// Describes an error, with advice for a user who asked for counters.
pub fn explain(error: &Error) -> String {
    let advice = match &*error.name {
        "EXCEEDS_HW_LIMIT" => "the set is too large for one pass of the hardware, so ask for fewer at a time",
        "PERMISSION_DENIED" => "permission is missing: the process needs the capability CAP_PERFMON",
        "CONTEXT_CONFLICT" | "AGENT_DISPATCH_CONFLICT" | "OUT_OF_RESOURCES" => {
            "the counters are busy, since another profiler is using them"
        }
        _ => return error.to_string(),
    };
    format!("{advice} ({})", error.name)
}

/// Whether the driver will let this process lock a GPU's counters.
fn may_monitor() -> Option<bool> {
    const SYS_ADMIN_OR_PERFMON: u64 = 1 << 21 | 1 << 38;
    let status = rocm_otel_preload::read_file("/proc/self/status", u64::MAX).ok()?;
    let status = String::from_utf8_lossy(&status);
    let capabilities = status.lines().find_map(|line| line.strip_prefix("CapEff:"))?;
    Some(u64::from_str_radix(capabilities.trim(), 16).ok()? & SYS_ADMIN_OR_PERFMON != 0)
}

impl Counters {
    pub fn new(settings: &Settings) -> Self {
        let per_kernel = !settings.kernel_counters.is_empty();
        let names = if per_kernel { &settings.kernel_counters } else { &settings.counters };
        Self { names: names.clone(), awaited: per_kernel.then(Mutex::default), ..Self::default() }
    }

    /// Finds the counters on each GPU. ROCr must have started.
    pub fn begin(&self, session: &'static Session, bridge: &'static Bridge) {
        if self.names.is_empty() {
            return;
        }
        let selections = self.selections.get_or_init(|| selection::select(session, bridge, &self.names));
        if selections.is_empty() {
            return;
        }
        if session.contexts.kernel_counters.as_ref().is_some_and(|context| context.usable().is_some()) {
            session.contexts.may_count_kernels.store(true, SeqCst);
            tracing::warn!(
                "kernel counters serialise all kernels, also those that the filter leaves out: the program runs \
                 slower, and hangs if its kernels have to run together"
            );
        } else if !session.contexts.devices.is_empty() {
            // The SDK continues without the lock, and does not tell its tools.
            if RocprofilerQuirks::of(session.sdk.version()).device_counters_need_perfmon
                && may_monitor() == Some(false)
            {
                tracing::warn!(
                    "permission is missing to lock the GPU's counters, which takes the capability CAP_PERFMON; \
                     their values may be too low"
                );
            }
            let (sender, commands) = crossbeam_channel::bounded(MAX_COMMANDS);
            os::spawn_or_postpone("rocm-otel-pmc", move || device::run(session, bridge, &commands));
            _ = self.sampler.set(sender);
        }
    }

    fn selection(&self, agent: u64) -> Option<&Selection> {
        self.selections.get()?.iter().find_map(|(id, selection)| (*id == agent).then_some(selection))
    }

    /// Called when the process has loaded code onto a GPU, so that a rank which sees all of a host's GPUs counts
    /// only those that it uses.
    pub fn gpu_used(&self, session: &Session, agent: u64) {
        let devices = &session.contexts.devices;
        if devices.iter().any(|device| device.agent == agent && !device.used.swap(true, SeqCst)) {
            self.wake();
        }
    }

    /// Makes the devices' thread check again which contexts should run.
    pub fn wake(&self) {
        self.sampler.get().map(|sampler| sampler.try_send(Command::Refresh));
    }

    pub fn sample_now(&self, deadline: u64, last: bool) {
        let (done, answer) = crossbeam_channel::bounded(1);
        if self.sampler.get().is_some_and(|sampler| sampler.try_send(Command::Sample { last, done }).is_ok())
        {
            let _ = answer.recv_timeout(Duration::from_nanos(deadline.saturating_sub(os::now())));
        }
    }

    /// Whether counter values will arrive for a dispatch, whose span then has to wait for them.
    #[inline]
    pub fn take_awaited(&self, dispatch: NonZeroU64) -> bool {
        self.awaited.as_ref().is_some_and(|awaited| lock(awaited).remove(&dispatch))
    }
}
