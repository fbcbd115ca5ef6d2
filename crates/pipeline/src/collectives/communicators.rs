//! How far each communicator has come.

use std::collections::BTreeMap;
use std::sync::Arc;

use rocm_otel_model::names::{attr, metric};
use rocm_otel_model::{Attributes, CollectiveKey, Communicator, Data, Metric, Number, Pattern, Point};
use rustc_hash::FxHashMap;

/// Far more than the GPUs' memory has room for.
const MAX_COMMUNICATORS: usize = 4_096;

/// The last sequence numbers of one pattern.
#[derive(Clone, Copy, Default)]
struct Sequences {
    enqueued: u64,
    completed: u64,
    /// The number that a call which has not returned is likely to get.
    entered: u64,
}

impl Sequences {
    fn called(self) -> u64 {
        self.enqueued.max(self.entered)
    }
}

struct State {
    patterns: BTreeMap<Pattern, Sequences>,
    /// When it was destroyed.
    closed: Option<u64>,
    /// When calls were last carried out unseen, and whether by a capture.
    unseen: Option<(u64, bool)>,
}

#[derive(Default)]
pub(crate) struct Communicators {
    states: FxHashMap<Communicator, State>,
    /// Whether some may have been destroyed, and so can make room.
    has_closed: bool,
}

impl Communicators {
    fn state(&mut self, communicator: Communicator) -> Option<&mut State> {
        // A rank that never arrives at its first collective needs a series too.
        let new = || State {
            patterns: [(Pattern::AllReduce, Sequences::default())].into(),
            closed: None,
            unseen: None,
        };
        if !self.has_room_for(communicator) && std::mem::take(&mut self.has_closed) {
            self.states.retain(|_, state| state.closed.is_none());
        }
        self.has_room_for(communicator).then(|| self.states.entry(communicator).or_insert_with(new))
    }

    fn has_room_for(&self, communicator: Communicator) -> bool {
        self.states.len() < MAX_COMMUNICATORS || self.states.contains_key(&communicator)
    }

    /// Says whether there was room to follow it.
    pub(super) fn open(&mut self, communicator: Communicator) -> bool {
        self.state(communicator).is_some()
    }

    pub(super) fn close(&mut self, communicator: Communicator, now: u64) {
        // Its opening may have been on another thread, and come later.
        if let Some(state) = self.state(communicator) {
            state.closed = Some(now);
            self.has_closed = true;
        }
    }

    /// Whether it had not been destroyed by `time`.
    pub(crate) fn was_open(&self, communicator: Communicator, time: u64) -> bool {
        self.states.get(&communicator).is_some_and(|state| state.closed.is_none_or(|closed| closed > time))
    }

    pub(super) fn note_unseen(&mut self, communicator: Communicator, time: u64, captured: bool) {
        if let Some(state) = self.state(communicator) {
            state.unseen = state.unseen.max(Some((time, captured)));
        }
    }

    /// When calls were last carried out unseen, and whether by a capture.
    pub(super) fn unseen(&self, communicator: Communicator) -> Option<(u64, bool)> {
        self.states.get(&communicator)?.unseen
    }

    /// The numbers of a call's pattern, and its own.
    fn sequences(&mut self, key: &CollectiveKey) -> Option<(&mut Sequences, u64)> {
        let state = self.state(key.communicator?)?;
        // Ranks send and receive unequal numbers of times, so those counts can't be compared.
        let sequence = key.sequence.filter(|_| !key.pattern.is_pairwise())?;
        Some((state.patterns.entry(key.pattern).or_default(), sequence.get()))
    }

    pub(super) fn enqueued(&mut self, key: &CollectiveKey) {
        if let Some((sequences, sequence)) = self.sequences(key) {
            sequences.enqueued = sequences.enqueued.max(sequence);
        }
    }

    /// Sets the calls that have not returned. They count as enqueued only until they return, since they may fail or
    /// be captured.
    pub(crate) fn set_entered(&mut self, keys: impl Iterator<Item = CollectiveKey>) {
        let all = self.states.values_mut().flat_map(|state| state.patterns.values_mut());
        all.for_each(|sequences| sequences.entered = 0);
        for key in keys {
            if let Some((sequences, sequence)) = self.sequences(&key) {
                sequences.entered = sequence;
            }
        }
    }

    pub(super) fn completed(&mut self, key: &CollectiveKey) -> Option<()> {
        let sequences = self.states.get_mut(&key.communicator?)?.patterns.get_mut(&key.pattern)?;
        sequences.completed = sequences.completed.max(key.sequence?.get());
        Some(())
    }

    /// A line for each open communicator, those with unfinished collectives first.
    pub(crate) fn lines(&self, most: usize) -> Vec<String> {
        let mut open: Vec<_> = self.states.iter().filter(|(_, state)| state.closed.is_none()).collect();
        open.sort_by_key(|(communicator, state)| {
            let done = state.patterns.values().all(|sequences| sequences.completed == sequences.called());
            (done, communicator.id, communicator.rank)
        });
        let line = |(Communicator { id, rank, size }, state): (&Communicator, &State)| {
            let patterns = state.patterns.iter().map(|(pattern, it)| {
                format!("{} {} enqueued, {} completed", pattern.as_str(), it.called(), it.completed)
            });
            let size = size.map(|size| format!(" of {size}")).unwrap_or_default();
            format!("{id:016x} rank {rank}{size}: {}", patterns.collect::<Vec<_>>().join("; "))
        };
        open.into_iter().take(most).map(line).collect()
    }

    pub(super) fn gauges(&self) -> [Metric; 2] {
        let (mut enqueued, mut completed) = (Vec::new(), Vec::new());
        for (communicator, state) in &self.states {
            for (pattern, sequences) in &state.patterns {
                let mut attributes = Attributes::default().with(attr::COLLECTIVE_OPERATION, pattern.as_str());
                communicator.describe(&mut attributes);
                let attributes = Arc::new(attributes);
                let point = |last: u64| Point::new(Arc::clone(&attributes), Number::Int(last as i64));
                enqueued.push(point(sequences.called()));
                completed.push(point(sequences.completed));
            }
        }
        let gauge =
            |name, description, points| Metric::new(name, "{collective}", description, Data::Gauge(points));
        [
            gauge(metric::COLLECTIVE_ENQUEUED, "The sequence number of the last collective called", enqueued),
            gauge(
                metric::COLLECTIVE_COMPLETED,
                "The sequence number of the last collective finished",
                completed,
            ),
        ]
    }

    /// Forgets those that were closed before `time`, and returns them.
    pub(super) fn retire(&mut self, time: u64) -> Vec<Communicator> {
        let retired = self.states.extract_if(|_, state| state.closed.is_some_and(|closed| closed < time));
        retired.map(|(communicator, _)| communicator).collect()
    }
}
