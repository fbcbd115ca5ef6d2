//! The sizes and directions of the copies of a batch or a replay, which their own records lack.

use std::collections::VecDeque;

use rocm_otel_model::{BatchItem, BatchKey, CorrelationId, Operation, Repair, SECOND, Work};
use rustc_hash::FxHashMap;

use crate::Pipeline;
use crate::gpus::{Gpu, Gpus};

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
    /// The copy of `call` that `gpu` has finished, and has given a record of as `recorded`.
    #[inline]
    fn take(&mut self, call: CorrelationId, recorded: Work, (gpu, gpus): (Gpu, &mut Gpus)) -> Option<Work> {
        let (_, items) = self.by_call.get_mut(&call)?;
        let Work::Copy { bytes, direction } = recorded else { return None };
        let has_size = |item: &BatchItem| matches!(item.work, Work::Copy { bytes: its, .. } if its == bytes);
        let place = items.iter().position(|item| match item.key {
            BatchKey::Device(device) => gpus.find(device) == gpu,
            BatchKey::Size(its) => {
                (bytes.is_none() || has_size(item)) && direction.is_none_or(|it| it == its)
            }
        });
        let work = items.remove(place?)?.work;
        self.items -= 1;
        if items.is_empty() {
            self.by_call.remove(&call);
        }
        Some(work)
    }
}

impl Pipeline {
    pub(crate) fn batch(&mut self, call: CorrelationId, items: Vec<BatchItem>) {
        if self.batches.items + items.len() > MAX_ITEMS {
            return self.metrics.repaired(Repair::DroppedRecord, 1);
        }
        self.batches.items += items.len();
        self.batches.by_call.insert(call, (self.clock.now(), items.into()));
    }

    /// What the source has told of the copy that `operation` is.
    pub(super) fn batch_item(&mut self, operation: &Operation, gpu: Gpu) -> Option<Work> {
        self.batches.take(operation.call?, operation.work, (gpu, &mut self.metrics.gpus))
    }

    pub(super) fn expire_batches(&mut self, now: u64) {
        let Batches { by_call, items } = &mut self.batches;
        by_call.retain(|call, (came, _)| {
            self.room.calls.get(call).is_some() || now.saturating_sub(*came) < TIMEOUT
        });
        *items = by_call.values().map(|(_, items)| items.len()).sum();
    }
}
