//! The stacks that a thread has had while operators were tracked, for use while they are not.
//!
//! libtorch dispatches an operator through other code when it has callbacks: the frame that holds the operator's
//! record, and its caller's, are then different. So a stack is recognised by its other frames and its kernel.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Operators;
use crate::hash;
use crate::native::NativeFrame;

/// A full table is cleared, and filled again by tracking.
const MAX_ENTRIES: usize = 1 << 15;

/// What is known of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Known {
    WithoutOperators,
    /// The hashes of its operators, and of the whole stack as it last was.
    With {
        operators: u64,
        stack: u64,
    },
    /// It has had different operators, which only tracking can tell apart.
    Ambiguous,
}

#[derive(Default)]
pub struct KnownOperators {
    /// The native frames that are the same with and without callbacks.
    common_frames: FxHashSet<u64>,
    stacks: FxHashMap<u64, Known>,
}

impl KnownOperators {
    /// `rest` stands for the Python frames and the kernel.
    pub fn get(&self, native: &[NativeFrame], rest: u64) -> Option<Known> {
        self.stacks.get(&self.key(native, rest)).copied()
    }

    fn key(&self, native: &[NativeFrame], rest: u64) -> u64 {
        native
            .iter()
            .map(|frame| frame.hash)
            .filter(|it| self.common_frames.contains(it))
            .fold(rest, hash::add)
    }

    /// Notes that the `stack` has these operators, whose records are at ascending addresses. Returns whether it could
    /// have done without tracking.
    pub fn learn(
        &mut self,
        (native, rest): (&[NativeFrame], u64),
        (operators, records): (Operators, impl Iterator<Item = usize>),
        stack: u64,
    ) -> bool {
        if self.stacks.len().max(self.common_frames.len()) >= MAX_ENTRIES {
            *self = Self::default();
        }
        let (mut records, mut callee_has_record) = (records.peekable(), false);
        for (frame, caller) in native.iter().zip(native.iter().skip(1)) {
            let has_record =
                std::iter::from_fn(|| records.next_if(|it| *it < caller.stack_pointer)).count() > 0;
            if !std::mem::replace(&mut callee_has_record, has_record) && !has_record {
                self.common_frames.insert(frame.hash);
            }
        }
        let key = self.key(native, rest);
        let new = match operators.hash {
            0 => Known::WithoutOperators,
            operators => Known::With { operators, stack },
        };
        let is_same = match self.stacks.insert(key, new) {
            None => return false,
            Some(Known::With { operators: earlier, .. }) => earlier == operators.hash,
            Some(earlier) => earlier == new,
        };
        if !is_same {
            self.stacks.insert(key, Known::Ambiguous);
        }
        is_same
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(hashes: &[u64]) -> Vec<NativeFrame> {
        let frame = |(hash, index): (&u64, usize)| NativeFrame {
            hash: *hash,
            address: 0,
            stack_pointer: 100 * index,
        };
        hashes.iter().zip(1..).map(frame).collect()
    }

    #[test]
    fn a_stack_is_recognised_without_its_dispatcher_and_a_contradiction_needs_tracking_for_good() {
        let (mut known, tracked, untracked) =
            (KnownOperators::default(), frames(&[1, 2, 3, 4, 5]), frames(&[1, 9, 4, 5]));
        let learn = |known: &mut KnownOperators, hash| {
            known.learn((&tracked, 7), (Operators { hash, depth: 1 }, [250].into_iter()), 1_000 + hash)
        };
        assert_eq!([learn(&mut known, 1), learn(&mut known, 1)], [false, true]);
        assert_eq!(known.get(&untracked, 7), Some(Known::With { operators: 1, stack: 1_001 }));
        assert_eq!([known.get(&untracked, 8), known.get(&frames(&[6, 9, 4, 5]), 7)], [None; 2]);
        assert_eq!([learn(&mut known, 2), learn(&mut known, 2)], [false; 2]);
        assert_eq!(known.get(&untracked, 7), Some(Known::Ambiguous));
    }
}
