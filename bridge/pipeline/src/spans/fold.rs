//! One summary span in place of GPU work that its trace has no room for.

use std::sync::Arc;

use rocm_otel_kernel_name::KernelName;
use rocm_otel_telemetry::names::attr;
use rocm_otel_telemetry::{Attributes, OwnedValue, SpanType};
use rustc_hash::FxHashMap;

use super::Body;
use crate::gpus::Gpu;
use crate::seconds;

const TOP_KERNELS: usize = 5;

pub(crate) struct Fold {
    pub(crate) gpu: Gpu,
    pub(crate) start: u64,
    pub(crate) end: u64,
    count: i64,
    busy: u64,
    kernels: FxHashMap<&'static str, u64>,
}

impl Fold {
    pub(crate) fn new(gpu: Gpu) -> Self {
        Self { gpu, start: u64::MAX, end: 0, count: 0, busy: 0, kernels: FxHashMap::default() }
    }

    pub(crate) fn add(&mut self, kernel: Option<&'static KernelName>, start: u64, end: u64) {
        (self.start, self.end) = (self.start.min(start), self.end.max(end));
        self.count += 1;
        self.busy += end - start;
        if let Some(kernel) = kernel {
            *self.kernels.entry(&kernel.short).or_default() += end - start;
        }
    }

    pub(crate) fn body(self) -> Body {
        let mut kernels: Vec<_> = self.kernels.into_iter().collect();
        kernels.sort_unstable_by_key(|&(name, time)| (std::cmp::Reverse(time), name));
        let top = kernels.iter().take(TOP_KERNELS).map(|(name, _)| Arc::from(*name)).collect();
        let attributes = Attributes::default()
            .with(attr::SUMMARY_COUNT, self.count)
            .with(attr::SUMMARY_TIME, seconds(self.busy))
            .with(attr::SUMMARY_TOP_KERNELS, OwnedValue::Strs(top));
        Body::Described(Box::new((SpanType::Summary, "folded gpu work".to_owned(), attributes)))
    }
}
