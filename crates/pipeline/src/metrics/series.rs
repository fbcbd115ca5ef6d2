//! The series of one metric, capped: past the limit, new ones share a series for their GPU.

use std::hash::Hash;
use std::sync::Arc;

use rocm_otel_kernel_name::KernelName;
use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, Point};
use rustc_hash::FxHashMap;

use crate::gpus::{Gpu, Gpus};

/// The attributes of the series that takes what has no series of its own.
pub(super) fn overflow(gpus: &Gpus, gpu: Option<Gpu>) -> Attributes {
    gpus.point(gpu).with(attr::METRIC_OVERFLOW, true)
}

pub(super) fn describe_kernel(point: &mut Attributes, name: &KernelName) {
    point.set(attr::KERNEL_SHORT_NAME, Arc::clone(&name.short));
    point.set(attr::KERNEL_ID, Arc::clone(&name.id));
    point.set(attr::KERNEL_CATEGORY, Arc::clone(&name.category));
}

/// How many series may have names, so that with their overflow series they keep to `limit`.
pub(super) fn room(limit: usize, gpus: &Gpus) -> usize {
    limit.saturating_sub(gpus.resources().len().max(1))
}

pub(super) struct Series<K, V> {
    limit: usize,
    /// The value of a new series.
    empty: V,
    /// Each with its start. No key stands for the overflow series.
    values: FxHashMap<(Option<Gpu>, Option<K>), (u64, V)>,
    describe: fn(&mut Attributes, K),
}

impl<K: Copy + Eq + Hash, V: Clone> Series<K, V> {
    pub(super) fn new(limit: usize, empty: V, describe: fn(&mut Attributes, K)) -> Self {
        Self { limit, empty, values: FxHashMap::default(), describe }
    }

    /// A new series begins at `since`.
    pub(super) fn entry(&mut self, (gpus, since): (&Gpus, u64), gpu: Option<Gpu>, key: K) -> &mut V {
        let most = if gpu.is_some() { room(self.limit, gpus) } else { self.limit.saturating_sub(1) };
        let named = self.values.len() < most || self.values.contains_key(&(gpu, Some(key)));
        &mut self.values.entry((gpu, named.then_some(key))).or_insert_with(|| (since, self.empty.clone())).1
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&K) -> bool) {
        self.values.retain(|(_, key), _| key.as_ref().is_none_or(&keep));
    }

    pub(super) fn points<T>(&mut self, gpus: &Gpus, read: impl Fn(&mut V) -> Option<T>) -> Vec<Point<T>> {
        let point = |(&(gpu, key), (start, value)): (&(_, Option<K>), &mut (u64, V))| {
            let mut attributes = gpus.point(gpu);
            match key {
                Some(key) => (self.describe)(&mut attributes, key),
                None => attributes = overflow(gpus, gpu),
            }
            Some(Point { value: read(value)?, attributes: Arc::new(attributes), start_unix_ns: Some(*start) })
        };
        self.values.iter_mut().filter_map(point).collect()
    }
}
