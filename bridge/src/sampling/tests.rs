//! Tests the sampler's parts, with simulated time and seeded random numbers.

use fastrand::Rng;
use rocm_otel_config::Detail;
use rocm_otel_model::{Export, SECOND};

use super::budget::{Budget, Refill};
use super::level::Level;
use super::outliers::{LatencyBaseline, Rate, RateLimiter};
use super::timing::{LaunchSampler, TimingBudget};

const MILLISECOND: u64 = SECOND / 1_000;
const TICK: u64 = SECOND / 10;

#[track_caller]
fn assert_close(measured: f64, truth: f64, tolerance: f64) {
    assert!((measured / truth - 1.0).abs() <= tolerance, "{measured} is not near {truth}");
}

/// A process that spends a budget, which is refilled after each tick.
struct Spender {
    budget: Budget,
    refill: Refill,
    random: Rng,
}

/// A unit that was chosen.
struct Kept {
    position_in_tick: u64,
    weight: f64,
}

impl Spender {
    fn new(rate: u32, burst: u32, seed: u64) -> Self {
        Self {
            budget: Budget::new(rate, burst),
            refill: Refill::new(rate, burst),
            random: Rng::with_seed(seed),
        }
    }

    /// Offers `units` of `size` spans in each of `ticks`.
    fn offer(&mut self, ticks: u64, units: u64, size: u32) -> Vec<Kept> {
        let mut kept = Vec::new();
        for _ in 0..ticks {
            for position_in_tick in 0..units {
                if let Export::Sampled { weight, .. } = self.budget.choose(1.0, &mut self.random) {
                    self.budget.spend(size);
                    kept.push(Kept { position_in_tick, weight: weight.into() });
                }
            }
            self.refill.advance(&self.budget, TICK, units * u64::from(size));
        }
        kept
    }
}

#[test]
fn every_unit_is_kept_within_the_burst_or_the_rate() {
    for (ticks, units) in [(10, 199), (6_000, 2)] {
        let kept = Spender::new(200, 20_000, 0).offer(ticks, units, 10);
        assert_eq!(kept.len() as u64, ticks * units);
        assert!(kept.iter().all(|unit| unit.weight == 1.0));
    }
}

#[test]
fn no_load_spends_more_than_the_burst_the_rate_and_one_unit() {
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let (rate, burst) = (random.u32(..1_000), random.u32(..5_000));
        let mut spender = Spender::new(rate, burst, seed);
        let (mut spent, mut elapsed, mut largest) = (0, 0, 0);
        for _ in 0..20 {
            let (ticks, size) = (random.u64(1..50), 1 << random.u32(..12));
            spent += spender.offer(ticks, random.u64(..40), size).len() as u64 * u64::from(size);
            (elapsed, largest) = (elapsed + ticks, largest.max(size));
            assert!(spent <= u64::from(burst + largest) + u64::from(rate) * elapsed / 10, "seed {seed}");
        }
    }
}

#[test]
fn a_heavy_load_uses_the_whole_rate_and_its_weights_add_up_to_it() {
    for (seed, (units, size)) in (0..).zip([(10, 5), (30, 20), (300, 10)]) {
        let mut spender = Spender::new(200, 1_000, seed);
        spender.offer(300, units, size);
        let kept = spender.offer(3_000, units, size);
        assert_close(kept.len() as f64 * f64::from(size), 200.0 * 300.0, 0.03);
        assert_close(kept.iter().map(|unit| unit.weight).sum(), (3_000 * units) as f64, 0.07);
    }
}

#[test]
fn units_that_follow_a_refill_are_kept_no_more_often_than_others() {
    let mut spender = Spender::new(200, 0, 1);
    let kept = spender.offer(5_000, 40, 10);
    for quarter in 0..4 {
        let in_quarter = kept.iter().filter(|unit| unit.position_in_tick / 10 == quarter).count();
        assert_close(in_quarter as f64, kept.len() as f64 / 4.0, 0.1);
    }
}

#[test]
fn every_unit_is_kept_again_once_the_load_has_fallen() {
    let mut spender = Spender::new(200, 1_000, 2);
    assert!(spender.offer(100, 1_000, 10).len() < 1_000);
    spender.offer(400, 1, 10);
    let kept = spender.offer(100, 1, 10);
    assert_eq!(kept.iter().filter(|unit| unit.weight == 1.0).count(), 100);
}

