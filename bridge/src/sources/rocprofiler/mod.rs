//! rocprofiler-sdk, as the source of everything or only of hardware counters. `docs/sdk.md` tells how it
//! works, and how each of the SDK's hazards is met.
//!
//! The SDK may start long before HIP does, and the bridge only with HIP. So what is set up here needs no bridge, and a
//! process that forks in between has children that are traced.

mod calls;
mod collectives;
mod contexts;
mod counters;
mod hazards;
mod kernels;
mod loading;
mod markers;
mod operations;
mod rocr;
mod scratch;
mod switch;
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
use rocm_otel_config::{Detail, Settings, Source as Asked};
use rocm_otel_model::Device;
use rocprofiler_sys::{Agent, Sdk};

use self::contexts::Contexts;
use self::counters::Counters;
use self::hazards::Hazards;
use self::kernels::Kernels;
pub use self::loading::before_registration;
pub use self::scratch::hold_scratch;
pub use self::tag::Tag;
pub use self::transfers::{Transfer, transfer_returned};
pub use self::unmatched::{KernelFingerprint, note_launch};
use self::work::Delivery;
pub use self::work::seek_kernel;
use crate::domains::hip::{Hip, Relayed};
use crate::os;
use crate::os::guard::lock;
use crate::state::Bridge;

static SOURCE: OnceLock<Source> = OnceLock::new();
static CHOICE: OnceLock<Choice> = OnceLock::new();
/// It replaces that choice if HIP's tracer callback is refused.
static FALLBACK: OnceLock<Choice> = OnceLock::new();
static IS_FALLING_BACK: AtomicBool = AtomicBool::new(false);
static HAS_HIP_TABLE: AtomicBool = AtomicBool::new(false);

/// The copy of the SDK that has called, and what was set up in it.
struct Source {
    sdk: &'static Sdk,
    agents: OnceLock<Vec<Agent>>,
    contexts: Contexts,
    counters: Counters,
    kernels: Kernels,
    delivery: Delivery,
    hazards: Hazards,
    is_finalised: AtomicBool,
    /// Whoever calls the SDK from outside its callbacks holds this meanwhile.
    in_use: RwLock<()>,
    /// The detail that the contexts are set for, and whether HIP had come by then.
    followed: Mutex<Option<(Detail, bool)>>,
}

/// The source, unless the bridge has ended or this is a forked child.
#[inline]
fn running() -> Option<(&'static Source, &'static Bridge)> {
    SOURCE.get().zip(Bridge::running())
}

/// Whether calls, scratch and GPU work come from the SDK.
pub fn is_source() -> bool {
    choice().is_some_and(|choice| choice.source == Asked::Sdk)
}

/// Whether ROCr's calls and scratch memory come from the SDK too.
pub fn serves_hsa() -> bool {
    SOURCE.get().is_some_and(|source| source.contexts.scratch.is_some())
}

/// What the HIP source has to leave to the SDK.
pub fn relayed() -> Relayed {
    match SOURCE.get() {
        _ if is_source() => Relayed::Everything,
        Some(source) if source.contexts.serves_kernel_counters() => Relayed::Work,
        _ => Relayed::Nothing,
    }
}

/// The source of this process, from when its runtime has started.
pub fn choice() -> Option<&'static Choice> {
    FALLBACK.get().or(CHOICE.get())
}

/// The choice for a process that has an SDK, unless `lack` says why not.
fn choice_for(settings: &Settings, lack: Option<&str>) -> Choice {
    let sdk = || lack.map_or(Ok(()), |why| Err(why.to_owned()));
    choose(settings.source, |name| std::env::var_os(name), sdk)
}

/// ROCr has started, for `hip` if for any. This settles the source, and comes before any is attached.
pub fn runtime_started(hip: Option<&Runtime>) {
    if CHOICE.get().is_none() {
        loading::catch_up();
    }
    let has_own_work = || SOURCE.get().is_some_and(Source::intercepts_queues);
    if CHOICE.get().is_some() || (hip.is_none() && !has_own_work()) {
        return;
    }
    let Some(bridge) = Bridge::start() else { return };
    let (settings, source) = (&bridge.settings, SOURCE.get());
    let absent = source.is_none().then(tool::absence);
    let lack = absent.clone().or_else(|| source?.unfit(hip.is_some()));
    let choice = choice_for(settings, lack.as_deref());
    if CHOICE.set(choice).is_err() {
        return;
    }
    if let (true, Some(why)) = (is_source(), lack) {
        // HIP's slot is not taken in its place: whoever asks for the SDK may need that for another profiler.
        bridge.disable(format!("the source is to be rocprofiler-sdk, but {why}"));
    } else if let (true, Some(why)) = (settings.wants_counters(), absent) {
        tracing::warn!("there will be no hardware counters, since {why}");
    }
    if let Some(source) = source {
        source.begin(bridge, hip);
    }
}

