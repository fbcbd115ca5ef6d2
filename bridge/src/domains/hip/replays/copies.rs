//! The copy nodes of a graph: what a replay adds to the totals, and which operation belongs to which node.

use std::collections::VecDeque;

use hip_sys::{End, Location, Memcpy, Size};
use rocm_otel_model::{BatchItem, BatchKey, CounterKey, Device, Direction, Repair, Work};
use rustc_hash::FxHashMap;

use crate::channel::Counter;
use crate::domains::hip::Hip;
use crate::domains::hip::arguments::direction;
use crate::domains::hip::copies::LocatedCopy;
use crate::domains::hip::graphs::Executable;

/// The enabled nodes of an executable graph that copy or fill, for its replays on one device.
pub struct GraphCopies {
    /// The copies that a GPU makes, in the graph's order.
    queued: Vec<(LocatedCopy, Work)>,
    /// Whether the parameters of every copy are known.
    is_complete: bool,
    pub enabled: u32,
    pub disabled: u32,
    /// What each replay adds to counters.
    pub counts: Vec<(Counter, u64)>,
}

impl GraphCopies {
    pub fn of(hip: &Hip, Executable { transfers, .. }: &Executable, device: u16) -> Self {
        let (mut queued, mut counts) = (Vec::new(), FxHashMap::<_, u64>::default());
        let enabled = transfers.iter().filter(|it| it.is_enabled);
        let unsized_copy = CounterKey::Repaired(Repair::UnsizedCopy);
        for transfer in enabled.clone().filter(|it| it.source.is_copy) {
            let known = transfer.copy.and_then(|copy| Some((copy, copy.bytes?)));
            let Some((copy, bytes)) = known else {
                *counts.entry(unsized_copy).or_default() += 1;
                continue;
            };
            let copied = copy.on(hip, device);
            let direction = copied.direction.map(direction);
            let total =
                counts.entry(CounterKey::CopiedBytes(direction, Device::Ordinal(copied.gpu))).or_default();
            *total = total.saturating_add(bytes);
            queued.extend(copied.is_queued.then_some((copy, Work::Copy { bytes: Some(bytes), direction })));
        }
        let enabled = enabled.count() as u32;
        Self {
            queued,
            is_complete: !counts.contains_key(&unsized_copy),
            enabled,
            disabled: transfers.len() as u32 - enabled,
            counts: counts.into_iter().map(|(key, sum)| (hip.bridge.channel.counter(key), sum)).collect(),
        }
    }
}

/// The graph's copies that have not yet been matched to a packet of the replay.
pub struct UnmatchedCopies {
    left: VecDeque<(LocatedCopy, Work)>,
    is_complete: bool,
}

impl UnmatchedCopies {
    pub fn of(copies: Option<&GraphCopies>) -> Self {
        Self {
            left: copies.map(|it| it.queued.clone()).unwrap_or_default().into(),
            is_complete: copies.is_some_and(|it| it.is_complete),
        }
    }

    /// Matches the `copy` that one of HIP's kernels makes to a node, and returns that node's work. Returns `None` if it
    /// is only a piece of a node's copy, as between two GPUs by way of the host.
    pub fn take(&mut self, copy: Memcpy) -> Option<Work> {
        let Size::Bytes(bytes) = copy.size else { return None };
        let is_match = |(node, _): &(LocatedCopy, Work)| {
            // Registered memory can have another address on the GPU, so one end is enough.
            let mut ends = [copy.from, copy.to].into_iter().zip(node.addresses);
            let is_there = !node.is_linear || ends.any(|(end, address)| end == End::Address(address as _));
            let is_between_gpus =
                matches!(node.ends, [Some(Location::Device(from)), Some(Location::Device(to))] if from != to);
            node.bytes == Some(bytes) && is_there && !is_between_gpus
        };
        match self.left.iter().position(is_match) {
            Some(place) => self.left.remove(place).map(|(_, work)| work),
            None => (!self.is_complete).then_some(Work::Copy { bytes: Some(bytes), direction: None }),
        }
    }

    /// The remaining copies, which HIP runs as commands with records of their own.
    pub fn into_items(self) -> Vec<BatchItem> {
        let is_pageable = |copy: &LocatedCopy| copy.ends.contains(&Some(Location::Pageable));
        // The first copy follows the last one of the previous replay.
        let mut follows_pageable = self.left.back().is_some_and(|(copy, _)| is_pageable(copy));
        let item = |(copy, work): (LocatedCopy, Work)| {
            // HIP's records treat everything but a GPU's own memory as host memory.
            let recorded = match copy.ends.map(|end| matches!(end, Some(Location::Device(_)))) {
                _ if copy.ends[0] == Some(Location::Pageable) => Direction::HostToDevice,
                [true, true] => Direction::DeviceToDevice,
                [false, true] => Direction::HostToDevice,
                [_, false] => Direction::DeviceToHost,
            };
            // A large copy of pageable memory leaves its direction behind, for the record of the stream's next copy.
            let may_inherit =
                std::mem::replace(&mut follows_pageable, is_pageable(&copy)) && !is_pageable(&copy);
            BatchItem { work, key: BatchKey::Size((!may_inherit).then_some(recorded)) }
        };
        self.left.into_iter().map(item).collect()
    }
}