#[test]
fn a_unit_larger_than_the_budget_is_kept_and_then_paid_for() {
    let mut spender = Spender::new(100, 100, 3);
    assert_eq!(spender.offer(1, 1, 1_100).len(), 1);
    assert!(spender.offer(100, 1, 1).is_empty(), "the overdraft lasts ten seconds");
    assert!(!spender.budget.is_overdrawn());
    assert!(!spender.offer(50, 1, 1).is_empty());
}

#[test]
fn the_weights_cover_the_units_that_arrive_during_an_overdraft() {
    let kept = Spender::new(200, 1_000, 7).offer(100_000, 5, 4_000);
    assert_close(kept.iter().map(|unit| unit.weight).sum(), 500_000.0, 0.03);
}

#[test]
fn idle_time_saves_no_more_than_the_burst() {
    let mut spender = Spender::new(100, 2_000, 4);
    spender.offer(36_000, 0, 0);
    assert_eq!(spender.offer(1, 10_000, 1).len(), 2_000);
}

#[test]
fn a_rate_of_less_than_a_span_each_tick_is_not_rounded_away() {
    assert_close(Spender::new(1, 0, 5).offer(10_000, 1, 1).len() as f64, 1_000.0, 0.02);
}

#[test]
fn too_large_an_overdraft_cuts_units_off_until_it_is_paid() {
    let mut spender = Spender::new(200, 0, 6);
    spender.offer(1, 1, 130_000);
    for _ in 0..6_498 {
        assert!(spender.budget.is_overdrawn());
        spender.offer(1, 0, 0);
    }
    spender.offer(2, 0, 0);
    assert!(!spender.budget.is_overdrawn() && spender.budget.share() > 0.0);
}

#[test]
fn twenty_folded_records_cost_one_span() {
    let budget = Budget::new(0, 101);
    budget.spend(2_000);
    budget.refund(2_000);
    assert!(budget.share() > 0.0);
    budget.spend(1);
    assert_eq!(budget.share(), 0.0);
}

/// The weights of `count` launches of `size` operations, `gap` nanoseconds apart.
fn weights(count: u64, gap: u64, size: u32, seed: u64) -> Vec<u32> {
    let (mut launch_sampler, timing_budget, mut random) =
        (LaunchSampler::default(), TimingBudget::new(), Rng::with_seed(seed));
    (0..count).map(|launch| launch_sampler.next(launch * gap, size, &timing_budget, &mut random)).collect()
}

fn timed(weights: &[u32]) -> usize {
    weights.iter().filter(|weight| **weight > 0).count()
}

#[test]
fn a_rare_kernel_is_always_timed_and_a_common_one_once_in_128() {
    assert_eq!(weights(2_000, SECOND / 20, 1, 0), [1; 2_000]);
    let common = weights(200_000, 1_000, 1, 0);
    assert_eq!(common[..256], [1; 256]);
    assert!(common[40_000..].iter().all(|weight| [0, 128].contains(weight)));
    assert_close(timed(&common[40_000..]) as f64, 160_000.0 / 128.0, 0.002);
}

#[test]
fn weights_add_up_to_the_launches_within_a_block_for_each_epoch() {
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        let (count, gap) = (random.u64(1..40_000), 1 << random.u32(..22));
        let total: u64 = weights(count, gap, random.u32(1..50), seed).into_iter().map(u64::from).sum();
        assert!(total.abs_diff(count) < 128 * (1 + ((count * gap) >> 32)), "seed {seed}: {total} of {count}");
    }
}

#[test]
fn every_place_in_a_loop_gets_its_weight_whatever_the_period() {
    let weights = weights(1_000_000, 5_000, 1, 7);
    for period in [2, 3, 4, 8] {
        for position in 0..period {
            let total: u32 = weights.iter().skip(position).step_by(period).sum();
            assert_close(total.into(), 1e6 / period as f64, 0.12);
        }
    }
}

#[test]
fn the_first_launch_after_a_long_pause_is_timed() {
    let (mut launch_sampler, timing_budget, mut random) =
        (LaunchSampler::default(), TimingBudget::new(), Rng::with_seed(8));
    for round in 0..20 {
        // The pipeline forgets what a graph holds after this long, and relies on being shown again.
        let now = round * 120 * SECOND;
        assert_eq!(launch_sampler.next(now, 100, &timing_budget, &mut random), 1);
        (0..50_000).for_each(|_| _ = launch_sampler.next(now, 100, &timing_budget, &mut random));
    }
}

