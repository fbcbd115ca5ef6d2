//! rocprofiler-sdk, as the source of everything or only of hardware counters. `docs/contributing/rocm-internals.md`
//! explains how it works, and how each of its bugs is handled.
//!
//! The SDK may start long before HIP does, while the bridge starts only with HIP. So the set-up here needs no
//! bridge, and children that are forked in between can be traced.

mod calls;
mod collectives;
mod contexts;
mod counters;
mod hazards;
mod kernels;
mod loading;
mod managed_context;
mod markers;
mod operations;
mod rocr;
mod scratch;
mod tag;
mod tool;
mod transfers;
mod unmatched;
mod work;
mod work_context;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError, RwLock};

use hip_sys::{Runtime, Version};
use rocm_otel_compat::{Choice, choose};
use rocm_otel_config::{Detail, Settings, Source as SourceKind};
use rocm_otel_control::Status;
use rocm_otel_model::Device;
use rocprofiler_sys::{Agent, Configure, Sdk};

use self::contexts::Contexts;
use self::counters::Counters;
use self::hazards::Hazards;
use self::kernels::Kernels;
pub use self::loading::before_registration;
pub use self::tool::configure;
use self::work::Delivery;

use crate::domains::hip::Hip;

use crate::domains::hip::source::CallSource;
use crate::os;
use crate::os::guard::lock;
use crate::sources::source::Source;
use crate::state::Bridge;

static SESSION: OnceLock<Session> = OnceLock::new();
static CHOICE: OnceLock<Choice> = OnceLock::new();
/// Overrides `CHOICE` if HIP's tracer callback is refused.
static FALLBACK: OnceLock<Choice> = OnceLock::new();
static IS_FALLING_BACK: AtomicBool = AtomicBool::new(false);
static HAS_HIP_TABLE: AtomicBool = AtomicBool::new(false);

/// The copy of the SDK that has initialised this tool, and what was set up in it.
struct Session {
    sdk: &'static Sdk,
    agents: OnceLock<Vec<Agent>>,
    contexts: Contexts,
    counters: Counters,
    kernels: Kernels,
    delivery: Delivery,
    hazards: Hazards,
    is_finalised: AtomicBool,
    /// Read-locked during any call into the SDK from outside its callbacks, so that finalising can wait for those.
    in_use: RwLock<()>,
    /// The detail that the contexts are set for, and whether HIP had registered its table by then.
    applied_detail: Mutex<Option<(Detail, bool)>>,
}

/// The session and the bridge, unless the bridge has ended or this is a forked child.
#[inline]
fn running() -> Option<(&'static Session, &'static Bridge)> {
    SESSION.get().zip(Bridge::running())
}

/// Whether calls, scratch and GPU work come from the SDK.
pub fn is_source() -> bool {
    choice().is_some_and(|choice| choice.source == SourceKind::Sdk)
}

/// Whether the records of GPU work come from the SDK. While it counts a kernel, HIP's own record has the times of the
/// barrier that follows it.
pub fn reports_work() -> bool {
    is_source() || SESSION.get().is_some_and(|session| session.contexts.serves_kernel_counters())
}

/// The source of this process, once its runtime has started.
pub fn choice() -> Option<&'static Choice> {
    FALLBACK.get().or(CHOICE.get())
}

/// Chooses the source. `sdk_problem` is why the SDK can't be used, if it can't.
fn choice_for(settings: &Settings, sdk_problem: Option<&str>) -> Choice {
    let sdk = || sdk_problem.map_or(Ok(()), |why| Err(why.to_owned()));
    choose(settings.source, |name| std::env::var_os(name), sdk)
}

/// Called when ROCr has started, for `hip` or without one. It chooses the source, before any is attached.
pub fn runtime_started(hip: Option<&Runtime>, configure: Configure, start: fn() -> Option<&'static Bridge>) {
    if CHOICE.get().is_none() {
        loading::join_late(configure);
    }
    let has_own_work = || SESSION.get().is_some_and(Session::intercepts_queues);
    if CHOICE.get().is_some() || (hip.is_none() && !has_own_work()) {
        return;
    }
    let Some(bridge) = start() else { return };
    let (settings, session) = (&bridge.settings, SESSION.get());
    let absent = session.is_none().then(tool::absence_reason);
    let sdk_problem = absent.clone().or_else(|| session?.unusable_reason(hip.is_some()));
    let choice = choice_for(settings, sdk_problem.as_deref());
    if CHOICE.set(choice).is_err() {
        return;
    }
    if let (true, Some(why)) = (is_source(), sdk_problem) {
        // Don't fall back to HIP's tracer slot: a user who asks for the SDK may need it for another profiler.
        bridge.disable(format!("the source is to be rocprofiler-sdk, but {why}"));
    } else if let (true, Some(why)) = (settings.wants_counters(), absent) {
        tracing::warn!("there will be no hardware counters, since {why}");
    }
    if let Some(session) = session {
        session.begin(bridge, hip);
    }
}

/// Makes the SDK the source in place of the tracer callback of `hip`, which is refused for `reason`. The error says why
/// not. `joined` runs once the SDK has started.
pub fn fall_back(hip: &Hip, reason: &str, configure: Configure, joined: fn()) -> Result<(), String> {
    let Hip { bridge, runtime, traces_first_call, .. } = hip;
    if bridge.settings.source != SourceKind::Auto {
        return Err("`--source hip` rules out rocprofiler-sdk, which `--source auto` would try".to_owned());
    }
    let (register, sdk) = loading::find_for_running(runtime)?;
    // The SDK sees only the queues that are made after it.
    if !traces_first_call || tool::is_configured() || hazards::has_graph_batches(&sdk, hip.version()) {
        return Err(format!(
            "it is too late for rocprofiler-sdk to take its place; {}",
            loading::USE_SOURCE_SDK
        ));
    }
    IS_FALLING_BACK.store(true, Ordering::SeqCst);
    loading::join(&register, &sdk, configure)?;
    joined();
    let session = SESSION.get().ok_or_else(tool::absence_reason)?;
    session.unusable_reason(true).map_or(Ok(()), Err)?;
    FALLBACK.get_or_init(|| Choice { source: SourceKind::Sdk, reason: reason.to_owned() });
    session.begin(bridge, Some(runtime));
    Ok(())
}

