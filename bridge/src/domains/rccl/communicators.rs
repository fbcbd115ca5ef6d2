//! The process's communicators: their identities, their sequence numbers, and which of the application's handles
//! matches which of the plugin's contexts.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock};

use rocm_otel_model::{CollectiveRecord, Communicator, CounterKey, Pattern, Record, Repair, oldest};
use rustc_hash::FxHashMap;

use crate::os::guard::lock;
use crate::recorder;
use crate::state::Bridge;

/// Handles of communicators whose destruction was not traced are never removed. Past this limit, the least recently
/// used handles are evicted.
const MAX_HANDLES: usize = 4_096;
/// RCCL's structure for a communicator is smaller than this.
const MAX_STRUCTURE_SIZE: usize = 64 << 20;

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);
static ATTACHED: AtomicBool = AtomicBool::new(false);
/// How many communicators interposed calls are creating. The plugin need not report those.
pub static BEING_CREATED: AtomicU32 = AtomicU32::new(0);
/// The same for non-blocking calls that have returned.
pub static PENDING_NONBLOCKING: AtomicU32 = AtomicU32::new(0);

#[derive(Default)]
struct Registry {
    by_handle: Handles<Arc<Comm>>,
    by_context: FxHashMap<usize, Arc<Comm>>,
    /// The identities that non-blocking communicators will have, unless the plugin reports them.
    pending: Handles<Communicator>,
    /// How many non-blocking splits have handles that are not known yet, and the id if there is only one such split.
    pending_splits: (u32, Option<u64>),
}

/// A map from handles that evicts the least recently used. Each entry has the value of `uses` at its last use.
struct Handles<T> {
    entries: FxHashMap<usize, (T, u64)>,
    uses: u64,
    /// Evictions that have not been reported yet.
    evicted: u64,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self { entries: FxHashMap::default(), uses: 0, evicted: 0 }
    }
}

impl<T> Handles<T> {
    fn get(&mut self, handle: usize) -> Option<&T> {
        let (value, used) = self.entries.get_mut(&handle)?;
        self.uses += 1;
        *used = self.uses;
        Some(value)
    }

    fn insert(&mut self, handle: usize, value: T) {
        self.uses += 1;
        self.entries.insert(handle, (value, self.uses));
        if self.entries.len() > MAX_HANDLES {
            for handle in
                oldest(self.entries.iter().map(|(handle, (_, used))| (*used, *handle)), MAX_HANDLES / 8)
            {
                self.entries.remove(&handle);
                self.evicted += 1;
            }
        }
    }

    fn remove(&mut self, handle: usize) -> Option<T> {
        self.entries.remove(&handle).map(|(value, _)| value)
    }
}

#[derive(Default)]
pub struct Comm {
    identity: OnceLock<Communicator>,
    /// Whether RCCL reports its plans to the plugin.
    pub has_plugin: bool,
    /// The context of the user's own plugin.
    pub chained: Option<usize>,
    /// Whether the application's handle for it is known.
    is_bound: AtomicBool,
    comm_state: Mutex<CommState>,
}

/// A communicator's mutable state. One thread at a time uses a communicator, so the lock is uncontended.
#[derive(Default)]
pub struct CommState {
    /// By pattern, and for sends and receives by peer.
    sequences: FxHashMap<(Pattern, Option<u32>), Sequence>,
    /// How many communicators have been split from it.
    pub splits: u64,
    /// The thread of an interposed call whose kernel has not been launched yet.
    pub launching_thread: Option<u32>,
    /// How many plans of interposed calls RCCL has yet to report to the plugin.
    pub pending_plans: i32,
    /// Whether an interposed call is destroying it.
    pub is_destroying: bool,
    /// Whether the pipeline knows of it.
    pub is_recorded: bool,
}

