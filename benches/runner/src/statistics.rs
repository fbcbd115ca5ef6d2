//! The median of noisy samples, and how well it is known.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Median {
    pub value: f64,
    /// The 95% confidence interval, from the samples' ranks.
    pub interval: (f64, f64),
}

impl Median {
    /// There must be a sample.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<_> = samples.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        // The number of samples below the true median is binomial, with a deviation of half the count's root.
        let count = sorted.len() as f64;
        let low = ((count - 1.96 * count.sqrt()) / 2.0 - 0.5).max(0.0) as usize;
        Self {
            value: f64::midpoint(sorted[last / 2], sorted[last.div_ceil(2)]),
            interval: (sorted[low], sorted[last - low]),
        }
    }

    /// The ratio to `other`, with the widest interval that the two allow. It has no end if that may be zero.
    pub fn over(self, other: Self) -> Self {
        let positive = |number: f64| number.max(0.0);
        let interval =
            (self.interval.0 / positive(other.interval.1), self.interval.1 / positive(other.interval.0));
        Self { value: self.value / positive(other.value), interval }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_has_the_ranks_of_the_sign_test() {
        let of_first = |count: u32| Median::of((1..=count).rev().map(f64::from));
        assert_eq!(of_first(100), Median { value: 50.5, interval: (40.0, 61.0) });
        assert_eq!(of_first(11), Median { value: 6.0, interval: (2.0, 10.0) });
        assert_eq!(of_first(1), Median { value: 1.0, interval: (1.0, 1.0) });
    }
}