/// Called with HIP's version, once that is known.
pub fn on_hip_version(version: Option<Version>) {
    if let Some(session) = SESSION.get().filter(|session| session.intercepts_queues()) {
        hazards::warn_of_graph_batches(session.sdk, version);
    }
}

/// Begins to trace the calls of `hip`.
pub fn attach(hip: &Hip) {
    if Bridge::recording().is_some() {
        hip.resume();
    }
}

pub struct Rocprofiler;

impl Source for Rocprofiler {
    fn detail_changed(&self) {
        if let (Some(session), Some(bridge), Some(_)) = (SESSION.get(), Bridge::get(), CHOICE.get()) {
            session.apply_detail(bridge);
        }
    }

    fn tick(&self) {
        self.detail_changed();
        if let Some((session, bridge)) = running() {
            session.flush();
            session.expire(bridge, os::now());
            session.kernels.forget_unloaded();
            session.hazards.watch(session);
        }
    }

    fn before_export(&self, deadline: u64, exiting: bool) {
        if let Some((session, _)) = running() {
            session.counters.sample_now(deadline, exiting);
            if let Some(scratch) = session.contexts.scratch.as_ref().filter(|_| exiting) {
                // As HIP destroys its queues, ROCr reports their scratch memory with a handle that it has freed.
                session.while_alive(|| scratch.set(session.sdk, false));
            }
        }
    }

    fn describe(&self, status: &mut Status) {
        status.source = choice()
            .map(|it| rocm_otel_control::Source { name: it.source.to_string(), reason: it.reason.clone() });
        status.sdk = SESSION.get().map(|session| rocm_otel_control::Sdk {
            version: session.sdk.version().to_string(),
            path: session.sdk.path().display().to_string(),
            leaked_bytes: session.hazards.leaked(session.sdk),
            contexts: session
                .while_alive(|| session.contexts.all().map(|context| context.status(session.sdk)).collect())
                .unwrap_or_default(),
        });
    }
}

impl CallSource for Rocprofiler {
    fn is_tracing(&self) -> bool {
        let applied = SESSION.get().and_then(|session| *lock(&session.applied_detail));
        Bridge::recording().is_some() && applied.is_some_and(|(detail, _)| detail != Detail::Off)
    }
}

impl Session {
    fn while_alive<T>(&self, body: impl FnOnce() -> T) -> Option<T> {
        let _in_use = self.in_use.read().unwrap_or_else(PoisonError::into_inner);
        (!self.is_finalised.load(Ordering::SeqCst)).then(body)
    }

    /// Why it can't be the source, if it can't.
    fn unusable_reason(&self, for_hip: bool) -> Option<String> {
        if for_hip && !HAS_HIP_TABLE.load(Relaxed) {
            return Some(
                "this HIP is built without rocprofiler-register, and hides its calls from the SDK".into(),
            );
        }
        self.contexts.unusable_reason()
    }

    fn begin(&'static self, bridge: &'static Bridge, hip: Option<&Runtime>) {
        self.agents();
        self.contexts.all().for_each(|context| context.report());
        if bridge.is_running() {
            self.hazards.warn_at_start(self, hip);
            self.counters.begin(self, bridge);
        }
        // The worker may have applied the detail meanwhile, before the counters were ready.
        *lock(&self.applied_detail) = None;
        self.apply_detail(bridge);
    }

    fn apply_detail(&self, bridge: &Bridge) {
        let mut applied_detail = lock(&self.applied_detail);
        let detail = if bridge.is_running() { bridge.sampler.level.current() } else { Detail::Off };
        let now = (detail, HAS_HIP_TABLE.load(Relaxed));
        let before = applied_detail.replace(now);
        if before == Some(now) {
            return;
        }
        if let (Some((Detail::Off, _)), true, Some(hip)) = (before, is_source(), Hip::get()) {
            hip.resume();
        }
        self.while_alive(|| self.contexts.apply_detail(self.sdk, detail, is_source()));
        self.counters.wake();
    }

    /// Whether the SDK intercepts the program's queues, as it does once any context exists.
    fn intercepts_queues(&self) -> bool {
        self.contexts.all().next().is_some()
    }

    fn flush(&self) {
        self.while_alive(|| self.contexts.flush(self.sdk));
    }

    /// Don't call this before ROCr has started: the SDK opens the GPUs, which makes them unusable in forked children.
    #[inline]
    fn agents(&self) -> &[Agent] {
        self.agents.get_or_init(|| {
            self.sdk
                .agents()
                .inspect_err(|why| tracing::warn!("rocprofiler-sdk can't list the GPUs: {why}"))
                .unwrap_or_default()
        })
    }

    fn agent(&self, id: u64) -> Option<&Agent> {
        self.agents().iter().find(|agent| agent.id == id)
    }

    /// The GPU that records call `agent`. The worker finds its resource as it does for HIP's records.
    #[inline]
    fn device(&self, agent: u64) -> Device {
        Device::Node(self.agent(agent).map_or(u16::MAX, |agent| agent.node))
    }
}