#[derive(Clone, Copy, Default)]
struct Sequence {
    last: u64,
    /// How many RCCL has not numbered, since they took another path than its plans.
    bypassed: u64,
    /// The number that RCCL would give next if it had numbered none of the `unconfirmed`.
    expected: u64,
    /// The calls since RCCL last reported a number. It may or may not have numbered them.
    unconfirmed: u64,
}

/// What RCCL has reported of a collective's sequence number.
#[derive(Clone, Copy)]
pub enum ReportedSequence {
    /// It counts from 0.
    Number(u64),
    /// It may have a number that was not reported in time. While tracing is off, there is no launch to tell by.
    Later,
    Never,
}

impl CommState {
    fn sequence(&mut self, pattern: Pattern, counterpart: Option<u32>) -> &mut Sequence {
        self.sequences.entry((pattern, counterpart.filter(|_| pattern.is_pairwise()))).or_default()
    }

    /// The number that the next such call will most likely get.
    pub fn peek(&mut self, pattern: Pattern, counterpart: Option<u32>) -> Option<NonZeroU64> {
        NonZeroU64::new(self.sequence(pattern, counterpart).last + 1)
    }

    /// Numbers a call. RCCL's own number takes precedence, since only that stays right when the bridge misses calls.
    pub fn number(
        &mut self,
        pattern: Pattern,
        counterpart: Option<u32>,
        reported: ReportedSequence,
    ) -> Option<NonZeroU64> {
        let sequence = self.sequence(pattern, counterpart);
        let number = match reported {
            ReportedSequence::Number(number) => {
                let numbered = number.saturating_sub(sequence.expected);
                sequence.bypassed += std::mem::take(&mut sequence.unconfirmed).saturating_sub(numbered);
                sequence.expected = sequence.expected.max(number.saturating_add(1));
                number.saturating_add(sequence.bypassed + 1)
            }
            ReportedSequence::Later | ReportedSequence::Never => sequence.last + 1,
        };
        sequence.unconfirmed += u64::from(matches!(reported, ReportedSequence::Later));
        sequence.bypassed += u64::from(matches!(reported, ReportedSequence::Never));
        sequence.last = sequence.last.max(number);
        NonZeroU64::new(number)
    }
}

impl Comm {
    pub fn comm_state(&self) -> MutexGuard<'_, CommState> {
        lock(&self.comm_state)
    }

    pub fn identity(&self) -> Option<Communicator> {
        self.identity.get().copied()
    }

    /// Sets its identity, unless that is known.
    pub fn identify(&self, identity: impl FnOnce() -> Option<Communicator>) {
        if let Some(identity) = self.identity.get().is_none().then(identity).flatten() {
            self.identity.get_or_init(|| identity);
        }
    }

    /// Tells the pipeline that it is ready, or that it is gone.
    pub fn record_open_state(&self, open: bool) {
        let Some(identity) = self.identity() else { return };
        let recording = Bridge::recording().is_some();
        let known = std::mem::replace(&mut self.comm_state().is_recorded, open && recording);
        if recording || (known && !open) {
            let record = if open { CollectiveRecord::Opened } else { CollectiveRecord::Closed };
            recorder::send(Record::Collective(record(identity)));
        }
    }
}

/// Whether RCCL has ever initialised the plugin for a communicator.
pub fn plugin_is_attached() -> bool {
    ATTACHED.load(Relaxed)
}

/// Registers a communicator that the plugin was initialised for. `context` is the address at which RCCL stores the
/// plugin's context, which lies inside the structure that the application's handle points to.
pub fn attach(context: usize, has_plugin: bool, chained: Option<usize>) -> Arc<Comm> {
    ATTACHED.fetch_or(has_plugin, Relaxed);
    let comm = Arc::new(Comm { has_plugin, chained, ..Comm::default() });
    lock(&REGISTRY).by_context.insert(context, Arc::clone(&comm));
    comm
}