#[test]
fn a_large_graph_is_timed_less_often_than_a_kernel() {
    let [kernel, graph] = [1, 500].map(|size| timed(&weights(2_000, 1_000, size, 9)));
    assert!(graph * 5 < kernel && graph > 2_000 / 128, "{graph} and {kernel}");
}

#[test]
fn thousands_of_rare_kernels_share_one_rate_which_they_give_back() {
    let (mut strides, timing_budget, mut random) =
        (vec![LaunchSampler::default(); 2_000], TimingBudget::new(), Rng::with_seed(10));
    let (mut timed, mut total) = (0, 0);
    for tick in 0..800 {
        for launch_sampler in &mut strides {
            let weight = launch_sampler.next(tick * TICK, 1, &timing_budget, &mut random);
            timed += u32::from(weight > 0 && tick >= 200);
            total += weight;
        }
        timing_budget.advance(TICK);
    }
    assert_close(f64::from(timed) / 60.0, 3_000.0, 0.1);
    assert_close(total.into(), 800.0 * 2_000.0, 0.01);
    (0..100).for_each(|_| timing_budget.advance(TICK));
    let mut rare = LaunchSampler::default();
    assert!((0..256).all(|_| rare.next(0, 1, &timing_budget, &mut random) == 1));
}

#[test]
fn a_call_is_slow_only_past_the_threshold_and_against_its_baseline() {
    let (mut baseline, threshold) = (LatencyBaseline::default(), 10 * MILLISECOND);
    assert!(!baseline.is_slow(9 * MILLISECOND, threshold));
    let slow: Vec<bool> = (0..200).map(|_| baseline.is_slow(50 * MILLISECOND, threshold)).collect();
    assert!(slow[0] && !slow[8..].contains(&true), "a wait of 50 ms has become usual");
    assert!(!baseline.is_slow(150 * MILLISECOND, threshold));
    assert!(baseline.is_slow(300 * MILLISECOND, threshold));
    (0..200).for_each(|_| _ = baseline.is_slow(1_000, threshold));
    assert!(baseline.is_slow(threshold, threshold));
}

#[test]
fn a_function_that_fails_in_a_loop_leaves_room_for_others() {
    let (shared, mut noisy) = (RateLimiter::default(), LatencyBaseline::default());
    let passed = (0..60_000).filter(|time| noisy.allow(&shared, time * MILLISECOND)).count();
    assert_eq!(passed, 10 + 59);
    assert!(LatencyBaseline::default().allow(&shared, 60 * SECOND));
}

#[test]
fn all_outliers_together_keep_to_one_limit() {
    let shared = RateLimiter::default();
    let passed =
        (0..60_000).filter(|time| LatencyBaseline::default().allow(&shared, time * MILLISECOND)).count();
    assert_eq!(passed, 100 + 599);
}

#[test]
fn a_rate_without_a_burst_passes_once_in_each_interval() {
    let (limit, rate) = (RateLimiter::default(), Rate { interval: 60 * SECOND, burst: 1 });
    let passed: Vec<u64> = (5..200).filter(|second| limit.allow(rate, second * SECOND)).collect();
    assert_eq!(passed, [5, 65, 125, 185]);
}

#[test]
fn a_capture_overrides_each_detail_until_its_latest_end() {
    for detail in [Detail::Auto, Detail::All, Detail::Metrics, Detail::Off] {
        let level = Level::new(detail);
        assert_eq!(level.current(), detail);
        level.capture(20);
        level.capture(10);
        level.expire(19);
        assert_eq!((level.current(), level.choice()), (Detail::All, (detail, Some(20))));
        level.expire(20);
        assert_eq!((level.current(), level.choice()), (detail, (detail, None)));
    }
}

#[test]
fn choosing_a_detail_ends_a_capture() {
    let level = Level::new(Detail::Auto);
    level.capture(u64::MAX);
    level.choose(Detail::Off);
    assert_eq!((level.current(), level.choice()), (Detail::Off, (Detail::Off, None)));
}
