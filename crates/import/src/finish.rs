//! Prepares a process for emitting, once all its files have been read.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::capture::{Operation, Process, RecordHead};

impl Process {
    /// Gives each kernel its counters, and puts the records in order of time, outer ones first.
    pub(crate) fn finish(&mut self) {
        self.join_counters();
        let order = |head: &RecordHead| (head.start, !head.end, head.correlation);
        self.calls.sort_unstable_by_key(|call| order(&call.head));
        self.markers.sort_unstable_by_key(|marker| order(&marker.head));
        self.operations.sort_unstable_by_key(|operation| (order(&operation.head), operation.dispatch));
        self.allocations.sort_by_key(|allocation| allocation.time());
        self.scratch.sort_by_key(|scratch| scratch.head.start);
        self.samples.sort_by_key(|sample| sample.time);
        for operation in self.operations.iter_mut().filter(|operation| operation.counters.len() > 1) {
            operation.counters.sort_by_key(|(name, _)| name.as_str());
            operation.counters.dedup_by(|(name, value), (kept, sum)| {
                *sum += if name == kept { *value } else { 0.0 };
                name == kept
            });
        }
    }

    fn join_counters(&mut self) {
        if self.counted.is_empty() {
            return;
        }
        // ROCm 6.2's kernel trace has no dispatch id.
        let by_dispatch = self.operations.iter().any(|operation| operation.dispatch != 0);
        let key =
            |it: &Operation| (if by_dispatch { it.dispatch } else { it.head.correlation }, it.is_kernel());
        self.operations.sort_by_key(|operation| operation.head.start);
        self.counted.sort_by_key(|counted| counted.dispatch);
        let mut traced = FxHashMap::<_, VecDeque<usize>>::default();
        for (index, operation) in self.operations.iter().enumerate() {
            traced.entry(key(operation)).or_default().push_back(index);
        }
        for counted in std::mem::take(&mut self.counted) {
            match traced.get_mut(&key(&counted)).and_then(VecDeque::pop_front) {
                Some(index) => self.operations[index].counters = counted.counters,
                None => self.operations.push(counted),
            }
        }
    }
}