/// RCCL may pass the context of another process, which is then not found.
pub fn by_context(context: usize) -> Option<Arc<Comm>> {
    lock(&REGISTRY).by_context.get(&context).cloned()
}

pub fn detach(context: usize) -> Option<Arc<Comm>> {
    let mut registry = lock(&REGISTRY);
    let comm = registry.by_context.remove(&context)?;
    registry.by_handle.entries.retain(|_, (other, _)| !Arc::ptr_eq(other, &comm));
    Some(comm)
}

/// The communicator with this handle, which may be invalid. One whose creation was not traced, or that came from a
/// non-blocking split, is found through its plugin context.
pub fn by_handle(handle: usize) -> Option<Arc<Comm>> {
    let mut registry = lock(&REGISTRY);
    registry.by_handle.get(handle).cloned().or_else(|| {
        let identity = registry.pending.remove(handle);
        let attached = registry.attached(handle).is_some_and(|comm| !comm.is_bound.load(Relaxed));
        let comm = (identity.is_some() || attached).then(|| registry.bind(handle))?;
        comm.identify(|| identity);
        Some(comm)
    })
}

/// Registers the handle of a communicator that is ready, replacing any with the same handle.
pub fn bind(handle: usize) -> Arc<Comm> {
    lock(&REGISTRY).bind(handle)
}

/// Registers the handle of a non-blocking communicator that is not ready yet.
pub fn register_pending(handle: usize, identity: Communicator) {
    let mut registry = lock(&REGISTRY);
    registry.by_handle.remove(handle);
    registry.pending.insert(handle, identity);
    registry.count_evicted();
}

/// Registers a non-blocking split, whose handle RCCL writes when it is ready.
pub fn register_pending_split(id: u64) {
    let pending_splits = &mut lock(&REGISTRY).pending_splits;
    *pending_splits = (pending_splits.0.saturating_add(1), (pending_splits.0 == 0).then_some(id));
}

/// The id of the split that an unknown handle has most likely come from.
pub fn take_pending_split() -> Option<u64> {
    let pending_splits = &mut lock(&REGISTRY).pending_splits;
    pending_splits.0 = pending_splits.0.saturating_sub(1);
    pending_splits.1.take()
}

pub fn forget(handle: usize) {
    lock(&REGISTRY).by_handle.remove(handle);
}

impl Registry {
    /// The plugin's communicator whose context follows `handle` most closely.
    fn attached(&self, handle: usize) -> Option<&Arc<Comm>> {
        let candidates =
            self.by_context.iter().filter(|(context, _)| context.wrapping_sub(handle) < MAX_STRUCTURE_SIZE);
        candidates.min_by_key(|(context, _)| **context).map(|(_, comm)| comm)
    }

    fn bind(&mut self, handle: usize) -> Arc<Comm> {
        let own = self.attached(handle);
        let comm = own.filter(|comm| !comm.is_bound.swap(true, Relaxed)).cloned().unwrap_or_default();
        self.by_handle.insert(handle, Arc::clone(&comm));
        self.count_evicted();
        comm
    }

    /// Reports evictions. An evicted handle that is used again is treated as a new communicator.
    fn count_evicted(&mut self) {
        let evicted = std::mem::take(&mut self.by_handle.evicted) + std::mem::take(&mut self.pending.evicted);
        if evicted > 0 {
            recorder::send(Record::Count(CounterKey::Repaired(Repair::CommunicatorOverflow), evicted));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_in_use_outlasts_any_number_of_stale_ones_and_those_are_counted() {
        let mut handles = Handles::default();
        for handle in 0..10 * MAX_HANDLES {
            handles.insert(handle, handle);
            assert_eq!((handles.get(0).copied(), handles.get(handle).copied()), (Some(0), Some(handle)));
        }
        assert!(handles.entries.len() <= MAX_HANDLES);
        assert_eq!(handles.evicted as usize + handles.entries.len(), 10 * MAX_HANDLES);
    }
}
