//! What the whole process shares, and its life from HIP's start to the process's exit.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Sender, TryRecvError};
use hsa_sys::loaded;
use rocm_otel_settings::{Detail, Settings};

use crate::bus::{self, Bus};
use crate::context::steps;
use crate::guard::{self, contain, lock};
use crate::sampling::Sampler;
use crate::sources::hip::Hip;
use crate::sources::{rccl, sdk};
use crate::worker::{self, Job};
use crate::{control, log, os};

const MOST_JOBS: usize = 64;
/// How long past its deadline the worker's answer is awaited.
const SLACK: u64 = 20_000_000;

static BRIDGE: OnceLock<Option<Bridge>> = OnceLock::new();
/// Set as the bridge begins to start. A child that is forked before then can start one of its own.
static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
/// Set in the child of a later `fork`, which has the bridge's memory and none of its threads.
static FORKED: AtomicBool = AtomicBool::new(false);
/// What the application asked for before HIP started.
static EARLY_DETAIL: Mutex<Option<Detail>> = Mutex::new(None);

pub struct Bridge {
    pub settings: Settings,
    pub sampler: Sampler,
    pub bus: Arc<Bus>,
    pid: u32,
    running: AtomicBool,
    /// Why the bridge can't work.
    fault: OnceLock<String>,
    jobs: Sender<Job>,
    /// What the exit has not yet used of its deadline.
    exit_time: AtomicU64,
    drained: AtomicBool,
}

impl Bridge {
    /// Starts the bridge, unless it is disabled. This may run inside another library's constructor, with
    /// the loader's lock held, so it waits for no thread.
    pub fn start() -> Option<&'static Self> {
        if FORKED.load(Relaxed) || (BRIDGE.get().is_none() && loaded::is_second_copy()) {
            return None;
        }
        HAS_BEGUN.store(true, Relaxed);
        let mut parts = None;
        let bridge = BRIDGE.get_or_init(|| {
            let (mut settings, problems) = Settings::read(|name| std::env::var_os(name));
            if settings.disabled {
                return None;
            }
            guard::watch_for_panics();
            os::align_clocks();
            log::install(settings.log_level);
            for problem in problems {
                tracing::warn!("{problem}");
            }
            // The application may change its directory.
            for path in [&mut settings.export.output, &mut settings.control_file].into_iter().flatten() {
                *path = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
            }
            settings.detail = Self::first_detail(&settings);
            let (bus, collector) = bus::new(bus::ALLOWANCE);
            let (jobs, queue) = crossbeam_channel::bounded(MOST_JOBS);
            parts = Some((collector, queue));
            Some(Self {
                sampler: Sampler::new(&settings),
                exit_time: AtomicU64::new(os::nanoseconds(settings.exit_timeout)),
                settings,
                bus,
                pid: std::process::id(),
                running: AtomicBool::new(true),
                fault: OnceLock::new(),
                jobs,
                drained: AtomicBool::new(false),
            })
        });
        let bridge = bridge.as_ref()?;
        if let Some((collector, queue)) = parts {
            bridge.precede_teardown();
            rccl::plugin::offer();
            let environment = worker::Environment::read();
            match os::spawn("rocm-otel", move || worker::run(bridge, environment, collector, &queue)) {
                Ok(worker) => {
                    bridge.bus.set_worker(worker);
                    control::start(bridge);
                }
                Err(error) => bridge.give_up(format!("can't start a thread: {error}")),
            }
        }
        Some(bridge)
    }

    /// Has the exit begin before the destructors that are registered by now. HIP may be loaded long after
    /// ROCr has started the bridge, so each runtime asks for this.
    pub fn precede_teardown(&self) {
        // SAFETY: the handler lives in a library that is never unloaded, and only its first run counts.
        unsafe { libc::atexit(before_teardown) };
    }

    /// The detail that the bridge would start with now.
    pub fn first_detail(settings: &Settings) -> Detail {
        lock(&EARLY_DETAIL).unwrap_or(settings.detail)
    }

    /// The bridge, if it has started in this very process.
    pub fn get() -> Option<&'static Self> {
        // The id also catches children that `vfork` or `clone` made without running the fork handlers.
        BRIDGE.get()?.as_ref().filter(|bridge| !FORKED.load(Relaxed) && bridge.pid == std::process::id())
    }

    /// The bridge, if sources are to go on. Unlike [`Bridge::get`], this makes no system call.
    #[inline]
    pub fn running() -> Option<&'static Self> {
        BRIDGE.get()?.as_ref().filter(|bridge| bridge.is_running())
    }

    /// The same, unless tracing is switched off.
    #[inline]
    pub fn recording() -> Option<&'static Self> {
        Self::running().filter(|bridge| bridge.sampler.level.current() != Detail::Off)
    }

    /// Whether this is a child that was forked after the bridge had started.
    pub fn is_forked() -> bool {
        FORKED.load(Relaxed)
    }

    /// Whether sources are to go on recording.
    #[inline]
    pub fn is_running(&self) -> bool {
        self.running.load(Relaxed)
    }

    /// Stops recording for good, in good order.
    pub fn end(&self) {
        self.running.store(false, Relaxed);
    }

    /// Stops recording for good, and says why once.
    pub fn give_up(&self, reason: String) {
        self.running.store(false, Relaxed);
        if self.fault.set(reason.clone()).is_ok() {
            rccl::plugin::withdraw();
            tracing::warn!("not tracing this process: {reason}");
        }
    }

    pub fn fault(&self) -> Option<&str> {
        self.fault.get().map(String::as_str)
    }

    /// Sets the detail for this process, whether or not HIP has started.
    pub fn choose_detail(detail: Detail) {
        match Self::get() {
            Some(bridge) => {
                bridge.sampler.level.choose(detail);
                bridge.follow_level();
            }
            None if FORKED.load(Relaxed) => {}
            None => *lock(&EARLY_DETAIL) = Some(detail),
        }
    }

    /// Exports everything for `length`.
    pub fn capture(&self, length: Duration) {
        self.sampler.level.capture(os::now() + os::nanoseconds(length));
        self.follow_level();
    }

    /// Switching on takes effect at once. Switching off is left to the worker, which waits for the records
    /// in flight.
    fn follow_level(&self) {
        sdk::follow_level();
        if let Some(hip) = Hip::get().filter(|_| self.sampler.level.current() != Detail::Off) {
            hip.take_slot();
        }
    }

    /// Gives the worker a job, and waits until `deadline` for its answer.
    pub fn ask<T>(&self, deadline: u64, job: impl FnOnce(Sender<T>) -> Job) -> Option<T> {
        let (reply, answer) = crossbeam_channel::bounded(1);
        self.jobs.try_send(job(reply)).ok()?;
        self.bus.wake();
        // A blocking receive would need thread-locals, which an exiting thread has already destroyed.
        loop {
            match answer.try_recv() {
                Err(TryRecvError::Empty) if os::now() < deadline + SLACK => {
                    os::sleep(Duration::from_micros(250))
                }
                outcome => return outcome.ok(),
            }
        }
    }

    /// `wanted` nanoseconds, or during the exit no more than half of what is left of its deadline.
    pub fn patience(&self, wanted: u64) -> u64 {
        if self.drained.load(Relaxed) { wanted.min(self.exit_time.load(Relaxed) / 2) } else { wanted }
    }

    /// Lends `step` a part of what is left of the exit's deadline.
    fn use_exit_time(&self, tenths: u64, step: impl FnOnce(u64)) {
        let (start, left) = (os::now(), self.exit_time.load(Relaxed));
        step(start + (left / 10 * tenths).saturating_sub(SLACK));
        self.exit_time.store(left.saturating_sub(os::now() - start), Relaxed);
    }
}

