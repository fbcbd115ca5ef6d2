//! What one process's files say about its communicators and its hangs.

use std::collections::BTreeMap;

use rocm_otel_import::otlp::{Attributes, Metric, Span};
use rocm_otel_model::names::{attr, metric};

use crate::aggregate::entry_mut;

/// Ranks and sizes past this are taken for damage, and ignored.
pub const MAX_RANKS: u64 = 1 << 20;

#[derive(Default)]
pub struct Participation {
    /// By communicator and rank: one process may hold several.
    pub members: BTreeMap<String, BTreeMap<u32, Member>>,
    /// The latest report of each, by `rocm.hang.id`.
    pub hangs: BTreeMap<u64, Wait>,
}

/// One rank of one communicator.
#[derive(Default)]
pub struct Member {
    pub size: u32,
    /// By `rocm.collective.operation`.
    pub operations: BTreeMap<String, Progress>,
}

/// One rank's collectives of one operation.
#[derive(Default)]
pub struct Progress {
    pub enqueued: Watermark,
    pub completed: Watermark,
    /// What the last gauge of `enqueued` said, without the spans that came after it.
    pub reported: Option<u64>,
    pub timings: Vec<Timing>,
}

/// The highest sequence number known, and the earliest time, by the process's clock, at which it held.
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

/// A hang, as a span reports it.
pub struct Wait {
    pub name: String,
    pub cause: String,
    pub start: u64,
    pub end: u64,
    /// Its age when it was first reported, which is about the hang timeout.
    pub first_age: u64,
    pub stream: Option<u64>,
    pub last_kernels: Vec<String>,
    pub communicator: String,
    pub rank: Option<u32>,
    pub operation: String,
    pub sequence: Option<u64>,
    /// The other end of a send or a receive.
    pub peer: Option<u32>,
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
            let known = self.hangs.entry(id).or_insert_with(|| Wait::of(span));
            let first_age = known.first_age.min(end - start);
            if end > known.end {
                *known = Wait::of(span);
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
        let member = entry_mut(&mut self.members, &id).entry(rank).or_default();
        member.size = member.size.max(bounded(attributes, attr::COMMUNICATOR_SIZE).unwrap_or(0));
        Some(entry_mut(&mut member.operations, &attributes.text(attr::COLLECTIVE_OPERATION)))
    }
}

impl Member {
    /// The last sequence numbers enqueued and completed, which are 0 for none.
    pub fn reached(&self, operation: &str) -> (u64, u64) {
        self.operations.get(operation).map_or((0, 0), |it| (it.enqueued.sequence, it.completed.sequence))
    }
}

impl Watermark {
    fn raise(&mut self, sequence: u64, time: u64) {
        if sequence > self.sequence || sequence == self.sequence && (self.since == 0 || time < self.since) {
            *self = Self { sequence, since: time };
        }
    }
}

impl Wait {
    fn of(span: &Span) -> Self {
        let (attributes, (start, end)) = (&span.attributes, span.times());
        Self {
            name: span.name.to_string(),
            cause: attributes.text(attr::HANG_CAUSE).into(),
            start,
            end,
            first_age: end - start,
            stream: attributes.integer(attr::STREAM_ID),
            last_kernels: attributes.texts(attr::HANG_LAST_KERNELS),
            communicator: attributes.text(attr::COMMUNICATOR_ID).into(),
            rank: bounded(attributes, attr::COMMUNICATOR_RANK),
            operation: attributes.text(attr::COLLECTIVE_OPERATION).into(),
            sequence: attributes.integer(attr::COLLECTIVE_SEQUENCE),
            peer: bounded(attributes, attr::COLLECTIVE_PEER),
        }
    }
}

fn bounded(attributes: &Attributes, key: &str) -> Option<u32> {
    attributes.integer(key).filter(|&number| number <= MAX_RANKS).map(|number| number as u32)
}
