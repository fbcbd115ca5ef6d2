//! HIP's calls, as the SDK's callbacks report them.

use std::sync::OnceLock;

use hip_sys::{Class, Function, Runtime, SUCCESS};
use rocm_otel_model::CorrelationId;
use rocprofiler_sys::{Callback, Context, Error, OnCallback, Phase, Sdk};

use super::SOURCE;
use crate::domains::hip;
use crate::domains::hip::{Entered, Hip};
use crate::entry::startup;
use crate::os::guard::contain;
use crate::state::Bridge;

/// In a call's word, beside its id.
const WATCHED: u64 = 1 << 63;

/// The functions by the SDK's number.
static NAMES: OnceLock<Vec<String>> = OnceLock::new();

/// Whether HIP's tracer reports the function too. Some of the others return no status, and the bridge
/// itself calls them for every launch.
fn is_traced(name: &str) -> bool {
    const UNTRACED: [&str; 10] = [
        "hipApiName",
        "hipGetCmdName",
        "hipKernelNameRef",
        "hipGetStreamDeviceId",
        "GetError",
        "hipCreateChannelDesc",
        "indTexture",
        "GetTexture",
        "TextureObject",
        "hipTexObject",
    ];
    let sets_mode = name.starts_with("hipTexRef") && name.ends_with("Mode");
    !name.is_empty() && !sets_mode && !UNTRACED.iter().any(|part| name.contains(part))
}

/// Gives `context` either the trivial calls or the others.
pub fn trace(sdk: &Sdk, context: Context, trivial: bool) -> Result<(), Error> {
    let kind = sdk.kind("HIP_RUNTIME_API")?;
    let names = NAMES.get_or_init(|| {
        let mut names = vec![String::new(); hip::FUNCTION_IDS - 1];
        for (operation, name) in sdk.operations(kind) {
            if let Some(place) = names.get_mut(operation as usize) {
                name.clone_into(place);
            }
        }
        names
    });
    // A change of device is trivial too, but the launches that are only counted go by it.
    let is_query = |name: &str| {
        matches!(Function::named(name.trim_end_matches("_spt")).class(), Class::Query | Class::Poll)
    };
    let wanted = names.iter().zip(0..).filter(|(name, _)| is_traced(name) && is_query(name) == trivial);
    let operations: Vec<u32> = wanted.map(|(_, operation)| operation).collect();
    // SAFETY: it is the handler for that kind, and all of those functions return a status.
    unsafe { sdk.trace::<HipCalls>(context, kind, &operations, 0) }
}

struct HipCalls;

impl OnCallback for HipCalls {
    #[inline]
    unsafe fn on(callback: Callback, word: &mut u64, _: usize) {
        contain(None, || {
            let (source, name) = (SOURCE.get()?, NAMES.get()?.get(callback.operation as usize)?);
            let (work, parameters) = (source.contexts.work.as_ref()?, callback.parameters());
            if callback.phase == Phase::Exit {
                let id = CorrelationId::new(*word & !WATCHED)?;
                // SAFETY: the SDK is calling as that call returns.
                Hip::get().map(|hip| unsafe {
                    hip.exit_relayed((callback.operation, name), parameters, id, callback.hip_status())
                });
                return (*word & WATCHED != 0).then(|| work.release());
            }
            source.hazards.note_serial(callback.serial);
            let hip = Hip::get().or_else(start_hip).filter(|hip| hip.calls_are_relayed())?;
            // SAFETY: the SDK is calling as that call begins.
            let Entered { id, watched } = unsafe { hip.enter_relayed(callback.operation, name, parameters) }?;
            *word = id.get();
            if watched {
                *word |= WATCHED;
                work.hold(source.sdk);
            } else {
                work.relax(source.sdk);
            }
            Some(())
        });
    }
}

/// The SDK reports the program's first call before HIP has started, which that call is about to bring on.
/// Doing so here gives the call a source, and a span that leaves the start out, as from HIP's tracer.
#[cold]
fn start_hip() -> Option<&'static Hip> {
    thread_local! {
        static STARTING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
    }
    if Hip::found().is_some() || Bridge::is_forked() || STARTING.replace(true) {
        return None;
    }
    // Of several runtimes, the one that is called shows itself as it starts. A thread tries only once.
    let [runtime] = <[Runtime; 1]>::try_from(Runtime::loaded()).ok()?;
    // SAFETY: the application is calling HIP on this thread, and has not got inside it yet.
    if hip::suppressed(|| unsafe { (runtime.get_device_count)(&mut 0) }) == SUCCESS {
        // That has done this already, unless HIP is bound too deeply for interposition.
        startup::attach(Ok(runtime));
    }
    Hip::get()
}

#[cfg(test)]
mod tests {
    use super::is_traced;

    #[test]
    fn functions_that_return_no_status_are_not_traced() {
        let untraced =
            ["hipGetErrorName", "hipDrvGetErrorString", "hipKernelNameRefByPtr", "hipGetStreamDeviceId", ""];
        assert!(!untraced.into_iter().any(is_traced));
        assert!(["hipGetLastError", "hipLaunchKernel", "hipTexRefSetArray"].into_iter().all(is_traced));
    }
}
