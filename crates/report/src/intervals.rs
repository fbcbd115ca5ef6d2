//! The time that a set of intervals covers, however they overlap.

/// The earliest and latest of some times.
#[derive(Clone, Copy, Default)]
pub struct Extent(pub Option<(u64, u64)>);

impl Extent {
    /// A start of 0 means that the time is missing, and is ignored.
    pub fn include(&mut self, start: u64, end: u64) {
        let (first, last) = self.0.unwrap_or((u64::MAX, 0));
        if start > 0 {
            self.0 = Some((first.min(start), last.max(end).max(start)));
        }
    }
}

/// Intervals of nanoseconds, in any order. Memory grows with the gaps between them.
#[derive(Default)]
pub struct Intervals {
    intervals: Vec<(u64, u64)>,
    /// How many there were after the last merge.
    merged: usize,
}

impl Intervals {
    pub fn add(&mut self, start: u64, end: u64) {
        if start < end {
            self.intervals.push((start, end));
        }
        if self.intervals.len() > 2 * self.merged + 1024 {
            self.merge();
        }
    }

    pub fn extend(&mut self, other: Self) {
        other.intervals.into_iter().for_each(|(start, end)| self.add(start, end));
    }

    /// The length of their union.
    pub fn seconds(&mut self) -> f64 {
        self.merge();
        self.intervals.iter().map(|(start, end)| end - start).sum::<u64>() as f64 / 1e9
    }

    /// The intervals. They overlap only if some were added after the last call of [`Intervals::seconds`].
    pub fn iter(&self) -> impl Iterator<Item = &(u64, u64)> {
        self.intervals.iter()
    }

    fn merge(&mut self) {
        self.intervals.sort();
        self.intervals.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1;
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        self.merged = self.intervals.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_union_is_what_painting_each_interval_covers() {
        let mut random = fastrand::Rng::with_seed(7);
        for count in [0, 1, 50, 5_000] {
            let mut painted = vec![false; 50_020];
            let mut intervals = Intervals::default();
            for _ in 0..count {
                let start = random.usize(..50_000);
                let end = start + random.usize(..20);
                painted[start..end].fill(true);
                intervals.add(start as u64, end as u64);
            }
            assert_eq!(intervals.seconds(), painted.iter().filter(|&&cell| cell).count() as f64 / 1e9);
        }
    }
}
