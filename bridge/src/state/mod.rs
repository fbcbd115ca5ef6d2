//! What the whole process shares, from the moment that a runtime starts.

mod exit;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use rocm_otel_config::{Detail, Settings};
use rocm_otel_control::Status;
use rocm_otel_model::StepOccurrence;
use rocm_otel_stacks::StackTable;

pub use self::exit::{Cause, Exit};
use crate::channel::{self, Channel, Consumer};
use crate::os;
use crate::os::fork::is_forked;
use crate::os::guard::lock;
use crate::os::memory::{self, Pressure};
use crate::sampling::Sampler;

const MAX_JOBS: usize = 64;
/// How long past a deadline the worker's reply is awaited.
pub const REPLY_GRACE: u64 = 20_000_000;

static BRIDGE: OnceLock<Option<Bridge>> = OnceLock::new();
/// What the application last asked for, perhaps before HIP started.
static CHOSEN_DETAIL: Mutex<Option<Detail>> = Mutex::new(None);

pub struct Bridge {
    pub settings: Settings,
    pub sampler: Sampler,
    pub channel: Arc<Channel>,
    pub stacks: StackTable,
    pub hooks: Hooks,
    pid: u32,
    running: AtomicBool,
    /// Why the bridge can't work.
    fault: OnceLock<String>,
    jobs: Sender<Job>,
    pub exit: Exit,
}

/// Callbacks into later layers, which this one may not import.
pub struct Hooks {
    /// Runs before tracing is disabled, while calls are still tracked.
    pub before_disable: fn(),
    pub libraries_loaded: fn(),
}

/// What other threads ask of the worker.
pub enum Job {
    Status(Sender<Status>),
    /// Export what is held of so many nanoseconds, and say how many spans that is.
    Dump(u64, Sender<u64>),
    /// Export what is held of a step that was slow on another rank.
    PeerWasSlow(StepOccurrence, Sender<()>),
    /// Export all that has been recorded, and say whether it was all delivered.
    Flush {
        deadline: u64,
        exiting: bool,
        done: Sender<bool>,
    },
    /// Export the rest, count what can't be, and end.
    Finish {
        deadline: u64,
        done: Sender<()>,
    },
}

/// Retries what failed earlier for lack of memory or threads, and returns the pressure for a new ring of `bytes`.
fn check_resources(bytes: usize) -> Pressure {
    memory::enlarge();
    os::spawn_postponed();
    memory::pressure(bytes)
}

impl Bridge {
    /// Makes the process's bridge with `create`, unless that has been tried.
    pub fn get_or_init(create: impl FnOnce() -> Option<Self>) -> Option<&'static Self> {
        BRIDGE.get_or_init(create).as_ref()
    }

    /// Whether [`Bridge::get_or_init`] has been called.
    pub fn is_initialised() -> bool {
        BRIDGE.get().is_some()
    }

    /// Also returns the worker's ends of the channel and of the job queue.
    pub fn new(settings: Settings, hooks: Hooks) -> (Self, Consumer, Receiver<Job>) {
        let (channel, consumer) = channel::new(channel::CAPACITY);
        channel.set_resource_check(check_resources);
        let (jobs, queue) = crossbeam_channel::bounded(MAX_JOBS);
        let bridge = Self {
            sampler: Sampler::new(&settings),
            exit: Exit::new(settings.exit_timeout),
            settings,
            channel,
            stacks: StackTable::default(),
            hooks,
            pid: std::process::id(),
            running: AtomicBool::new(true),
            fault: OnceLock::new(),
            jobs,
        };
        (bridge, consumer, queue)
    }

    /// The detail that the bridge would start with now.
    pub fn first_detail(settings: &Settings) -> Detail {
        lock(&CHOSEN_DETAIL).unwrap_or(settings.detail)
    }

    /// The bridge, if it has started in this very process.
    pub fn get() -> Option<&'static Self> {
        // The id also catches children that `vfork` or `clone` made without running the fork handlers.
        BRIDGE.get()?.as_ref().filter(|bridge| !is_forked() && bridge.pid == std::process::id())
    }

    /// The bridge, unless it has ended. Unlike [`Bridge::get`], this makes no system call.
    #[inline]
    pub fn running() -> Option<&'static Self> {
        BRIDGE.get()?.as_ref().filter(|bridge| bridge.is_running())
    }

    /// The same, unless tracing is switched off.
    #[inline]
    pub fn recording() -> Option<&'static Self> {
        Self::running().filter(|bridge| bridge.sampler.level.current() != Detail::Off)
    }

    /// Call it in the child of a `fork`. HIP does not work there, so a bridge that had started has nothing to do.
    pub fn end_in_child() {
        BRIDGE.get().into_iter().flatten().for_each(Self::end);
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.running.load(Relaxed)
    }

    /// Stops recording permanently, as part of a normal exit.
    pub fn end(&self) {
        self.running.store(false, Relaxed);
    }

    /// Stops recording permanently because of a fault, and logs the first `reason`.
    pub fn disable(&self, reason: String) {
        if self.fault.set(reason.clone()).is_ok() {
            (self.hooks.before_disable)();
            self.end();
            tracing::warn!("not tracing this process: {reason}");
        }
    }

    pub fn fault(&self) -> Option<&str> {
        self.fault.get().map(String::as_str)
    }

    /// Sets the detail of the bridge, or the one that it will start with. Returns whether a bridge has been told.
    pub fn choose_detail(detail: Detail) -> bool {
        !is_forked() && {
            *lock(&CHOSEN_DETAIL) = Some(detail);
            Self::apply_chosen_detail()
        }
    }

    /// Tells the bridge the last detail that was chosen, and returns whether there are both. A bridge that is starting
    /// has read that already, but can't be reached by a later choice.
    pub fn apply_chosen_detail() -> bool {
        let chosen = lock(&CHOSEN_DETAIL);
        Self::get().zip(*chosen).map(|(bridge, detail)| bridge.sampler.level.choose(detail)).is_some()
    }

    /// Gives the worker a job, and waits until `deadline` for its answer.
    pub fn run_job<T>(&self, deadline: u64, job: impl FnOnce(Sender<T>) -> Job) -> Option<T> {
        let (reply, answer) = crossbeam_channel::bounded(1);
        self.jobs.try_send(job(reply)).ok()?;
        os::spawn_postponed();
        self.channel.wake();
        // A blocking receive would need thread-locals, which an exiting thread has already destroyed.
        loop {
            match answer.try_recv() {
                Err(TryRecvError::Empty) if os::now() < deadline + REPLY_GRACE => {
                    os::sleep(Duration::from_micros(250))
                }
                outcome => return outcome.ok(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A stream flush that began after calls had stopped being tracked could use a destroyed stream.
    #[test]
    fn the_hook_that_stops_flushes_runs_once_and_while_calls_are_still_tracked() {
        static OWN: OnceLock<Bridge> = OnceLock::new();
        static WAS_RUNNING: Mutex<Vec<bool>> = Mutex::new(Vec::new());
        let before_disable = || lock(&WAS_RUNNING).push(OWN.get().unwrap().is_running());
        let hooks = Hooks { before_disable, libraries_loaded: || () };
        let bridge = OWN.get_or_init(|| Bridge::new(Settings::read(|_| None).0, hooks).0);
        ["first", "second"].into_iter().for_each(|reason| bridge.disable(reason.to_owned()));
        assert_eq!(
            (&lock(&WAS_RUNNING)[..], bridge.is_running(), bridge.fault()),
            (&[true][..], false, Some("first"))
        );
    }
}
