//! A capped set of series for kernels, and the choice of which kernels get one.
//!
//! Names are given out at each snapshot, costliest first. A series' past never moves into the overflow, which
//! would count it twice in every back end that works from increases.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rocm_otel_config::HistogramAggregation;
use rocm_otel_kernel_name::KernelName;
use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, Histogram, Number, Point, SECOND};
use rustc_hash::FxHashMap;

use super::histogram::{Durations, Sample};
use super::series::{describe_kernel, overflow, room};
use crate::gpus::{Gpu, Gpus};
use crate::reader::Reader;

/// One in this many names is kept for kernels that turn up later and matter.
const RESERVED_PART: usize = 4;
/// The share of an interval's kernel time that matters.
const COSTLY_SHARE: f64 = 0.01;
/// Prometheus takes a series for ended after this long without a point.
const IDLE_AFTER: u64 = 300 * SECOND;

/// A kernel, unless there was no room for its name, and where it ran.
pub(super) type Key = (Option<&'static KernelName>, Gpu);
/// By the kernel's id, since a runtime may spell one kernel's name in two ways. No id stands for a GPU's
/// overflow series.
type ById<T> = FxHashMap<(Option<&'static str>, Gpu), T>;

#[derive(Clone, Copy)]
pub(super) enum Limit {
    /// So many in all, with the overflow series.
    Series(usize),
    NamesPerGpu(usize),
}

struct Totals {
    /// The wall times just before the first measurement and the latest.
    start: u64,
    latest: u64,
    launches: u64,
    durations: Durations,
}

struct Named {
    totals: Totals,
    attributes: Arc<Attributes>,
    /// Without any full name.
    brief: Arc<Attributes>,
}

pub(super) struct KernelSeries {
    limit: Limit,
    aggregation: HistogramAggregation,
    /// Whether the counters have each kernel's full name, for a report in which the kernel has no span.
    pub(super) has_full_names: bool,
    /// Whether the kernels of a program's start make way for later ones.
    pub(super) ends_idle_series: bool,
    named: ById<Named>,
    /// What the others did since the last snapshot.
    candidates: ById<(Option<&'static KernelName>, Totals)>,
    interval_seconds: f64,
}

impl KernelSeries {
    pub(super) fn new(limit: Limit, aggregation: HistogramAggregation) -> Self {
        Self {
            limit,
            aggregation,
            has_full_names: false,
            ends_idle_series: false,
            named: ById::default(),
            candidates: ById::default(),
            interval_seconds: 0.0,
        }
    }

    pub(super) fn launched(&mut self, key: Key, since: u64, launches: u64) {
        self.totals(key, since).launches += launches;
    }

    pub(super) fn ran(&mut self, key: Key, since: u64, sample: Sample) {
        self.interval_seconds += sample.seconds * f64::from(sample.weight);
        self.totals(key, since).durations.record(sample);
    }

    fn totals(&mut self, (kernel, gpu): Key, since: u64) -> &mut Totals {
        let key = (kernel.map(|kernel| &*kernel.id), gpu);
        let totals = match self.named.get_mut(&key) {
            Some(named) => &mut named.totals,
            None => {
                let durations = || Durations::new(self.aggregation);
                let new =
                    || (kernel, Totals { start: since, latest: since, launches: 0, durations: durations() });
                &mut self.candidates.entry(key).or_insert_with(new).1
            }
        };
        totals.latest = since;
        totals
    }

    /// Gives each candidate a series, or adds it to the overflow. Nothing is kept in reserve at the `last` snapshot.
    pub(super) fn admit(&mut self, gpus: &Gpus, now: u64, last: bool) {
        let costly = std::mem::take(&mut self.interval_seconds) * COSTLY_SHARE;
        let mut candidates: Vec<_> = self.candidates.drain().collect();
        candidates.sort_by(|(_, (_, a)), (_, (_, b))| {
            b.durations.sum().total_cmp(&a.durations.sum()).then(b.launches.cmp(&a.launches))
        });
        let most = match self.limit {
            Limit::Series(limit) => room(limit, gpus),
            Limit::NamesPerGpu(names) => names * gpus.resources().len(),
        };
        let free = if last { most } else { most - most / RESERVED_PART };
        if self.ends_idle_series && !candidates.is_empty() && self.names() + candidates.len() > free {
            self.named.retain(|(id, _), named| {
                id.is_none() || now.saturating_sub(named.totals.latest) < IDLE_AFTER
            });
        }
        let mut names = self.names();
        for ((id, gpu), (name, totals)) in candidates {
            let has_room = names < if totals.durations.sum() > costly { most } else { free };
            if let Some(name) = name.filter(|_| has_room) {
                names += 1;
                self.named.insert((id, gpu), self.name(gpus.point(gpu), name, totals));
                continue;
            }
            match self.named.entry((None, gpu)) {
                Entry::Occupied(rest) => {
                    let rest = &mut rest.into_mut().totals;
                    rest.launches += totals.launches;
                    rest.durations.merge(&totals.durations);
                    // This moves it only before its first point, since later candidates begin later.
                    rest.start = rest.start.min(totals.start);
                }
                Entry::Vacant(place) => {
                    let attributes = Arc::new(overflow(gpus, Some(gpu)));
                    place.insert(Named { totals, brief: Arc::clone(&attributes), attributes });
                }
            }
        }
    }

    fn names(&self) -> usize {
        self.named.keys().filter(|(id, _)| id.is_some()).count()
    }

    fn name(&self, mut of_gpu: Attributes, name: &KernelName, totals: Totals) -> Named {
        describe_kernel(&mut of_gpu, name);
        let brief = Arc::new(of_gpu);
        let mut attributes = Arc::clone(&brief);
        if self.has_full_names {
            Arc::make_mut(&mut attributes).set(attr::KERNEL_NAME, Arc::clone(&name.full));
        }
        Named { totals, attributes, brief }
    }

    /// The points of launches, and those of time.
    pub(super) fn counters(&self) -> (Vec<Point<Number>>, Vec<Point<Number>>) {
        let pair = |Named { totals, attributes, .. }: &Named| {
            let point = |value| Point {
                attributes: Arc::clone(attributes),
                start_unix_ns: Some(totals.start),
                value,
            };
            (point(Number::Int(totals.launches as i64)), point(Number::Float(totals.durations.sum())))
        };
        self.named.values().map(pair).unzip()
    }

    pub(super) fn histograms(&mut self, reader: Reader) -> Vec<Point<Histogram>> {
        let point = |Named { totals, brief, .. }: &mut Named| {
            let value = totals.durations.snapshot(reader)?;
            Some(Point { attributes: Arc::clone(brief), start_unix_ns: Some(totals.start), value })
        };
        self.named.values_mut().filter_map(point).collect()
    }
}
