//! The waits that outlasted the hang timeout, and whether they ended.

use std::collections::BTreeMap;

use rocm_otel_import::otlp::Span;
use rocm_otel_model::names::{attr, metric};
use serde::Serialize;

use super::comm::{Comm, Member};
use super::participation::bounded;
use crate::aggregate::{Process, Processes};

#[derive(Clone, Default, Serialize)]
pub struct Hang {
    pub process: usize,
    pub name: String,
    pub cause: String,
    /// How long it is known to have lasted.
    pub seconds: f64,
    pub ended: bool,
    pub stream: Option<u64>,
    pub last_kernels: Vec<String>,
    pub communicator: Option<String>,
    pub rank: Option<u32>,
    pub operation: Option<String>,
    pub sequence: Option<u64>,
    /// The other end of a send or a receive.
    pub peer: Option<u32>,
    #[serde(skip)]
    pub start: u64,
    /// The end of its latest span.
    #[serde(skip)]
    pub end: u64,
    /// Its age when it was first reported, which is about the hang timeout.
    #[serde(skip)]
    pub first_age: u64,
}

/// Those that have not ended first, and then the longest.
pub fn hangs(processes: &Processes, comms: &BTreeMap<&str, Comm>) -> Vec<Hang> {
    let mut hangs = Vec::new();
    for (index, process) in processes.values().enumerate() {
        hangs.extend(process.participation.hangs.values().map(|it| it.resolve(index, process, comms)));
    }
    hangs.sort_by(|a, b| a.ended.cmp(&b.ended).then(b.seconds.total_cmp(&a.seconds)));
    hangs
}

impl Hang {
    /// What its span says. [`hangs`] fills in `process`, `seconds` and `ended`.
    pub fn of(span: &Span) -> Self {
        let (attributes, (start, end)) = (&span.attributes, span.times());
        let text = |key| Some(attributes.text(key).into_owned()).filter(|text| !text.is_empty());
        Self {
            name: span.name.to_string(),
            cause: attributes.text(attr::HANG_CAUSE).into(),
            stream: attributes.integer(attr::STREAM_ID),
            last_kernels: attributes.texts(attr::HANG_LAST_KERNELS),
            communicator: text(attr::COMMUNICATOR_ID),
            rank: bounded(attributes, attr::COMMUNICATOR_RANK),
            operation: text(attr::COLLECTIVE_OPERATION),
            sequence: attributes.integer(attr::COLLECTIVE_SEQUENCE),
            peer: bounded(attributes, attr::COLLECTIVE_PEER),
            start,
            end,
            first_age: end - start,
            ..Self::default()
        }
    }

    /// The rank that waits.
    pub fn member<'a>(&self, comms: &'a BTreeMap<&str, Comm>) -> Option<&'a Member<'a>> {
        comms.get(self.communicator.as_deref()?)?.members.get(&self.rank?)
    }

    fn resolve(&self, index: usize, process: &Process, comms: &BTreeMap<&str, Comm>) -> Self {
        // The last gauge has the age of the oldest wait. If that is too low, this wait ended and another began.
        let gauges = || process.metrics.series(metric::HANG_DURATION);
        let time = gauges().map(|gauge| gauge.time).max().unwrap_or(0);
        let age = gauges().filter(|gauge| gauge.time == time).map(|gauge| gauge.value).fold(0.0, f64::max);
        let is_later = time > self.end;
        let gauge_fell =
            is_later && age * 1e9 < (time - self.start).saturating_sub(self.first_age / 2) as f64;

        // Sends and receives are numbered for each peer, so one with a higher number proves nothing.
        let sequence = self.sequence.filter(|_| self.peer.is_none() && self.cause == "collective");
        let completed = self.member(comms).map(|it| it.completed(self.operation.as_deref().unwrap_or("")));
        let ended = gauge_fell || sequence.is_some() && completed >= sequence;
        let end = if is_later && !ended { time } else { self.end };
        Self { process: index, seconds: (end - self.start) as f64 / 1e9, ended, ..self.clone() }
    }
}
