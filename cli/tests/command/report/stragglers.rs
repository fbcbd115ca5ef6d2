//! Who is named for arriving last, and who is not.

use std::fs;

use serde_json::{Value, json};

use super::job::Job;
use super::{assert_says, prose, summary};

/// A job of `count` all_reduces, in which `lateness` takes the sequence number and the rank.
fn job(size: u64, count: u64, mut lateness: impl FnMut(u64, u64) -> u64) -> Job {
    let mut job = Job::of(size);
    for sequence in 1..=count {
        job.collective("all_reduce", sequence, |rank| lateness(sequence, rank));
    }
    job
}

fn communicator(job: &Job) -> Value {
    summary(&job.write())["communicators"][0].take()
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!((value.as_f64().unwrap() - expected).abs() < 1e-9, "{value} is not {expected}");
}

#[test]
fn the_late_rank_is_named_with_its_cost_whatever_the_clocks_say() {
    let job = job(4, 40, |sequence, rank| if rank == 2 && sequence % 4 > 0 { 5_000 } else { 0 });
    let found = communicator(&job);
    assert_eq!(json!([found["stragglers"], found["compared"], found["late"]]), json!([[2], 40, 30]));
    assert_eq!(found["ranks"][2]["last"], 30);
    assert_near(&found["ranks"][2]["cost_seconds"], 0.45);
    assert_near(&found["ranks"][0]["waited_seconds"], 0.15);
    assert_near(&found["ranks"][2]["waited_seconds"], 0.0);
    assert_says(
        &job.write(),
        &[
            "2 pid 102 on node2 30 of 40 75.0% 150 ms 450 ms straggler",
            "Rank 2 (pid 102 on node2) is a straggler in communicator 00000000000000aa: last in 30 of 40",
        ],
    );
}

#[test]
fn noise_taking_turns_and_one_slow_start_make_no_straggler() {
    let mut random = fastrand::Rng::with_seed(3);
    let noise = job(4, 100, |_, rank| if rank == 1 { 30 } else { 0 });
    assert_says(&noise.write(), &["No straggler: the ranks arrived together."]);
    let turns = job(4, 100, |_, _| random.u64(..9_000));
    let start = job(4, 100, |sequence, rank| if (sequence, rank) == (1, 3) { 5_000_000 } else { 0 });
    for job in [turns, start] {
        assert_eq!(communicator(&job)["stragglers"], json!([]));
        assert_says(&job.write(), &["No straggler: no rank is last more often than chance"]);
    }
}

#[test]
fn a_rank_that_is_seldom_late_but_then_by_far_stands_out_from_jitter() {
    let mut random = fastrand::Rng::with_seed(4);
    let job = job(
        2,
        200,
        |sequence, rank| if rank == 0 && sequence % 10 == 0 { 90_000 } else { random.u64(..900) },
    );
    assert_eq!(communicator(&job)["stragglers"], json!([0]));
}

#[test]
fn ranks_that_are_late_together_are_all_named_in_a_short_list() {
    let mut random = fastrand::Rng::with_seed(5);
    let job = job(32, 100, |_, rank| random.u64(..20) + if (8..12).contains(&rank) { 3_000 } else { 0 });
    assert_says(&job.write(), &["Ranks 8-11 are stragglers", "last in 100 of 100"]);
}

#[test]
fn rooted_operations_and_collectives_that_only_some_exported_prove_nothing() {
    let mut job = Job::of(3);
    for sequence in 1..=40 {
        job.collective("broadcast", sequence, |rank| if rank == 0 { 9_000 } else { 0 });
        job.collective("all_reduce", sequence, |rank| if rank == 1 && sequence % 20 > 0 { 9_000 } else { 0 });
        if sequence % 20 > 0 {
            job.ranks[2].spans.pop();
        }
    }
    let found = communicator(&job);
    assert_eq!(json!([found["stragglers"], found["compared"], found["late"]]), json!([[], 2, 0]));
}

#[test]
fn the_kernel_that_a_group_shares_counts_once() {
    let mut job = Job::of(2);
    for group in 0..20 {
        for (rank, seconds) in job.ranks.iter_mut().zip([0.003, 0.001]) {
            let pairs = || json!({"rocm.collective.gpu_time": seconds, "rocm.collective.group_size": 3});
            rank.collective("all_reduce", 2 * group + 1, pairs());
            rank.collective("all_reduce", 2 * group + 2, pairs());
            rank.collective("all_gather", group + 1, pairs());
        }
    }
    let found = communicator(&job);
    assert_eq!(json!([found["stragglers"], found["compared"]]), json!([[1], 20]));
    assert_near(&found["ranks"][1]["cost_seconds"], 0.04);
}

#[test]
fn missing_and_cut_off_ranks_are_named_and_the_rest_is_analysed() {
    let sandbox = job(8, 50, |_, rank| if rank == 6 { 2_000 } else { 0 }).write();
    sandbox.shell("rm *-1.jsonl *-2.jsonl *-3.jsonl").success();
    let whole = fs::read(sandbox.path("traces-5.jsonl")).unwrap();
    fs::write(sandbox.path("traces-5.jsonl"), &whole[..whole.len() / 3]).unwrap();
    let summary = summary(&sandbox);
    for found in [&summary["communicators"][0], &summary["jobs"][0]] {
        assert_eq!(json!([found["missing_ranks"], found["cut_off_ranks"]]), json!([[1, 2, 3], [5]]));
    }
    assert_says(
        &sandbox,
        &[
            "The files of ranks 1-3 of the job 77 are missing.",
            "The files of rank 5 of the job 77 are cut off.",
            "Rank 6 (pid 106 on node6) is a straggler",
            "last in 50 of 50",
        ],
    );
}

#[test]
fn the_report_of_a_thousand_ranks_stays_short() {
    let sandbox = job(1_024, 1, |_, rank| rank).write();
    sandbox.shell("rm *[13579].jsonl").success();
    assert_says(&sandbox, &["The files of ranks 1, 3, 5, 7, 9, 11 and 506 more of the job 77 are missing."]);
    assert!(prose(&sandbox).len() < 2_000);
}
