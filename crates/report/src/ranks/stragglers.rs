//! Finds the ranks that arrive last at collectives, and what that costs the others.
//!
//! The kernels of a synchronising collective end together. So the rank with the shortest kernel came last, and each
//! other rank waited for the difference. This uses only durations, so the ranks' clocks need not agree.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Serialize;

use super::comm::{Comm, Member, SYNCHRONISING};
use super::participation::Timing;

/// Kernels don't end at exactly the same time. A wait counts if it is this long, and this share of the kernel.
const NOISE_SECONDS: f64 = 50e-6;
const NOISE_SHARE: f64 = 0.05;
/// A straggler is last at least this many times as often as its fair share.
const EXCESS: f64 = 1.5;
/// A rank is a straggler only if random arrival would make it last so often with at most this probability.
const CHANCE: f64 = 0.01;
/// A straggler costs at least this share of what the worst one costs.
const SHARE_OF_WORST: f64 = 0.1;

#[derive(Serialize)]
pub struct Arrivals {
    /// How many kernels were compared across the ranks.
    pub compared: u64,
    /// In how many of them a rank was last by more than noise.
    pub late: u64,
    /// The costliest first.
    pub stragglers: Vec<u32>,
    pub ranks: Vec<Rank>,
}

#[derive(Default, Serialize)]
pub struct Rank {
    pub rank: u32,
    pub process: usize,
    /// In how many of the late collectives it was the last.
    pub last: u64,
    /// What the others lost in those, all together.
    pub cost_seconds: f64,
    /// The same for one of the others, on average.
    pub delay_seconds: f64,
    /// What it lost itself, waiting for others.
    pub waited_seconds: f64,
}

/// A collective that waited for one rank.
struct LateCollective {
    /// The rank's index among the known ranks.
    last: usize,
    delay: f64,
}

/// The timings of one collective, each with the index of its rank.
type Row = Vec<(usize, Timing)>;

pub fn analyse(comm: &Comm) -> Arrivals {
    let rank = |(&rank, member): (&u32, &Member)| Rank { rank, process: member.index, ..Rank::default() };
    let mut ranks: Vec<_> = comm.members.iter().map(rank).collect();
    let (mut compared, mut late_ones, mut groups) = (0, Vec::new(), HashMap::new());
    for mut row in SYNCHRONISING.iter().flat_map(|operation| comparable(comm, operation)) {
        if !is_new_kernel(&row, &mut groups) {
            continue;
        }
        compared += 1;
        row.sort_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds));
        let (last, shortest) = (row[0].0, row[0].1.seconds);
        // Compares with the median, since the second-to-last rank may be late for the same reason.
        if row[row.len().div_ceil(2)].1.seconds - shortest < NOISE_SECONDS.max(NOISE_SHARE * shortest) {
            continue;
        }
        let mut cost = 0.0;
        for (index, timing) in &row {
            ranks[*index].waited_seconds += timing.seconds - shortest;
            cost += timing.seconds - shortest;
        }
        let delay = cost / (row.len() - 1) as f64;
        ranks[last].last += 1;
        ranks[last].cost_seconds += cost;
        ranks[last].delay_seconds += delay;
        late_ones.push(LateCollective { last, delay });
    }
    Arrivals { compared, late: late_ones.len() as u64, stragglers: find_stragglers(&ranks, late_ones), ranks }
}

/// The collectives that every rank has, other than ranks whose files begin later or end sooner.
fn comparable(comm: &Comm, operation: &str) -> Vec<Row> {
    let mut rows = BTreeMap::<u64, Row>::new();
    let (mut firsts, mut lasts) = (Vec::new(), Vec::new());
    for (index, member) in comm.members.values().enumerate() {
        let timings = member.operations.get(operation).map_or(&[][..], |progress| &progress.timings);
        for timing in timings {
            let row = rows.entry(timing.sequence).or_default();
            // The same file may have been gathered twice.
            if row.last().is_none_or(|(other, _)| *other != index) {
                row.push((index, *timing));
            }
        }
        let sequences = || timings.iter().map(|timing| timing.sequence);
        if let Some((first, last)) = sequences().min().zip(sequences().max()) {
            let whole = !member.process.is_cut_off();
            firsts.push(if whole { 0 } else { first });
            lasts.push(if whole { member.completed(operation) } else { last });
        }
    }
    firsts.sort_unstable();
    lasts.sort_unstable();
    let expected = |sequence| {
        firsts.partition_point(|&first| first <= sequence) - lasts.partition_point(|&last| last < sequence)
    };
    let complete = |(sequence, row): &(u64, Row)| row.len() >= expected(*sequence).max(2);
    rows.into_iter().filter(complete).map(|(_, row)| row).collect()
}

