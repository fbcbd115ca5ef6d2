//! The analysis on made-up steps, each of which launches ten kernels and then waits for them.

use fastrand::Rng;
use rocm_otel_analysis::{Baselines, KernelTotal, Slow, Times, Unit};
use rocm_otel_model::PerCause;
use rocm_otel_model::SlowCause::{self, *};

const MS: u64 = 1_000_000;

fn step() -> Unit<'static> {
    let (mut parts, mut host) = (PerCause::default(), PerCause::default());
    (parts[Kernel], host[Host], host[Queue]) = (8 * MS, 2 * MS, 8 * MS);
    Unit {
        name: "step",
        times: Times { duration: 10 * MS, parts: Some(parts), host, launches: 10, is_throttled: false },
        kernels: vec![
            KernelTotal { name: "gemm", count: 2, time: 6 * MS },
            KernelTotal { name: "norm", count: 8, time: 2 * MS },
        ],
        has_all_kernels: true,
        ..Unit::default()
    }
}

/// A step that is 30 ms longer, in this `part` of the GPU's time and this `activity` of the host's.
fn slowed(part: Option<SlowCause>, activity: SlowCause) -> Unit<'static> {
    let mut unit = step();
    unit.times.duration += 30 * MS;
    unit.times.host[activity] += 30 * MS;
    part.into_iter().for_each(|part| unit.times.parts.as_mut().unwrap()[part] += 30 * MS);
    unit
}

fn judge_and_learn<'a>(baselines: &mut Baselines, unit: &Unit<'a>) -> Option<Slow<'a>> {
    let slow = baselines.judge(unit);
    baselines.learn(unit, slow.is_some());
    slow
}

fn judge(unit: &Unit<'static>) -> (SlowCause, Option<&'static str>) {
    let mut baselines = Baselines::new(10 * MS);
    assert!((0..20).all(|_| judge_and_learn(&mut baselines, &step()).is_none()));
    let slow = baselines.judge(unit).unwrap();
    assert_eq!(slow.excess, 30 * MS);
    (slow.cause, slow.kernel)
}

