//! Hangs, and the rank that never arrived.

use serde_json::{Value, json};

use super::job::{Job, WORLD};
use super::{assert_says, summary};

/// Four ranks finish 16 all_reduces. Those that are `waiting` then hang in the 17th.
pub fn hung(waiting: &[usize]) -> Job {
    let mut job = Job::of(4);
    (1..=16).for_each(|sequence| job.collective("all_reduce", sequence, |_| 0));
    for &rank in waiting {
        let rank = &mut job.ranks[rank];
        rank.export(10, 17, 16, 0.0);
        rank.hang(17, 62);
        rank.hang(17, 122);
        rank.export(130, 17, 16, 128.3);
    }
    job
}

/// The sequence number and the arrived, absent and unknown ranks of each stall.
fn stalls(job: &Job) -> Value {
    let summary = summary(&job.write());
    let brief =
        |it: &Value| json!([it["sequence"], it["arrived_ranks"], it["absent_ranks"], it["unknown_ranks"]]);
    summary["stalls"].as_array().unwrap().iter().map(brief).collect()
}

#[test]
fn a_rank_that_is_stuck_outside_the_gpu_is_named_with_the_collective_that_it_missed() {
    let mut job = hung(&[0, 1, 3]);
    job.ranks[2].export(10, 16, 16, 0.0);
    job.ranks[2].export(130, 16, 16, 0.0);
    assert_eq!(stalls(&job), json!([[17, [0, 1, 3], [2], []]]));
    let sandbox = job.write();
    assert_eq!(
        summary(&sandbox)["hangs"][0],
        json!({"process": 0, "name": "waiting for ncclAllReduce", "cause": "collective", "seconds": 128.3, "ended": false,
               "stream": 2, "last_kernels": ["gemm", "ncclDevKernel"], "communicator": WORLD, "rank": 0,
               "operation": "all_reduce", "sequence": 17, "peer": null})
    );
    assert_says(
        &sandbox,
        &[
            "pid 103 on node3 3 waiting for ncclAllReduce all_reduce 17 2 128 s no gemm, ncclDevKernel",
            "Rank 2 (pid 102 on node2) never arrived at all_reduce 17 of communicator 00000000000000aa. \
             Ranks 0-1, 3 waited for 128 s or more.",
        ],
    );
}

#[test]
fn older_metrics_do_not_make_a_rank_absent() {
    let mut job = hung(&[0]);
    // Rank 1 wrote its last between two collectives. Rank 2 stood still for long, but must have gone on.
    job.ranks[1].export(2, 16, 16, 0.0);
    job.ranks[2].spans.truncate(9);
    job.ranks[2].export(1, 9, 9, 0.0);
    job.ranks[2].export(100, 9, 9, 0.0);
    job.ranks[3].spans.clear();
    assert_eq!(stalls(&job), json!([[17, [0], [], [1, 2, 3]]]));
    assert_says(
        &job.write(),
        &[
            "Ranks 1-3 may never have arrived at all_reduce 17",
            "The files of rank 2 of communicator 00000000000000aa are cut off.",
        ],
    );
}

#[test]
fn a_hang_span_shows_that_its_rank_arrived_though_its_metrics_are_old() {
    let mut job = hung(&[0, 1, 2]);
    job.ranks[3].export(1, 9, 9, 0.0);
    job.ranks[3].hang(17, 62);
    assert_eq!(stalls(&job), json!([[17, [0, 1, 2, 3], [], []]]));
    assert_says(&job.write(), &["Every rank enqueued all_reduce 17"]);
}

#[test]
fn a_hang_that_ended_is_shown_as_such_and_leaves_no_stall() {
    let mut job = hung(&[0, 1, 2]);
    job.ranks.iter_mut().for_each(|rank| rank.export(140, 30, 30, 0.0));
    assert_eq!(stalls(&job), json!([]));
    assert_says(&job.write(), &["all_reduce 17 2 120 s yes"]);
}

#[test]
fn gauges_alone_show_a_stall_but_not_work_in_flight() {
    for (last_export, expected) in [(12, json!([])), (40, json!([[17, [0, 1, 2], [3], []]]))] {
        let mut job = Job::of(4);
        for (rank, enqueued) in job.ranks.iter_mut().zip([19, 17, 17, 16]) {
            rank.export(10, enqueued, 16, 0.0);
            rank.export(last_export, enqueued, 16, 0.0);
        }
        assert_eq!(stalls(&job), expected);
    }
}

#[test]
fn the_stall_that_holds_up_another_comes_first() {
    let mut job = hung(&[0, 1]);
    for rank in &mut job.ranks[2..] {
        rank.export(10, 16, 16, 0.0);
        rank.communicator = "00000000000000bb";
    }
    job.ranks[2].hang(5, 61);
    job.ranks[2].export(70, 5, 4, 69.5);
    job.ranks[3].export(10, 4, 4, 0.0);
    job.ranks[3].export(70, 4, 4, 0.0);
    let summary = summary(&job.write());
    let brief = |it: &Value| json!([it["absent_ranks"], it["blocked_ranks"]]);
    let stalls: Value = summary["stalls"].as_array().unwrap().iter().map(brief).collect();
    assert!(stalls.as_array().unwrap().contains(&json!([[2, 3], [2]])), "{stalls}");
    assert_eq!(stalls[0], json!([[3], []]));
}

#[test]
fn a_receive_that_hangs_names_its_peer_however_far_those_from_another_have_come() {
    let mut job = Job::of(4);
    job.collective("all_reduce", 1, |_| 0);
    for (rank, peer) in [(1, 2), (2, 3)] {
        let rank = &mut job.ranks[rank];
        rank.collective("recv", 10, json!({"rocm.collective.peer": 0, "rocm.collective.gpu_time": 0.001}));
        rank.hang_in("recv", 7, 62, json!({"rocm.collective.peer": peer}));
    }
    let sandbox = job.write();
    let hang = &summary(&sandbox)["hangs"][0];
    assert_eq!((&hang["ended"], &hang["peer"]), (&json!(false), &json!(2)));
    assert_says(
        &sandbox,
        &[
            "Rank 3 (pid 103 on node3) has kept rank 2 waiting in a recv of communicator 00000000000000aa for 61.3 s or more. \
             - Rank 2 (pid 102 on node2) has kept rank 1 waiting",
            "or more, and is itself waiting.",
        ],
    );
}
