//! GPU work whose record came before that of its call.

use rocm_otel_model::{CorrelationId, Operation, SECOND};
use rustc_hash::FxHashMap;

const MAX_OPERATIONS: usize = 200_000;
/// If a call's record has not come this long after its work ended, it was lost, and the source has counted that.
const TIMEOUT: u64 = 10 * SECOND;

#[derive(Default)]
pub(crate) struct EarlyOperations {
    by_call: FxHashMap<CorrelationId, Vec<Operation>>,
    len: usize,
}

impl EarlyOperations {
    /// An operation that does not fit is counted later, when its call stops waiting for it.
    pub(crate) fn hold(&mut self, call: CorrelationId, operation: Operation) {
        if self.len < MAX_OPERATIONS {
            self.len += 1;
            self.by_call.entry(call).or_insert_with(|| Vec::with_capacity(1)).push(operation);
        }
    }

    pub(crate) fn of(&self, call: CorrelationId) -> &[Operation] {
        self.by_call.get(&call).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn take(&mut self, call: CorrelationId) -> Vec<Operation> {
        let operations = if self.len == 0 { None } else { self.by_call.remove(&call) }.unwrap_or_default();
        self.len -= operations.len();
        operations
    }

    pub(super) fn expire(&mut self, now: u64) {
        let timeout = if self.len < MAX_OPERATIONS { TIMEOUT } else { SECOND };
        self.by_call.retain(|_, held| held.last().is_some_and(|last| now.abs_diff(last.end) < timeout));
        self.len = self.by_call.values().map(Vec::len).sum();
        self.by_call.shrink_to(self.by_call.len() * 4);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_full_table_keeps_what_it_has_and_empties_within_a_second() {
        let mut early = EarlyOperations::default();
        (1..=10 * MAX_OPERATIONS).for_each(|number| early.hold(id(number), kernel(number)));
        assert_eq!(
            (early.len, early.of(id(1)).len(), early.of(id(MAX_OPERATIONS + 1)).len()),
            (MAX_OPERATIONS, 1, 0)
        );
        early.expire(NOW + 2 * SECOND);
        early.hold(id(1), kernel(1));
        early.expire(NOW + 2 * SECOND);
        assert_eq!((early.take(id(1)).len(), early.len), (1, 0));
    }
}
