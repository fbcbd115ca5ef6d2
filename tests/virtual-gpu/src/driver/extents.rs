//! Hands out ranges of the file that backs device memory.

use std::collections::BTreeMap;
use std::ops::Range;

const GRANULE: u64 = 1 << 16;

pub struct Extents {
    /// Start to end of each free range. No two touch.
    free: BTreeMap<u64, u64>,
}

impl Extents {
    pub fn new(space: Range<u64>) -> Self {
        Self { free: BTreeMap::from([(space.start, space.end)]) }
    }

    /// The first free range that holds `bytes`.
    pub fn take(&mut self, bytes: u64) -> Option<Range<u64>> {
        let bytes = bytes.max(1).checked_next_multiple_of(GRANULE)?;
        let (&start, &end) = self.free.iter().find(|&(start, end)| end - start >= bytes)?;
        self.free.remove(&start);
        if start + bytes < end {
            self.free.insert(start + bytes, end);
        }
        Some(start..start + bytes)
    }

    pub fn give_back(&mut self, range: Range<u64>) {
        let end = self.free.remove(&range.end).unwrap_or(range.end);
        let before = self.free.range(..range.start).next_back().filter(|&(_, &end)| end == range.start);
        self.free.insert(before.map_or(range.start, |(&start, _)| start), end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn space_freed_in_any_order_becomes_whole_again() {
        for order in [[0, 1, 2], [2, 1, 0], [0, 2, 1], [1, 0, 2]] {
            let mut extents = Extents::new(0..3 * GRANULE);
            let taken = [1, GRANULE, 4096].map(|bytes| extents.take(bytes).unwrap());
            for index in order {
                assert_eq!(extents.take(3 * GRANULE), None);
                extents.give_back(taken[index].clone());
            }
            assert_eq!(extents.take(3 * GRANULE), Some(0..3 * GRANULE));
            assert_eq!(extents.take(1), None);
        }
    }
}