/// All that the library does when it is loaded. Its API may be used, and a thread fork, before HIP starts.
extern "C" fn at_load() {
    contain((), log::note_stderr);
    // SAFETY: the handlers live in a library that is never unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;

extern "C" fn before_fork() {
    contain((), loaded::before_fork);
}

extern "C" fn in_parent() {
    loaded::after_fork(false);
}

/// HIP does not work in a forked child, so the bridge has nothing to do there.
extern "C" fn in_child() {
    FORKED.store(HAS_BEGUN.load(Relaxed), Relaxed);
    loaded::after_fork(true);
    steps::after_fork();
    if let Some(Some(bridge)) = BRIDGE.get() {
        bridge.end();
    }
    contain((), || os::uncancellable(rocm_otel_host::leave_elections_after_fork));
}

/// The first step of the exit. It was registered after HIP's destructors, so it runs while HIP can still
/// be prompted. It exports everything, in case a later handler ends the process.
extern "C" fn before_teardown() {
    contain((), || {
        let Some(bridge) = Bridge::get().filter(|bridge| !bridge.drained.swap(true, Relaxed)) else { return };
        steps::end_at_exit();
        bridge.use_exit_time(8, |deadline| {
            bridge.ask(deadline, |done| Job::Flush { deadline, exiting: true, done });
            if let Some(hip) = Hip::found() {
                hip.stop_prompting(deadline);
            }
        });
    });
}

/// The last step, after the application's own exit handlers and static destructors, which may use HIP.
extern "C" fn at_unload() {
    before_teardown();
    contain((), || {
        let Some(bridge) = Bridge::get() else { return };
        steps::end_at_exit();
        bridge.use_exit_time(10, |deadline| {
            let answer = bridge.ask(deadline, |done| Job::Finish { deadline, done });
            if answer.is_none() && bridge.is_running() {
                tracing::warn!("the exit's deadline has passed, so whatever was not yet exported is lost");
            }
        });
        bridge.end();
    });
}

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_UNLOAD: extern "C" fn() = at_unload;
