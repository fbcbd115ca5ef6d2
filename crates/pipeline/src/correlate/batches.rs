//! The sizes and directions of the copies of a batch or a replay, which their own records lack.

use std::collections::VecDeque;

use rocm_otel_model::{BatchItem, BatchKey, CorrelationId, Operation, Repair, SECOND, Work};
use rustc_hash::FxHashMap;

use crate::gpus::{Gpu, Gpus};
use crate::metrics::Metrics;

/// Over all batches, in about 10 MiB.
const MAX_ITEMS: usize = 200_000;
/// How long a batch waits for the record of its call.
const TIMEOUT: u64 = 10 * SECOND;

#[derive(Default)]
pub(crate) struct Batches {
    /// With the times at which they came.
    by_call: FxHashMap<CorrelationId, (u64, VecDeque<BatchItem>)>,
    items: usize,
}

impl Batches {
    pub(crate) fn insert(
        &mut self,
        call: CorrelationId,
        items: Vec<BatchItem>,
        now: u64,
        metrics: &mut Metrics,
    ) {
        if self.items + items.len() > MAX_ITEMS {
            return metrics.repaired(Repair::DroppedRecord, 1);
        }
        self.items += items.len();
        self.by_call.insert(call, (now, items.into()));
    }

    /// Takes the source's description of the copy that `operation` records.
    pub(super) fn take(&mut self, operation: &Operation, gpu: Gpu, gpus: &mut Gpus) -> Option<Work> {
        let (Some(call), Work::Copy { bytes, direction }) = (operation.call, operation.work) else {
            return None;
        };
        let (_, items) = self.by_call.get_mut(&call)?;
        let has_size = |item: &BatchItem| matches!(item.work, Work::Copy { bytes: its, .. } if its == bytes);
        let has_direction = |its: Option<_>| direction.zip(its).is_none_or(|(recorded, its)| recorded == its);
        let place = items.iter().position(|item| match item.key {
            BatchKey::Device(device) => gpus.find(device) == gpu,
            BatchKey::Size(its) => (bytes.is_none() || has_size(item)) && has_direction(its),
        });
        // A record can have the direction of a copy that came before the replay.
        let is_possible =
            |item: &BatchItem| matches!(item.key, BatchKey::Size(_)) && (bytes.is_none() || has_size(item));
        let place = place.or_else(|| items.iter().position(is_possible));
        let work = items.remove(place?)?.work;
        self.items -= 1;
        if items.is_empty() {
            self.by_call.remove(&call);
        }
        Some(work)
    }

    pub(super) fn expire(&mut self, now: u64, is_pending: impl Fn(CorrelationId) -> bool) {
        self.by_call.retain(|call, (came, _)| is_pending(*call) || now.saturating_sub(*came) < TIMEOUT);
        self.items = self.by_call.values().map(|(_, items)| items.len()).sum();
    }
}
