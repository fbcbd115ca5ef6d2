//! How far each communicator has come.

use std::collections::BTreeMap;
use std::sync::Arc;

use rocm_otel_model::names::{attr, metric};
use rocm_otel_model::{Attributes, CollectiveKey, Communicator, Data, Metric, Number, Pattern, Point};
use rustc_hash::FxHashMap;

use crate::metrics::named;

/// Far more than the GPUs' memory has room for.
const MAX_COMMUNICATORS: usize = 4_096;

/// The last sequence numbers of one pattern.
#[derive(Clone, Copy, Default)]
struct Reached {
    enqueued: u64,
    completed: u64,
    /// The number that a call which has not returned is likely to get.
    entered: u64,
}

impl Reached {
    fn called(self) -> u64 {
        self.enqueued.max(self.entered)
    }
}

struct Standing {
    patterns: BTreeMap<Pattern, Reached>,
    /// When it was destroyed.
    closed: Option<u64>,
    /// When calls were last carried out unseen, and whether by a capture.
    unseen: Option<(u64, bool)>,
}

#[derive(Default)]
pub(crate) struct Communicators {
    standings: FxHashMap<Communicator, Standing>,
    /// Whether some may have been destroyed, and so can make room.
    has_closed: bool,
}

impl Communicators {
    fn standing(&mut self, communicator: Communicator) -> Option<&mut Standing> {
        // A rank that never arrives at its first collective needs a series too.
        let new = || Standing {
            patterns: [(Pattern::AllReduce, Reached::default())].into(),
            closed: None,
            unseen: None,
        };
        if !self.has_room_for(communicator) && std::mem::take(&mut self.has_closed) {
            self.standings.retain(|_, standing| standing.closed.is_none());
        }
        self.has_room_for(communicator).then(|| self.standings.entry(communicator).or_insert_with(new))
    }

    fn has_room_for(&self, communicator: Communicator) -> bool {
        self.standings.len() < MAX_COMMUNICATORS || self.standings.contains_key(&communicator)
    }

    /// Says whether there was room to follow it.
    pub(super) fn open(&mut self, communicator: Communicator) -> bool {
        self.standing(communicator).is_some()
    }

    pub(super) fn close(&mut self, communicator: Communicator, now: u64) {
        // Its opening may have been on another thread, and come later.
        if let Some(standing) = self.standing(communicator) {
            standing.closed = Some(now);
            self.has_closed = true;
        }
    }

    /// Whether it had not been destroyed by `time`.
    pub(crate) fn was_open(&self, communicator: Communicator, time: u64) -> bool {
        self.standings
            .get(&communicator)
            .is_some_and(|standing| standing.closed.is_none_or(|closed| closed > time))
    }

    pub(super) fn note_unseen(&mut self, communicator: Communicator, time: u64, captured: bool) {
        if let Some(standing) = self.standing(communicator) {
            standing.unseen = standing.unseen.max(Some((time, captured)));
        }
    }

    /// When calls were last carried out unseen, and whether by a capture.
    pub(super) fn unseen(&self, communicator: Communicator) -> Option<(u64, bool)> {
        self.standings.get(&communicator)?.unseen
    }

    /// The numbers of a call's pattern, and its own.
    fn reached(&mut self, position: &CollectiveKey) -> Option<(&mut Reached, u64)> {
        let standing = self.standing(position.communicator?)?;
        // Ranks send and receive unequal numbers of times, so those counts can't be compared.
        let sequence = position.sequence.filter(|_| !position.pattern.is_pairwise())?;
        Some((standing.patterns.entry(position.pattern).or_default(), sequence.get()))
    }

    pub(super) fn enqueued(&mut self, position: &CollectiveKey) {
        if let Some((reached, sequence)) = self.reached(position) {
            reached.enqueued = reached.enqueued.max(sequence);
        }
    }

    /// Says which calls have not returned. They count only meanwhile, since they may fail or be captured.
    pub(crate) fn set_entered(&mut self, positions: impl Iterator<Item = CollectiveKey>) {
        let all = self.standings.values_mut().flat_map(|standing| standing.patterns.values_mut());
        all.for_each(|reached| reached.entered = 0);
        for position in positions {
            if let Some((reached, sequence)) = self.reached(&position) {
                reached.entered = sequence;
            }
        }
    }

    pub(super) fn completed(&mut self, position: &CollectiveKey) -> Option<()> {
        let reached = self.standings.get_mut(&position.communicator?)?.patterns.get_mut(&position.pattern)?;
        reached.completed = reached.completed.max(position.sequence?.get());
        Some(())
    }

    /// A line for each open communicator, those with unfinished collectives first.
    pub(crate) fn lines(&self, most: usize) -> Vec<String> {
        let mut open: Vec<_> =
            self.standings.iter().filter(|(_, standing)| standing.closed.is_none()).collect();
        open.sort_by_key(|(communicator, standing)| {
            let done = standing.patterns.values().all(|reached| reached.completed == reached.called());
            (done, communicator.id, communicator.rank)
        });
        let line = |(Communicator { id, rank, size }, standing): (&Communicator, &Standing)| {
            let patterns = standing.patterns.iter().map(|(pattern, reached)| {
                format!("{} {} enqueued, {} completed", pattern.as_str(), reached.called(), reached.completed)
            });
            let size = size.map(|size| format!(" of {size}")).unwrap_or_default();
            format!("{id:016x} rank {rank}{size}: {}", patterns.collect::<Vec<_>>().join("; "))
        };
        open.into_iter().take(most).map(line).collect()
    }

    pub(super) fn gauges(&self) -> [Metric; 2] {
        let (mut enqueued, mut completed) = (Vec::new(), Vec::new());
        for (communicator, standing) in &self.standings {
            for (pattern, reached) in &standing.patterns {
                let mut attributes = Attributes::default().with(attr::COLLECTIVE_OPERATION, pattern.as_str());
                communicator.describe(&mut attributes);
                let attributes = Arc::new(attributes);
                let point = |last: u64| Point::new(Arc::clone(&attributes), Number::Int(last as i64));
                enqueued.push(point(reached.called()));
                completed.push(point(reached.completed));
            }
        }
        let gauge =
            |name, description, points| named((name, "{collective}", description, Data::Gauge(points)));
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
        let retired =
            self.standings.extract_if(|_, standing| standing.closed.is_some_and(|closed| closed < time));
        retired.map(|(communicator, _)| communicator).collect()
    }
}
