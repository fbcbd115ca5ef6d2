//! HIP's calls, as the SDK's callbacks report them.

use std::ffi::c_void;
use std::sync::OnceLock;

use hip_sys::{Class, Function, Runtime, SUCCESS, Status};
use rocm_otel_config::Source;
use rocm_otel_model::CorrelationId;
use rocprofiler_sys::{Callback, Context, Error, OnCallback, Phase, Sdk};

use super::SESSION;
use crate::domains::hip;
use crate::domains::hip::Hip;
use crate::domains::hip::functions::FunctionInfo;
use crate::domains::hip::thread::with_thread;
use crate::domains::hip::timing::{Submitted, TimingDecision, TimingQueries};
use crate::os::fork::is_forked;
use crate::os::guard::contain;

/// Set beside the id in a call's user data, if the call keeps the work context running.
const HOLDS_WORK_CONTEXT: u64 = 1 << 63;

/// The names of HIP's functions, indexed by the SDK's operation number.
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

/// Subscribes `context` to either the trivial calls or the others.
pub fn trace<const TRIVIAL: bool>(sdk: &Sdk, context: Context) -> Result<(), Error> {
    let kind = sdk.kind("HIP_RUNTIME_API")?;
    let names = NAMES.get_or_init(|| {
        let mut names = vec![String::new(); hip::functions::IDS - 1];
        for (operation, name) in sdk.operations(kind) {
            if let Some(slot) = names.get_mut(operation as usize) {
                name.clone_into(slot);
            }
        }
        names
    });
    // A change of device is trivial too, but it is needed to count untimed launches on the right device.
    let is_query = |name: &str| {
        matches!(Function::named(name.trim_end_matches("_spt")).class(), Class::Query | Class::Poll)
    };
    let wanted = names.iter().zip(0..).filter(|(name, _)| is_traced(name) && is_query(name) == TRIVIAL);
    let operations: Vec<u32> = wanted.map(|(_, operation)| operation).collect();
    // SAFETY: it is the handler for that kind, and all of those functions return a status.
    unsafe { sdk.trace::<HipCalls>(context, kind, &operations, 0) }
}

struct HipCalls;

impl OnCallback for HipCalls {
    #[inline]
    unsafe fn on(callback: Callback, word: &mut u64, _: usize) {
        contain(None, || {
            let (session, parameters) = (SESSION.get()?, callback.parameters());
            let work = session.contexts.work.as_ref()?;
            if callback.phase == Phase::Exit {
                let id = CorrelationId::new(*word & !HOLDS_WORK_CONTEXT)?;
                // SAFETY: the SDK is calling as that call returns.
                Hip::get().and_then(|hip| unsafe {
                    exit(hip, callback.operation, parameters, id, callback.hip_status())
                });
                return (*word & HOLDS_WORK_CONTEXT != 0).then(|| work.release());
            }
            session.hazards.note_serial(callback.serial);
            let hip = Hip::get().or_else(start_hip).filter(|hip| hip.sources.kind == Source::Sdk)?;
            // SAFETY: the SDK is calling as that call begins.
            let (id, watched) = unsafe { enter(hip, callback.operation, parameters) }?;
            *word = id.get();
            if watched {
                *word |= HOLDS_WORK_CONTEXT;
                work.hold(session.sdk);
            } else {
                work.stop_if_unneeded(session.sdk);
            }
            Some(())
        });
    }
}

#[inline]
fn function(hip: &Hip, operation: u32) -> Option<&FunctionInfo> {
    let (id, name) = (operation as usize, NAMES.get()?.get(operation as usize)?);
    hip.functions.get(id, || {
        let plain = name.strip_suffix("_spt");
        let abi = Function::named(plain.unwrap_or(name)).by_parameters();
        let abi = if plain.is_some() { abi.per_thread() } else { abi };
        FunctionInfo::new(id, plain.unwrap_or(name), abi, &hip.bridge.channel)
    })
}

/// Returns the id of a call that is traced, and whether the SDK has to watch what it queues: either to time that,
/// or to distinguish it from what is captured into a graph.
///
/// # Safety
/// `parameters` must be those of such a call that is beginning on this thread.
#[inline]
unsafe fn enter(hip: &Hip, operation: u32, parameters: *const c_void) -> Option<(CorrelationId, bool)> {
    with_thread(|thread| {
        (!thread.is_reentrant()).then(|| hip.identify())?;
        let (function, is_capturing) = (function(hip, operation)?, hip.is_capturing());
        let may_be_fast = thread.queries.get().call == 0 && function.has_fast_path && !is_capturing;
        let id = hip.offer(thread, function)?;
        // SAFETY: guaranteed by the caller.
        unsafe {
            let fast = may_be_fast.then(|| hip.enter_fast::<false>(thread, function, parameters, id.get()));
            fast.flatten().or_else(|| hip.enter(thread, function, parameters, id))?;
        }
        Some((id, thread.queries.get().timing == TimingDecision::Time || is_capturing))
    })
}

/// # Safety
/// `parameters` must be those of a call for which [`enter`] returned an id, and that is returning on this thread.
#[inline]
unsafe fn exit(
    hip: &Hip,
    operation: u32,
    parameters: *const c_void,
    id: CorrelationId,
    status: Status,
) -> Option<()> {
    let function = function(hip, operation)?;
    let status = if function.abi.has_status() { status } else { SUCCESS };
    // SAFETY: guaranteed by the caller.
    with_thread(|thread| unsafe {
        let queries = thread.queries.get();
        let submitted = if status == SUCCESS { Submitted::Packets } else { queries.submitted };
        let fast =
            || hip.exit_fast::<false>(thread, function, parameters, TimingQueries { submitted, ..queries });
        if queries.call != id.get() || fast().is_none() {
            hip.exit(thread, function, parameters, id.get(), |_| status);
        }
    });
    Some(())
}

/// The SDK reports the program's first call before that call has started HIP. Starting HIP here lets the call be
/// traced, with a span that excludes the start-up, as it does under HIP's tracer.
#[cold]
fn start_hip() -> Option<&'static Hip> {
    thread_local! {
        static STARTING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
    }
    if Hip::found().is_some() || is_forked() || STARTING.replace(true) {
        return None;
    }
    // If there are several runtimes, the one that is called is identified as it starts. A thread tries only once.
    let [runtime] = <[Runtime; 1]>::try_from(Runtime::loaded()).ok()?;
    // SAFETY: the application is calling HIP on this thread, and has not got inside it yet.
    if hip::suppressed(|| unsafe { (runtime.get_device_count)(&mut 0) }) == SUCCESS {
        // That call has already attached HIP, unless `RTLD_DEEPBIND` kept it from reaching the interposed `hsa_init`.
        super::tool::ATTACH_HIP.get()?(runtime);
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