/// Makes the SDK the source in place of the tracer callback of `hip`, which is refused for `reason`. The error
/// says why not. HIP must have made no queue yet, which holds if it `is_in_first_call`.
pub fn fall_back(
    bridge: &'static Bridge,
    hip: &Runtime,
    version: Option<Version>,
    is_in_first_call: bool,
    reason: &str,
) -> Result<(), String> {
    if bridge.settings.source != Asked::Auto {
        return Err("`--source hip` rules out rocprofiler-sdk, which `--source auto` would try".to_owned());
    }
    let (register, sdk) = loading::find_for_running(hip)?;
    if !is_in_first_call || tool::is_configured() || hazards::has_graph_batches(&sdk, version) {
        return Err(format!("it is too late for rocprofiler-sdk to take its place; {}", loading::ASK_FOR_IT));
    }
    IS_FALLING_BACK.store(true, Ordering::SeqCst);
    loading::join(&register, &sdk)?;
    // The SDK has only now registered its exit handler, which waits for the GPU without a limit.
    crate::lifecycle::precede_teardown();
    let source = SOURCE.get().ok_or_else(tool::absence)?;
    source.unfit(true).map_or(Ok(()), Err)?;
    FALLBACK.get_or_init(|| Choice { source: Asked::Sdk, reason: reason.to_owned() });
    source.begin(bridge, Some(hip));
    Ok(())
}

/// HIP has told its version.
pub fn meet_hip(version: Option<Version>) {
    if let Some(source) = SOURCE.get().filter(|source| source.intercepts_queues()) {
        hazards::warn_of_graph_batches(source.sdk, version);
    }
}

/// Starts and stops contexts to suit the detail that is in force.
pub fn follow_level() {
    if let (Some(source), Some(bridge), Some(_)) = (SOURCE.get(), Bridge::get(), CHOICE.get()) {
        source.follow(bridge);
    }
}

/// The worker's regular turn, before it drains the bus.
pub fn tick() {
    follow_level();
    if let Some((source, bridge)) = running() {
        source.flush();
        source.expire(bridge, os::now());
        source.kernels.forget_unloaded();
        source.hazards.watch(source);
    }
}

/// Gathers what an export should include, the devices' counters among it, and for the last time if the
/// process is `exiting`.
pub fn before_export(deadline: u64, exiting: bool) {
    if let Some((source, _)) = running() {
        source.counters.sample_now(deadline, exiting);
        if let Some(scratch) = source.contexts.scratch.as_ref().filter(|_| exiting) {
            // As HIP destroys its queues, ROCr tells of their memory by a handle that it has freed.
            source.while_alive(|| scratch.set(source.sdk, false));
        }
    }
}

/// The SDK's part of `rocm-otel ctl status`.
pub fn status() -> Option<rocm_otel_control::Sdk> {
    let source = SOURCE.get()?;
    Some(rocm_otel_control::Sdk {
        version: source.sdk.version().to_string(),
        path: source.sdk.path().display().to_string(),
        leaked_bytes: source.hazards.leaked(source.sdk),
        contexts: source
            .while_alive(|| source.contexts.all().map(|context| context.status(source.sdk)).collect())
            .unwrap_or_default(),
    })
}

impl Source {
    fn while_alive<T>(&self, body: impl FnOnce() -> T) -> Option<T> {
        let _in_use = self.in_use.read().unwrap_or_else(PoisonError::into_inner);
        (!self.is_finalised.load(Ordering::SeqCst)).then(body)
    }

    /// Why it can't be the source, if it can't.
    fn unfit(&self, for_hip: bool) -> Option<String> {
        if for_hip && !HAS_HIP_TABLE.load(Relaxed) {
            return Some(
                "this HIP is built without rocprofiler-register, and hides its calls from the SDK".into(),
            );
        }
        self.contexts.lack()
    }

    fn begin(&'static self, bridge: &'static Bridge, hip: Option<&Runtime>) {
        self.agents();
        self.contexts.all().for_each(|context| context.report());
        if bridge.is_running() {
            self.hazards.warn_at_start(self, hip);
            self.counters.begin(self, bridge);
        }
        // The worker may have followed the detail meanwhile, before the counters were ready.
        *lock(&self.followed) = None;
        self.follow(bridge);
    }

    fn follow(&self, bridge: &Bridge) {
        let mut followed = lock(&self.followed);
        let detail = if bridge.is_running() { bridge.sampler.level.current() } else { Detail::Off };
        let now = (detail, HAS_HIP_TABLE.load(Relaxed));
        let before = followed.replace(now);
        if before == Some(now) {
            return;
        }
        if let (Some((Detail::Off, _)), true, Some(hip)) = (before, is_source(), Hip::get()) {
            hip.forget_unseen();
        }
        self.while_alive(|| self.contexts.follow(self.sdk, detail, is_source()));
        self.counters.wake();
    }

    /// Whether the SDK puts itself between the program and its queues, as it does for any of the contexts.
    fn intercepts_queues(&self) -> bool {
        self.contexts.all().next().is_some()
    }

    fn flush(&self) {
        self.while_alive(|| self.contexts.flush(self.sdk));
    }

    /// Not asked for before ROCr has started: the SDK opens the GPUs, which spoils them for forked children.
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