/// The collectives of a group share a kernel, and so have equal times on each rank. Only the first counts.
fn is_new_kernel(row: &Row, groups: &mut HashMap<u64, u64>) -> bool {
    let size = row.iter().map(|(_, timing)| timing.group_size).min().unwrap_or(1);
    let mut hasher = DefaultHasher::new();
    row.iter().for_each(|(index, timing)| (index, timing.seconds.to_bits()).hash(&mut hasher));
    let seen = groups.entry(hasher.finish()).or_default();
    *seen += 1;
    (*seen - 1).is_multiple_of(size)
}

/// The ranks that are last more often than chance explains, either among all late collectives or among the 8, 16, 32…
/// with the longest waits. The second test finds a rank that is seldom late, but then very late.
fn find_stragglers(ranks: &[Rank], mut late_ones: Vec<LateCollective>) -> Vec<u32> {
    late_ones.sort_by(|a, b| b.delay.total_cmp(&a.delay));
    let fair_share = 1.0 / ranks.len() as f64;
    let (mut counts, mut flagged) = (vec![0; ranks.len()], vec![false; ranks.len()]);
    for (late, trials) in late_ones.iter().zip(1usize..) {
        counts[late.last] += 1;
        let chance = match trials {
            _ if trials == late_ones.len() => CHANCE / 2.0,
            8.. if trials.is_power_of_two() => CHANCE / 2.0 / f64::from(late_ones.len().ilog2()),
            _ => continue,
        };
        for (&count, flagged) in counts.iter().zip(&mut flagged) {
            *flagged |= count as f64 >= EXCESS * fair_share * trials as f64
                && at_least(count, trials, fair_share) < chance * fair_share;
        }
    }
    let mut stragglers: Vec<_> =
        ranks.iter().zip(flagged).filter(|(_, it)| *it).map(|(rank, _)| rank).collect();
    stragglers.sort_by(|a, b| b.cost_seconds.total_cmp(&a.cost_seconds));
    let min = stragglers.first().map_or(0.0, |worst| worst.cost_seconds * SHARE_OF_WORST);
    stragglers.iter().filter(|rank| rank.cost_seconds >= min).map(|rank| rank.rank).collect()
}

/// An upper bound on the probability of `count` or more successes in `trials`, for a count above the mean.
/// The terms of the binomial's tail fall at least as fast as a geometric series.
fn at_least(count: usize, trials: usize, probability: f64) -> f64 {
    let (successes, failures) = (count as f64, (trials - count) as f64);
    let ways: f64 = (1..=count).map(|i| ((failures + i as f64) / i as f64).ln()).sum();
    let first = (ways + successes * probability.ln() + failures * (1.0 - probability).ln()).exp();
    first / (1.0 - failures / (successes + 1.0) * probability / (1.0 - probability))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_that_take_turns_at_random_are_seldom_called_stragglers() {
        let mut random = fastrand::Rng::with_seed(5);
        for (size, collectives) in [(2, 20), (2, 500), (8, 100), (256, 300)] {
            let ranks: Vec<_> = (0..size).map(|rank| Rank { rank, ..Rank::default() }).collect();
            let mut job = || {
                let late = |_| LateCollective { last: random.usize(..size as usize), delay: random.f64() };
                find_stragglers(&ranks, (0..collectives).map(late).collect())
            };
            let false_alarms = (0..500).filter(|_| !job().is_empty()).count();
            assert!(false_alarms <= 5, "{false_alarms} of 500 jobs of {size} ranks");
        }
    }

    #[test]
    fn the_bound_on_the_tail_is_close_above_the_exact_sum() {
        // 9 or 10 heads in 10 tosses, and 2 or more sixes in 3 throws.
        for (bound, exact) in
            [(at_least(9, 10, 0.5), 11.0 / 1024.0), (at_least(2, 3, 1.0 / 6.0), 16.0 / 216.0)]
        {
            assert!((exact..exact * 1.02).contains(&bound), "{bound} for {exact}");
        }
    }
}
