//! The recent units of each name and size, and whether another is slow beside them.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use rocm_otel_model::oldest;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::cause::{self, KernelMeans};
use crate::{Slow, Times, Unit};

/// A unit is compared with at most this many of one class, and with at least so many in all.
const WINDOW: usize = 48;
const MIN_UNITS: usize = 5;
const ENOUGH_UNITS: usize = 12;
/// These take about 6 MiB when full.
const MAX_CLASSES: usize = 512;
/// Two classes of size make a factor of 2. A class with too few units borrows from those within this distance.
const MAX_DISTANCE: i16 = 2;
/// A slow unit takes at least twice the baseline. While its excess is less than this many thresholds, as the scheduler's
/// noise is, it takes two and a half times.
const CLEAR_EXCESS: u64 = 5;
/// It must also be above the median by several *spreads*. A spread is the distance from the first quartile to the median
/// on a logarithmic scale, since slow units would widen the upper half. A wide one is poorly known, so it takes more.
const SPREADS: f64 = 4.0;
const SPREADS_IF_WIDE: f64 = 3.0;
/// However wide the spread, so many times the longest of at least half a window is enough.
const TIMES_THE_LONGEST: u64 = 6;

/// A hash of the name, and the class of each size.
type Key = (u64, [i16; 2]);

#[derive(Default)]
struct Class {
    units: VecDeque<([u64; 2], Times)>,
    kernels: KernelMeans,
    last_used: u64,
}

/// What is usual for each name and size.
#[derive(Default)]
pub struct Baselines {
    threshold: u64,
    classes: FxHashMap<Key, Class>,
    learned: u64,
}

/// Having none of a size is far from having any, and a unit that launches nothing is not like one that does.
fn key(unit: &Unit) -> Key {
    let class = |size: u64| if size == 0 { -2 * MAX_DISTANCE } else { (2.0 * (size as f64).log2()) as i16 };
    (FxBuildHasher.hash_one((unit.name, unit.times.launches == 0)), unit.size.map(class))
}

/// The quantile of `values` at this many `quarters`, or 0.
pub(crate) fn quartile(values: impl Iterator<Item = u64>, quarters: usize) -> u64 {
    let mut values: Vec<_> = values.collect();
    let index = values.len().saturating_sub(1) * quarters / 4;
    if values.is_empty() { 0 } else { *values.select_nth_unstable(index).1 }
}

impl Times {
    /// What it would be for a unit that is larger by `factor`.
    fn scaled(mut self, factor: f64) -> Self {
        let parts = self.parts.iter_mut().flat_map(|parts| &mut parts.0);
        for time in parts.chain(&mut self.host.0).chain([&mut self.duration]) {
            *time = (*time as f64 * factor) as u64;
        }
        self
    }
}

impl Baselines {
    /// A unit that takes less than `threshold` nanoseconds is never slow.
    pub fn new(threshold: u64) -> Self {
        Self { threshold, ..Self::default() }
    }

    /// Says whether `unit` is slow beside those that have been learned.
    pub fn judge<'a>(&self, unit: &Unit<'a>) -> Option<Slow<'a>> {
        let duration = Some(unit.times.duration).filter(|it| *it >= self.threshold)?;
        let (peers, kernels) = self.peers(unit)?;
        let [first_quartile, median] =
            [1, 2].map(|quarters| quartile(peers.iter().map(|it| it.duration), quarters));
        let excess = duration.checked_sub(median)?;
        let least = median.max((median + median / 2).min(CLEAR_EXCESS.saturating_mul(self.threshold)));
        let spread = (median.max(1) as f64 / first_quartile.max(1) as f64).ln();
        let fence = median as f64 * (spread * (SPREADS + SPREADS_IF_WIDE * spread)).exp();
        let is_far_beyond_all =
            2 * peers.len() >= WINDOW && peers.iter().all(|it| it.duration <= duration / TIMES_THE_LONGEST);
        let is_slow = excess >= least.max(1) && (duration as f64 >= fence || is_far_beyond_all);
        is_slow.then(|| cause::explain(unit, excess, &peers, kernels))
    }

    /// The units of the nearest classes, each as it would be if it were no smaller, and the usual kernels of those.
    fn peers(&self, unit: &Unit) -> Option<(Vec<Times>, Option<&KernelMeans>)> {
        let ((name, [first, second]), mut peers, mut kernels) = (key(unit), Vec::new(), None);
        for distance in 0..=MAX_DISTANCE {
            let offsets = (-distance..=distance).flat_map(|x| (-distance..=distance).map(move |y| (x, y)));
            let ring = offsets.filter(|(x, y)| x.abs().max(y.abs()) == distance);
            for class in ring.filter_map(|(x, y)| self.classes.get(&(name, [first + x, second + y]))) {
                let total = |size: &[u64; 2]| size.iter().map(|it| *it as f64).sum::<f64>().max(1.0);
                peers.extend(
                    class
                        .units
                        .iter()
                        .map(|(size, it)| it.scaled((total(&unit.size) / total(size)).max(1.0))),
                );
                kernels = kernels.or(Some(&class.kernels).filter(|it| it.is_known()));
            }
            if peers.len() >= ENOUGH_UNITS {
                break;
            }
        }
        (peers.len() >= MIN_UNITS).then_some((peers, kernels))
    }

    /// Slow units count too, so that a lasting change becomes the baseline. Their kernels don't.
    pub fn learn(&mut self, unit: &Unit, is_slow: bool) {
        if self.classes.len() >= MAX_CLASSES {
            for key in oldest(self.classes.iter().map(|(key, it)| (it.last_used, *key)), MAX_CLASSES / 8) {
                self.classes.remove(&key);
            }
        }
        self.learned += 1;
        let class = self.classes.entry(key(unit)).or_default();
        class.last_used = self.learned;
        if class.units.len() == WINDOW {
            class.units.pop_front();
        }
        class.units.push_back((unit.size, unit.times));
        if unit.has_all_kernels && !is_slow {
            class.kernels.add(&unit.kernels);
        }
    }
}
