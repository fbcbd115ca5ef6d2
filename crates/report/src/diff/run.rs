//! What one run spent on each subject, and how well that is known.

use std::collections::BTreeMap;

use super::samples::{Batches, Samples, Subject};
use crate::domains::Domain;
use crate::recording::code_location;
use crate::summary::Summary;
use crate::work::{Work, ratio};

/// The relative error that is assumed where too few executions were seen to measure it.
const ASSUMED_ERROR: f64 = 0.25;
/// The degrees of freedom of an error that is assumed, or is an upper bound.
const MANY_DEGREES: f64 = 100.0;
/// A kernel's first launches are all timed, and then at least one in so many.
const ALWAYS_TIMED: f64 = 256.0;
const LARGEST_BLOCK: f64 = 128.0;

/// Times are nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Measure {
    pub calls: f64,
    pub time: f64,
    /// The time comes from a sample.
    pub estimated: bool,
    /// So do the calls.
    pub has_estimated_calls: bool,
    /// The mean of the executions that have spans, its standard error, and that error's degrees of freedom.
    pub mean: f64,
    pub error: f64,
    pub degrees: f64,
}

impl Measure {
    fn of(work: Work, sample: Option<&Batches>, has_estimated_calls: bool) -> Self {
        let mean = work.mean();
        // The metrics' histograms have the extremes, which bound the variance (Bhatia and Davis).
        let bound = work.range.filter(|_| work.estimated && work.calls >= 5.0).map(|(min, max)| {
            let timed = work.calls.min(ALWAYS_TIMED).max(work.calls / LARGEST_BLOCK);
            (mean, (((max - mean) * (mean - min)).max(0.0) / timed).sqrt(), (timed - 1.0).min(MANY_DEGREES))
        });
        let measured = sample.and_then(|it| it.error().map(|(error, degrees)| (it.mean(), error, degrees)));
        let (mean, error, degrees) = measured.or(bound).unwrap_or((mean, ASSUMED_ERROR * mean, MANY_DEGREES));
        let Work { calls, nanoseconds: time, estimated, .. } = work;
        Self { calls, time, estimated, has_estimated_calls, mean, error, degrees }
    }

    /// Their sum, as one call. Their errors may have one cause, so they add up in full.
    fn total<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let mut total = Self::default();
        for part in parts {
            total.time += part.time;
            total.estimated |= part.estimated;
            total.mean += part.calls * part.mean;
            total.error += part.calls * part.error;
            total.degrees += part.calls * part.error * part.degrees;
        }
        let degrees = ratio(total.degrees, total.error).max(1.0);
        Self { calls: f64::from(total.time > 0.0), degrees, ..total }
    }
}

pub type Key = (Subject, String);

pub struct Run {
    pub measures: BTreeMap<Key, Measure>,
    /// How many steps the program declared, in all its processes.
    pub steps: u64,
}

impl Run {
    pub fn of(summary: &Summary, samples: &Samples) -> Self {
        let (mut works, mut steps) = (BTreeMap::<_, Work>::new(), 0);
        let mut add = |subject, name: String, work| *works.entry((subject, name)).or_default() += work;
        for domain in &summary.domains {
            for entry in &domain.entries {
                let (name, work) = (entry.name.clone(), entry.statistics.work);
                match domain.domain {
                    Domain::Kernel => add(Subject::Kernel, name, work),
                    Domain::Copy if name == rocm_otel_model::Direction::name(None) => {
                        add(Subject::Copy, "copy".into(), work)
                    }
                    Domain::Copy => add(Subject::Copy, format!("copy {name}"), work),
                    // No metric stands in for the fills that sampling left out.
                    Domain::Fill if !domain.partial => add(Subject::Copy, name, work),
                    Domain::Step => steps = entry.statistics.calls.saturating_add(steps),
                    _ => {}
                }
            }
        }
        let (breakdown, estimated) = (&summary.breakdown, summary.breakdown.estimated);
        let work = |calls, nanoseconds| Work { calls, nanoseconds, estimated, ..Work::default() };
        for (name, cost) in &breakdown.ranges.by_name {
            add(Subject::Range, name.clone(), work(cost.count, cost.nanoseconds));
        }
        for part in breakdown.lines.iter().filter(|it| it.is_known()) {
            let [function, file] = [&part.key.function, &part.key.file].map(|it| it.as_deref().unwrap_or(""));
            let name = code_location(function, file, part.key.line.map(u64::from));
            add(Subject::Line, name, work(part.calls as f64, part.gpu_seconds * 1e9));
        }
        for (name, it) in samples.0.get(&Subject::Step).into_iter().flatten() {
            add(Subject::Step, name.clone(), work(it.count(), it.count() * it.mean()));
        }
        let measure = |((subject, name), work): (Key, Work)| {
            let sample = samples.0.get(&subject).and_then(|by_name| by_name.get(&name));
            let measure = Measure::of(work, sample, work.estimated && subject != Subject::Kernel);
            ((subject, name), measure)
        };
        Self { measures: works.into_iter().map(measure).collect(), steps }
    }

    /// The sum of the kernels, copies and fills whose key is wanted.
    pub fn total(&self, is_wanted: impl Fn(&Key) -> bool) -> Measure {
        let on_gpu = self.measures.iter().filter(|(key, _)| matches!(key.0, Subject::Kernel | Subject::Copy));
        Measure::total(on_gpu.filter(|(key, _)| is_wanted(key)).map(|(_, it)| it))
    }
}
