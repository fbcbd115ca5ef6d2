//! What the whole process shares, from the moment that a runtime starts.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Sender, TryRecvError};
use rocm_otel_config::{Detail, Settings};

use crate::channel::{Channel, Pressure};
use crate::lifecycle::Exit;
use crate::os::guard::lock;
use crate::os::{guard, log, memory};
use crate::sampling::Sampler;
use crate::worker::Job;
use crate::{channel, control, lifecycle, os, sources, worker};

const MAX_JOBS: usize = 64;
/// How long past its deadline the worker's answer is awaited.
pub const SLACK: u64 = 20_000_000;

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
    pub channel: Arc<Channel>,
    pid: u32,
    running: AtomicBool,
    /// Why the bridge can't work.
    fault: OnceLock<String>,
    jobs: Sender<Job>,
    pub exit: Exit,
}

/// Makes up for what the process could not spare earlier, and says whether a ring of `bytes` can be had.
fn check_resources(bytes: usize) -> Pressure {
    memory::enlarge();
    os::spawn_postponed();
    memory::pressure(bytes)
}

impl Bridge {
    /// Starts the bridge, unless it is disabled. This may run inside another library's constructor, with
    /// the loader's lock held, so it waits for no thread.
    pub fn start() -> Option<&'static Self> {
        if FORKED.load(Relaxed) || (BRIDGE.get().is_none() && rocm_otel_preload::is_second_copy()) {
            return None;
        }
        HAS_BEGUN.store(true, Relaxed);
        let mut parts = None;
        let bridge = BRIDGE.get_or_init(|| {
            let (mut settings, problems) = Settings::read(|name| std::env::var_os(name));
            if settings.disabled {
                return None;
            }
            memory::enlarge();
            guard::watch_for_panics();
            os::align_clocks();
            log::install(settings.log_level);
            for problem in problems {
                match problem.is_remark() {
                    true => tracing::debug!("{problem}"),
                    false => tracing::warn!("{problem}"),
                }
            }
            // The application may change its directory.
            for path in [&mut settings.export.output, &mut settings.control_file].into_iter().flatten() {
                *path = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
            }
            settings.detail = Self::first_detail(&settings);
            let (channel, consumer) = channel::new(channel::CAPACITY);
            channel.set_resource_check(check_resources);
            let (jobs, queue) = crossbeam_channel::bounded(MAX_JOBS);
            parts = Some((consumer, queue));
            Some(Self {
                sampler: Sampler::new(&settings),
                exit: Exit::new(settings.exit_timeout),
                settings,
                channel,
                pid: std::process::id(),
                running: AtomicBool::new(true),
                fault: OnceLock::new(),
                jobs,
            })
        });
        let bridge = bridge.as_ref()?;
        if let Some((consumer, queue)) = parts {
            lifecycle::precede_teardown();
            sources::start();
            let environment = worker::Environment::read();
            os::spawn_or_postpone("rocm-otel", move || {
                bridge.channel.set_worker(std::thread::current());
                guard::contain((), || worker::run(bridge, environment, consumer, &queue));
                bridge.exit.answer_all();
            });
            control::start(bridge);
        }
        Some(bridge)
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

    /// Call it in the child of a `fork`. HIP does not work there, so a bridge that had started has nothing to do.
    pub fn note_fork() {
        FORKED.store(HAS_BEGUN.load(Relaxed), Relaxed);
        if let Some(Some(bridge)) = BRIDGE.get() {
            bridge.end();
        }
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
    pub fn disable(&self, reason: String) {
        self.running.store(false, Relaxed);
        if self.fault.set(reason.clone()).is_ok() {
            sources::withdraw();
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
                sources::follow_level(bridge.sampler.level.current());
            }
            None if FORKED.load(Relaxed) => {}
            None => *lock(&EARLY_DETAIL) = Some(detail),
        }
    }

    /// Exports everything for `length`.
    pub fn capture(&self, length: Duration) {
        self.sampler.level.capture(os::now() + os::nanoseconds(length));
        sources::follow_level(self.sampler.level.current());
    }

    /// Gives the worker a job, and waits until `deadline` for its answer.
    pub fn ask<T>(&self, deadline: u64, job: impl FnOnce(Sender<T>) -> Job) -> Option<T> {
        let (reply, answer) = crossbeam_channel::bounded(1);
        self.jobs.try_send(job(reply)).ok()?;
        os::spawn_postponed();
        self.channel.wake();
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
}
