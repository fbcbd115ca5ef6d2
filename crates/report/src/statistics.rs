//! The figures that are shown for a domain, and for each name in it.

use serde::Serialize;

use crate::domains::Domain;
use crate::work::{Work, ratio};

#[derive(Serialize)]
pub struct DomainStatistics {
    pub domain: Domain,
    #[serde(flatten)]
    pub statistics: Statistics,
    /// Only exported spans are counted, and some work has none.
    pub partial: bool,
    /// The longest in total first.
    pub entries: Vec<Entry>,
}

#[derive(Serialize)]
pub struct Entry {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub full_name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub category: String,
    #[serde(flatten)]
    pub statistics: Statistics,
}

/// A time is absent where nothing was timed.
#[derive(Serialize)]
pub struct Statistics {
    pub calls: u64,
    pub total_seconds: Option<f64>,
    pub mean_seconds: Option<f64>,
    pub min_seconds: Option<f64>,
    pub max_seconds: Option<f64>,
    pub stddev_seconds: Option<f64>,
    pub share: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    pub estimated: bool,
    #[serde(skip)]
    pub work: Work,
}

impl Statistics {
    pub fn of(work: Work, whole: Work) -> Self {
        let timed = !work.estimated || work.nanoseconds > 0.0;
        Self {
            calls: work.calls.round() as u64,
            total_seconds: timed.then_some(work.nanoseconds / 1e9),
            mean_seconds: timed.then_some(work.mean() / 1e9),
            min_seconds: work.range.map(|(min, _)| min / 1e9),
            max_seconds: work.range.map(|(_, max)| max / 1e9),
            stddev_seconds: (!work.estimated)
                .then(|| ratio(work.squared_deviations, work.calls - 1.0).sqrt() / 1e9),
            share: ratio(work.nanoseconds, whole.nanoseconds),
            bytes: (work.bytes > 0.0).then_some(work.bytes as u64),
            estimated: work.estimated,
            work,
        }
    }
}
