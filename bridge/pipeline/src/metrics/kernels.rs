//! The series of the kernel metrics, and the choice of which kernels get one.
//!
//! Names are given out at each snapshot, costliest first, and never taken back: moving a series' past
//! into the overflow would count it twice in every back end that works from increases.

use std::sync::Arc;

use rocm_otel_kernel_name::KernelName;
use rocm_otel_settings::HistogramAggregation;
use rocm_otel_telemetry::names::attr;
use rocm_otel_telemetry::{Attributes, Histogram, Number, Point};
use rustc_hash::FxHashMap;

use super::histogram::{Durations, Sample};
use super::series::{overflow, room};
use crate::gpus::{Gpu, Gpus};

/// One in this many names is kept for kernels that turn up later and matter.
const RESERVED_PART: usize = 4;
/// The share of an interval's kernel time that matters.
const COSTLY_SHARE: f64 = 0.01;

struct Totals {
    launches: u64,
    durations: Durations,
}

struct Named {
    totals: Totals,
    attributes: Arc<Attributes>,
    /// Without the full name, which a histogram would repeat for each bucket in Prometheus.
    brief: Arc<Attributes>,
}

#[derive(Default)]
pub(super) struct Points {
    pub(super) launches: Vec<Point<Number>>,
    pub(super) time: Vec<Point<Number>>,
    pub(super) duration: Vec<Point<Histogram>>,
}

pub(super) struct Kernels {
    limit: usize,
    aggregation: HistogramAggregation,
    /// By the kernel's id, since a runtime may spell one kernel's name in two ways. No id stands for a
    /// GPU's overflow series.
    named: FxHashMap<(Option<&'static str>, Gpu), Named>,
    /// What the others did since the last snapshot.
    candidates: FxHashMap<(&'static str, Gpu), (&'static KernelName, Totals)>,
    interval_seconds: f64,
}

impl Kernels {
    pub(super) fn new(limit: usize, aggregation: HistogramAggregation) -> Self {
        Self {
            limit,
            aggregation,
            named: FxHashMap::default(),
            candidates: FxHashMap::default(),
            interval_seconds: 0.0,
        }
    }

    pub(super) fn launched(&mut self, kernel: &'static KernelName, gpu: Gpu, launches: u64) {
        self.totals(kernel, gpu).launches += launches;
    }

    pub(super) fn ran(&mut self, kernel: &'static KernelName, gpu: Gpu, sample: Sample) {
        self.interval_seconds += sample.seconds * f64::from(sample.weight);
        self.totals(kernel, gpu).durations.record(sample);
    }

    /// Nothing is kept in reserve at the `last` snapshot.
    pub(super) fn points(&mut self, gpus: &Gpus, last: bool) -> Points {
        self.admit(gpus, last);
        let mut points = Points::default();
        for Named { totals, attributes, brief } in self.named.values_mut() {
            let point = |value| Point { attributes: Arc::clone(attributes), value };
            points.launches.push(point(Number::Int(totals.launches as i64)));
            points.time.push(point(Number::Float(totals.durations.sum())));
            points.duration.extend(
                totals.durations.snapshot().map(|value| Point { attributes: Arc::clone(brief), value }),
            );
        }
        points
    }

    fn totals(&mut self, kernel: &'static KernelName, gpu: Gpu) -> &mut Totals {
        match self.named.get_mut(&(Some(&kernel.id), gpu)) {
            Some(named) => &mut named.totals,
            None => {
                let new = || (kernel, Totals { launches: 0, durations: Durations::new(self.aggregation) });
                &mut self.candidates.entry((&kernel.id, gpu)).or_insert_with(new).1
            }
        }
    }

    fn admit(&mut self, gpus: &Gpus, last: bool) {
        let costly = std::mem::take(&mut self.interval_seconds) * COSTLY_SHARE;
        let mut candidates: Vec<_> = self.candidates.drain().collect();
        candidates.sort_by(|(_, (_, a)), (_, (_, b))| {
            b.durations.sum().total_cmp(&a.durations.sum()).then(b.launches.cmp(&a.launches))
        });
        let most = room(self.limit, gpus);
        let free = if last { most } else { most - most / RESERVED_PART };
        let mut names = self.named.keys().filter(|(kernel, _)| kernel.is_some()).count();
        for ((id, gpu), (name, totals)) in candidates {
            if names < if totals.durations.sum() > costly { most } else { free } {
                names += 1;
                let brief = gpus
                    .point(gpu)
                    .with(attr::KERNEL_SHORT_NAME, Arc::clone(&name.short))
                    .with(attr::KERNEL_ID, Arc::clone(&name.id))
                    .with(attr::KERNEL_CATEGORY, Arc::clone(&name.category));
                let attributes = Arc::new(brief.clone().with(attr::KERNEL_NAME, Arc::clone(&name.full)));
                self.named.insert((Some(id), gpu), Named { totals, attributes, brief: Arc::new(brief) });
            } else if let Some(rest) = self.named.get_mut(&(None, gpu)) {
                rest.totals.launches += totals.launches;
                rest.totals.durations.merge(&totals.durations);
            } else {
                let attributes = Arc::new(overflow(gpus, Some(gpu)));
                self.named.insert((None, gpu), Named { totals, brief: Arc::clone(&attributes), attributes });
            }
        }
    }
}
