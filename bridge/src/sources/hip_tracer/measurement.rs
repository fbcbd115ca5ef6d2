//! Measures the layout of the tracer callback's data in the first traced call, and describes HIP's functions by it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hip_sys::{Function, Layout, Measured};
use rocm_otel_model::SECOND;

use super::{TRACER, Tracer};
use crate::domains::hip::functions::{FunctionInfo, IDS};
use crate::domains::hip::{Hip, suppressed};
use crate::os;

/// How long other threads are kept out of HIP while another source starts, since that source sees only the queues that
/// are made after it. The wait is limited because one of them may hold the loader's lock, which the start needs.
const FALLBACK_TIMEOUT: u64 = 2 * SECOND;

/// The measurement's layout, kept apart since every call reads it.
static LAYOUT: OnceLock<Layout> = OnceLock::new();

pub struct Measurement {
    /// None if HIP has been refused.
    measured: Option<Measured>,
    /// The deadline of a change of source that is under way, or 0.
    fallback_deadline: AtomicU64,
}

/// The layout, if it has been measured.
#[inline(always)]
pub fn known_layout() -> Option<Layout> {
    LAYOUT.get().copied()
}

/// Call it only from the callback, when HIP has finished starting.
#[inline]
pub fn layout() -> Option<Layout> {
    known_layout().or_else(|| TRACER.get()?.await_measurement())
}

/// The function that the callback numbers `operation`. Call it only once the layout is known.
#[inline]
pub fn function(hip: &Hip, operation: u32) -> Option<&FunctionInfo> {
    let id = (operation as usize).min(IDS - 1);
    hip.functions.get(id, || {
        let text = hip.runtime.function_name(id as u32).filter(|_| id < IDS - 1).unwrap_or_default();
        let measured = TRACER.get().and_then(|tracer| tracer.measurement.get()?.measured.as_ref());
        let abi = match text {
            // It calls hipModuleLaunchKernel, which is traced too and tells the grid and the stream.
            "hipLaunchByPtr" => Function::named(""),
            _ if measured.is_some_and(|it| it.can_read(text)) => Function::named(text),
            _ => Function::named(text).without_arguments(),
        };
        let describe = |abi| FunctionInfo::new(id, text, abi, &hip.bridge.channel);
        let caller = measured.and_then(|it| it.per_thread_caller(text));
        FunctionInfo {
            per_thread: caller.map(|it| (it, Box::new(describe(abi.per_thread())))),
            ..describe(abi)
        }
    })
}

impl Tracer {
    pub(super) fn is_refused(&self) -> bool {
        self.measurement.get().is_some_and(|it| it.measured.is_none())
    }

    /// Threads that arrive together wait for the first one's measurement, which needs no lock of theirs.
    #[cold]
    fn await_measurement(&self) -> Option<Layout> {
        self.hip.identify();
        let Measurement { measured, fallback_deadline } = suppressed(|| os::uncancellable(|| self.measure()));
        while os::now() < fallback_deadline.load(Ordering::Acquire) {
            os::sleep(Duration::from_micros(250));
        }
        if fallback_deadline.swap(0, Ordering::AcqRel) != 0 {
            tracing::warn!(
                "rocprofiler-sdk is slow to start, and misses the streams that are made meanwhile; `--source sdk` \
                 starts it in time"
            );
        }
        measured.as_ref().map(|measured| *LAYOUT.get_or_init(|| measured.layout))
    }

    fn measure(&self) -> &Measurement {
        let (hip, mut first) = (self.hip, None);
        let measurement = self.measurement.get_or_init(|| {
            let from_headers = hip.version().and_then(rocm_otel_compat::layout_from_headers);
            // SAFETY: the probe is this runtime's, and this thread is in the tracer callback.
            let measured =
                first.insert(unsafe { self.probe.measure(&hip.runtime, from_headers) }).clone().ok();
            let deadline = if measured.is_none() { os::now() + FALLBACK_TIMEOUT } else { 0 };
            Measurement { measured, fallback_deadline: deadline.into() }
        });
        let Some(outcome) = first else { return measurement };
        let name = hip.version().map_or("HIP".to_owned(), |version| format!("HIP {version}"));
        match outcome {
            Ok(measured) => tracing::debug!("the layout of {name} {measured}"),
            Err(refusal) => {
                (self.on_refusal)(hip, format!("the tracer callback of {name} can't be used: {refusal}"))
            }
        }
        measurement.fallback_deadline.store(0, Ordering::Release);
        measurement
    }
}
