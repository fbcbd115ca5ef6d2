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
