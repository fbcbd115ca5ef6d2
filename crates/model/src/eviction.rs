//! Chooses what a full table evicts.

/// The keys of the `count` entries of lowest rank, in no order. The rank is usually the time of last use.
///
/// This takes linear time, so a table that evicts a fixed share of its entries pays a constant cost for each.
pub fn oldest<R: Ord, K>(entries: impl Iterator<Item = (R, K)>, count: usize) -> Vec<K> {
    let mut entries: Vec<_> = entries.collect();
    if count < entries.len() {
        entries.select_nth_unstable_by(count, |(a, _), (b, _)| a.cmp(b));
    }
    entries.into_iter().take(count).map(|(_, key)| key).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_ranks_are_chosen_however_many_are_asked_for() {
        for count in [0, 1, 25, 100, 1_000] {
            let mut keys = oldest((0..100).map(|it| it * 37 % 100).map(|it| (it, it + 500)), count);
            keys.sort_unstable();
            assert!(keys.into_iter().eq((500..600).take(count)));
        }
    }
}
