//! Connects a HIP that is starting to its sources: HIP's tracer callback, rocprofiler-sdk, or both.

use std::ffi::{c_char, c_void};
use std::sync::OnceLock;

use hip_sys::{Error, Probe, Runtime};
use rocm_otel_config::Source;
use rocprofiler_sys::Tool;

use crate::domains::hip::Hip;
use crate::domains::hip::source::Sources;
use crate::lifecycle;
use crate::os::uncancellable;
use crate::sources::hip_tracer::{self, HipTracer};
use crate::sources::rocprofiler::{self, Rocprofiler};

/// `rocprofiler_configure`, which `librocm_otel_sdk.so` passes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocm_otel_sdk_configure(
    _version: u32,
    version_text: *const c_char,
    _priority: u32,
    client: *mut c_void,
) -> Option<&'static Tool> {
    // SAFETY: they are the SDK's arguments.
    unsafe { rocprofiler::configure(version_text, client, |runtime| attach(Ok(runtime))) }
}

/// Starts the bridge, and has it trace `runtime` unless it traces another.
pub fn attach(runtime: Result<Runtime, Error>) {
    static FIRST: OnceLock<&Hip> = OnceLock::new();
    uncancellable(|| {
        rocprofiler::runtime_started(runtime.as_ref().ok(), rocm_otel_sdk_configure, lifecycle::start)
    });
    let Some(bridge) = lifecycle::start().filter(|bridge| bridge.is_running()) else { return };
    let runtime = match runtime {
        Ok(runtime) => runtime,
        Err(error) => return bridge.disable(error.to_string()),
    };
    let path = runtime.path().to_owned();
    let first = FIRST.get().unwrap_or_else(|| {
        // These take the loader's lock, so no other thread may be kept waiting meanwhile.
        let probe = (!rocprofiler::is_source()).then(|| Probe::new(&runtime));
        let hip = Hip::new(bridge, runtime, sources());
        FIRST.get_or_init(|| {
            lifecycle::register_exit_handler();
            let hip = hip.publish();
            match probe {
                Some(probe) => hip_tracer::attach(hip, probe, fall_back),
                None => rocprofiler::attach(hip),
            }
            hip
        })
    });
    if first.path() != path {
        tracing::warn!("a second HIP runtime, {path:?}, has started; only {:?} is traced", first.path());
    }
}

fn sources() -> Sources {
    let (work, on_version) =
        (rocprofiler::reports_work().then_some(&Rocprofiler as _), rocprofiler::on_hip_version);
    match rocprofiler::is_source() {
        true => Sources { kind: Source::Sdk, calls: &Rocprofiler, work, on_version },
        false => Sources { kind: Source::Hip, calls: &HipTracer, work, on_version },
    }
}

/// Hands a HIP whose tracer callback is refused over to rocprofiler-sdk, or else stops tracing.
fn fall_back(refused: &Hip, reason: String) {
    // The SDK registers an exit handler as it starts, which waits for the GPU without a limit.
    let hip =
        rocprofiler::fall_back(refused, &reason, rocm_otel_sdk_configure, lifecycle::register_exit_handler)
            .map(|()| Hip::new(refused.bridge, refused.runtime.clone(), sources()))
            .map_err(|why| refused.bridge.disable(format!("{reason} ({:?}); and {why}", refused.path())));
    // Until now the callback has kept other threads waiting. Left in place, it would mistake the SDK's ids for HIP's.
    hip_tracer::clear_slot(refused);
    if let Ok(hip) = hip {
        tracing::debug!("the source is rocprofiler-sdk, because {reason}");
        rocprofiler::attach(hip.publish());
    }
    crate::sources::detail_changed();
}