fn sampled(unit: &Unit<'static>) -> Unit<'static> {
    Unit { kernels: Vec::new(), has_all_kernels: false, ..unit.clone() }
}

#[test]
fn steps_that_do_nothing_do_not_widen_the_baseline() {
    let mut baselines = Baselines::new(10 * MS);
    let empty =
        Unit { name: "step", times: Times { duration: 1_000, ..Times::default() }, ..Unit::default() };
    (0..20).for_each(|_| [&empty, &step()].into_iter().for_each(|unit| baselines.learn(unit, false)));
    assert_eq!(baselines.judge(&slowed(None, Host)).map(|slow| slow.cause), Some(Host));
}

#[test]
fn a_step_far_beyond_all_others_is_slow_however_widely_those_vary() {
    let taking = |duration| Unit { times: Times { duration, ..step().times }, ..step() };
    let mut baselines = Baselines::new(10 * MS);
    (0..40).for_each(|number| baselines.learn(&taking([MS / 2, 4 * MS, 60 * MS][number % 3]), false));
    assert!(baselines.judge(&taking(200 * MS)).is_none() && baselines.judge(&taking(420 * MS)).is_some());
}

#[test]
fn the_latency_of_copies_that_are_waited_for_is_theirs() {
    let mut unit = slowed(None, Queue);
    unit.times.parts.as_mut().unwrap()[Copy] = 8 * MS;
    assert_eq!(judge(&unit), (Copy, None));
}

#[test]
fn idle_time_goes_to_what_the_host_did_and_busy_time_to_what_the_gpu_did() {
    for cause in [Host, Gc, Copy, Allocation, Compilation, Queue, Unknown] {
        assert_eq!(judge(&slowed(None, cause)), (cause, None));
    }
    for cause in [Copy, Collective, Queue] {
        assert_eq!(judge(&slowed(Some(cause), Allocation)), (cause, None));
    }
    let mut compiled = slowed(None, Host);
    compiled.times.host[Compilation] = MS;
    assert_eq!(judge(&compiled).0, Compilation);
}

#[test]
fn longer_kernels_are_told_from_more_of_them() {
    let mut longer = slowed(Some(Kernel), Allocation);
    longer.kernels[1].time += 30 * MS;
    assert_eq!([judge(&longer), judge(&sampled(&longer))], [(Kernel, Some("norm")), (Kernel, None)]);
    assert_eq!(judge(&Unit { has_untimed_collectives: true, ..sampled(&longer) }).0, Unknown);
    longer.times.is_throttled = true;
    assert_eq!([judge(&longer).0, judge(&sampled(&longer)).0], [Kernel, Throttling]);
    (longer.kernels[0].time, longer.kernels[1].time) = (28 * MS, 10 * MS);
    assert_eq!(judge(&longer).0, Throttling);

    let mut more = slowed(Some(Kernel), Queue);
    (more.kernels[0].count, more.kernels[0].time, more.times.launches) = (12, 36 * MS, 20);
    assert_eq!([judge(&more), judge(&sampled(&more))], [(MoreWork, Some("gemm")), (MoreWork, None)]);
    let mut new = sampled(&slowed(Some(Kernel), Queue));
    new.kernels.push(KernelTotal { name: "sort", count: 1, time: 30 * MS });
    assert_eq!(judge(&new), (MoreWork, Some("sort")));
}

#[test]
fn no_cause_is_guessed() {
    let mut mixed = step();
    mixed.times.duration += 30 * MS;
    [Host, Gc, Allocation].into_iter().for_each(|cause| mixed.times.host[cause] += 10 * MS);
    assert_eq!(judge(&mixed).0, Unknown);
    let mut waited = sampled(&slowed(None, Queue));
    waited.times.parts = None;
    assert_eq!(judge(&waited).0, Unknown);
}

/// Of 20,000 steps, the shares that are flagged of the ordinary ones, and of the one in `period` that takes thrice as long.
fn flagged(period: u32, size_and_time: impl Fn(&mut Rng) -> ([u64; 2], u64)) -> [f64; 2] {
    let (mut baselines, mut random, mut counts) = (Baselines::new(10 * MS), Rng::with_seed(7), [(0, 0); 2]);
    for _ in 0..20_000 {
        let ((size, time), is_planted) = (size_and_time(&mut random), random.u32(..period) == 0);
        let duration = (time as f64 * (0.95 + 0.1 * random.f64())) as u64 * if is_planted { 3 } else { 1 };
        let unit = Unit { size, times: Times { duration, ..Times::default() }, ..Unit::default() };
        let (flagged, all) = &mut counts[usize::from(is_planted)];
        (*flagged, *all) = (*flagged + u32::from(judge_and_learn(&mut baselines, &unit).is_some()), *all + 1);
    }
    counts.map(|(flagged, all)| f64::from(flagged) / f64::from(all.max(1)))
}

#[test]
fn a_step_is_judged_among_those_of_its_size() {
    let serving = |random: &mut Rng| {
        let prefill = if random.u8(..10) == 0 { (13.0 * random.f64()).exp2() as u64 } else { 0 };
        let decode = random.u64(1..=256);
        ([prefill, decode], 8 * MS + (prefill + decode) * MS / 10)
    };
    for period in [5, 100] {
        for [ordinary, planted] in [flagged(period, |_| ([0; 2], 10 * MS)), flagged(period, serving)] {
            assert!(ordinary < 0.001 && planted > 0.95, "{ordinary} and {planted}, of one in {period}");
        }
    }
}

#[test]
fn sizes_that_vary_without_being_declared_are_not_slow() {
    let uniform = flagged(u32::MAX, |random| ([0; 2], random.u64(1..=64) * MS));
    let wide = flagged(u32::MAX, |random| ([0; 2], (8.0 * random.f64()).exp2() as u64 * MS));
    assert!(uniform[0] < 0.001 && wide[0] < 0.001, "{uniform:?}, {wide:?}");
}

#[test]
fn a_lasting_change_becomes_the_baseline_and_endless_names_are_forgotten() {
    let mut baselines = Baselines::new(10 * MS);
    (0..100).for_each(|_| baselines.learn(&step(), false));
    let flagged = (0..100).filter(|_| judge_and_learn(&mut baselines, &slowed(None, Host)).is_some()).count();
    assert!((20..=25).contains(&flagged), "{flagged}");

    (0..100).for_each(|_| baselines.learn(&step(), false));
    (0..10_000).for_each(|number| baselines.learn(&Unit { name: &number.to_string(), ..step() }, false));
    assert_eq!(baselines.judge(&slowed(None, Host)), None);
}
