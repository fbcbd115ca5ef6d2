//! Counters for whole devices, on a thread of their own: starting, reading and stopping wait for the GPU.
//!
//! A device counts from zero when its context starts. It is restarted after each reading, so that a ratio
//! describes one window and no register has the time to overflow.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use rocm_otel_config::Detail;
use rocm_otel_model::{CounterRecord, Record};
use rocprofiler_sys::{Agent, Buffer, Buffered, CounterSet, OnRecords, Records, Sdk};

use super::explain;
use crate::os::fork::is_forked;
use crate::os::guard::{contain, lock};
use crate::sources::rocprofiler::Session;
use crate::sources::rocprofiler::managed_context::ManagedContext;
use crate::state::Bridge;

const MAX_WINDOW: Duration = Duration::from_secs(1);
const MIN_WINDOW: Duration = Duration::from_millis(10);
const BUFFER_BYTES: usize = 16 << 10;

/// What other threads ask of the device counters' thread.
pub enum Command {
    Refresh,
    Sample { last: bool, done: Sender<()> },
}

/// What the SDK's callbacks share with the thread.
#[derive(Default)]
struct Shared {
    set: OnceLock<CounterSet>,
    readings: Mutex<Vec<(u64, f64)>>,
}

impl OnRecords for Shared {
    fn on(&self, records: Records<'_>) {
        let reading = |record| match record {
            Buffered::Reading { counter, value } => Some((counter, value)),
            _ => None,
        };
        // A forked child may have inherited the lock.
        if !is_forked() {
            contain((), || lock(&self.readings).extend(records.filter_map(reading)));
        }
    }
}

/// Each GPU has a context of its own, since one that fails would stop the others.
pub struct DeviceContext {
    pub agent: u64,
    pub context: ManagedContext,
    pub used: AtomicBool,
    buffer: Option<Buffer>,
    shared: &'static Shared,
}

impl DeviceContext {
    pub fn new(sdk: &'static Sdk, gpu: &Agent) -> Self {
        let (shared, mut buffer): (&'static Shared, _) = (Box::leak(Box::default()), None);
        let context = ManagedContext::new(sdk, &format!("counters of node {}", gpu.node), |sdk, context| {
            let made = *buffer.insert(sdk.create_buffer(context, BUFFER_BYTES, shared)?);
            sdk.count_device(context, made, gpu.id, &shared.set)
        });
        Self { agent: gpu.id, context, used: AtomicBool::new(false), buffer, shared }
    }

    fn start(&self, session: &Session) {
        if let Some(selection) = session.counters.selection(self.agent).filter(|_| self.used.load(SeqCst)) {
            self.shared.set.get_or_init(|| selection.set);
            self.context.start(session.sdk);
        }
    }

    /// Ends the window, if one is open, and reports it.
    fn finish(&self, session: &Session, bridge: &Bridge) -> Option<()> {
        let (sdk, context) = (session.sdk, self.context.usable().filter(|_| self.context.is_on())?);
        let sampled = sdk.sample(context);
        self.context.set(sdk, false);
        match sampled.and(sdk.flush(self.buffer?)) {
            Err(why) if why.name != "FINALIZED" => self.context.fail(explain(&why)),
            _ => {}
        }
        let values = session.counters.selection(self.agent)?.values(lock(&self.shared.readings).drain(..));
        let record = Record::Counter(CounterRecord::Device { device: session.device(self.agent), values });
        session.delivery.send(bridge, record);
        Some(())
    }
}

pub fn run(session: &Session, bridge: &Bridge, commands: &Receiver<Command>) {
    let window = bridge.settings.metric_interval.clamp(MIN_WINDOW, MAX_WINDOW);
    let mut due = Instant::now() + window;
    loop {
        let command = commands.recv_deadline(due).ok();
        let last = matches!(command, Some(Command::Sample { last: true, .. })) || !bridge.is_running();
        let continues = !last && bridge.sampler.level.current() != Detail::Off;
        let ends_window = !continues || !matches!(command, Some(Command::Refresh));
        for device in &session.contexts.devices {
            session.while_alive(|| {
                if ends_window {
                    device.finish(session, bridge);
                }
                if continues {
                    device.start(session);
                }
            });
        }
        if ends_window {
            due = Instant::now() + window;
        }
        if let Some(Command::Sample { done, .. }) = command {
            let _ = done.try_send(());
        }
        if last {
            return;
        }
    }
}
