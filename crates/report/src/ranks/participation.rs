//! What one process's files say about its communicators and its hangs.

use std::collections::BTreeMap;

use rocm_otel_import::otlp::{Attributes, Metric, Span};
use rocm_otel_model::names::{attr, metric};

use super::Hang;
use crate::aggregate::entry_mut;

/// Larger ranks and sizes are assumed to be corrupt, and are ignored.
pub const MAX_RANKS: u64 = 1 << 20;

#[derive(Default)]
pub struct Participation {
    /// By communicator and rank: one process may hold several.
    pub ranks: BTreeMap<String, BTreeMap<u32, RankState>>,
    /// The latest report of each, by `rocm.hang.id`.
    pub hangs: BTreeMap<u64, Hang>,
}

/// One rank of one communicator.
#[derive(Default)]
pub struct RankState {
    pub size: u32,
    /// By `rocm.collective.operation`.
    pub operations: BTreeMap<String, Progress>,
}

/// One rank's collectives of one operation.
#[derive(Default)]
pub struct Progress {
    pub enqueued: Watermark,
    pub completed: Watermark,
    /// The last value of the `enqueued` gauge, which ignores later spans. `None` if there are no gauges.
    pub reported: Option<u64>,
    pub timings: Vec<Timing>,
}

/// The highest known sequence number, and the earliest time, by the process's clock, at which it was seen.
#[derive(Clone, Copy, Default)]
pub struct Watermark {
    pub sequence: u64,
    pub since: u64,
}

/// How long a collective's kernel ran on one rank.
#[derive(Clone, Copy)]
pub struct Timing {
    pub sequence: u64,
    pub seconds: f64,
    /// How many collectives shared the kernel.
    pub group_size: u64,
}

impl Participation {
    pub fn add_span(&mut self, span: &Span, span_type: &str) {
        if !matches!(span_type, "collective" | "hang") {
            return;
        }
        let (attributes, (start, end)) = (&span.attributes, span.times());
        let sequence = attributes.integer(attr::COLLECTIVE_SEQUENCE);
        // A call that failed enqueued nothing.
        let failed = span_type == "collective" && !attributes.text(attr::ERROR_TYPE).is_empty();
        if let Some((progress, sequence)) = self.progress(attributes).zip(sequence).filter(|_| !failed) {
            progress.enqueued.raise(sequence, start);
            if let Some(seconds) = attributes.number(attr::COLLECTIVE_GPU_TIME).filter(|time| *time > 0.0) {
                let group_size = attributes.integer(attr::COLLECTIVE_GROUP_SIZE).unwrap_or(1).max(1);
                progress.completed.raise(sequence, end.saturating_add((seconds * 1e9) as u64));
                progress.timings.push(Timing { sequence, seconds, group_size });
            }
        }
        if span_type == "hang" {
            let id = attributes.integer(attr::HANG_ID).unwrap_or(start);
            let known = self.hangs.entry(id).or_insert_with(|| Hang::of(span));
            let first_age = known.first_age.min(end - start);
            if end > known.end {
                *known = Hang::of(span);
            }
            known.first_age = first_age;
        }
    }

    pub fn add_metric(&mut self, metric: &Metric) {
        let is_enqueued = metric.name == metric::COLLECTIVE_ENQUEUED;
        if !is_enqueued && metric.name != metric::COLLECTIVE_COMPLETED {
            return;
        }
        for (point, _) in metric.points() {
            let Some(progress) = self.progress(&point.attributes) else { continue };
            let (sequence, time) = (point.value() as u64, point.time_unix_nano.0);
            if is_enqueued {
                progress.enqueued.raise(sequence, time);
                progress.reported = progress.reported.max(Some(sequence));
            } else {
                progress.completed.raise(sequence, time);
            }
        }
    }

    fn progress(&mut self, attributes: &Attributes) -> Option<&mut Progress> {
        let id = Some(attributes.text(attr::COMMUNICATOR_ID)).filter(|id| !id.is_empty())?;
        let rank = bounded(attributes, attr::COMMUNICATOR_RANK)?;
        let state = entry_mut(&mut self.ranks, &id).entry(rank).or_default();
        state.size = state.size.max(bounded(attributes, attr::COMMUNICATOR_SIZE).unwrap_or(0));
        Some(entry_mut(&mut state.operations, &attributes.text(attr::COLLECTIVE_OPERATION)))
    }
}

impl Watermark {
    fn raise(&mut self, sequence: u64, time: u64) {
        if sequence > self.sequence || sequence == self.sequence && (self.since == 0 || time < self.since) {
            *self = Self { sequence, since: time };
        }
    }
}

pub fn bounded(attributes: &Attributes, key: &str) -> Option<u32> {
    attributes.integer(key).filter(|&number| number <= MAX_RANKS).map(|number| number as u32)
}
