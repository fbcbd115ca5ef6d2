//! Behaviour across ranks: consistent sampling, a straggler, and a rank that never arrives.

use std::time::Duration;

use rocm_otel_harness::{Rccl, Span, Telemetry, requests};
use serde_json::json;

use super::{checked_telemetry, ids, kernels, rank};
use crate::command::{ctl, report};
use crate::hangs::is_hung;
use crate::workload::{Budgeted, eventually};

#[test]
fn ranks_export_the_same_collectives_whatever_their_loads_and_each_under_its_own_request() {
    Rccl::test(|rccl| {
        for run in [rccl.linked("collectives"), rccl.opened("collectives")] {
            let run = run.arg("loaded").budget(10, 3000).env("ROCM_OTEL_COLLECTIVE_RATIO", "0.1");
            let telemetry = checked_telemetry(&run.traced().succeed());
            let record_counts = telemetry.record_counts();
            assert!(
                record_counts.get("kernel", "skipped") > 5000,
                "rank 0 was to be over its budget: {record_counts:?}"
            );
            assert_eq!(ids(&telemetry, 0), ids(&telemetry, 1));
            let calls = telemetry.named("ncclAllReduce");
            let chosen: Vec<_> =
                calls.iter().filter(|it| it.span_type() == "collective" && rank(it) == 0).collect();
            let numbers: Vec<_> = chosen.iter().map(|call| call.int("rocm.collective.sequence")).collect();
            assert_eq!(numbers[..256], (1..=256).collect::<Vec<_>>());
            // About 94 of the rest are expected to be sampled, give or take 9.
            assert!((40..150).contains(&(numbers.len() - 256)), "{numbers:?}");
            for (call, number) in chosen.into_iter().zip(numbers) {
                assert_eq!((call.trace_id, call.parent_id.unwrap()), requests::ids(number as u64));
                assert_eq!(call.float("rocm.sampling.weight"), if number <= 256 { 1.0 } else { 10.0 });
            }
            let of_rccl = |kernel: &&Span| kernel.is("rocm.kernel.category", "collective");
            assert!(
                calls.iter().all(|call| kernels(&telemetry, call).into_iter().filter(of_rccl).count() == 1)
            );
            assert!(
                calls.iter().any(|call| call.is("rocm.api.domain", "rccl")),
                "an exported unit has no holes"
            );
            assert_eq!(telemetry.total("rocm.collective.calls", &[]), 2400.0);
            let durations = telemetry.latest("rocm.collective.duration");
            assert_eq!(durations.iter().map(|point| point.histogram().count).collect::<Vec<_>>(), [1200; 2]);
        }
    });
}

/// The latest value of a gauge of sequence numbers on each rank.
fn reached(telemetry: &Telemetry, gauge: &str) -> [f64; 2] {
    let points = telemetry.latest(&format!("rocm.collective.sequence.{gauge}"));
    [0, 1].map(|rank| {
        points.iter().filter(|it| it.int("rocm.communicator.rank") == rank).map(|it| it.number()).sum()
    })
}

#[test]
fn the_late_rank_is_named_and_so_is_the_collective_that_it_then_misses() {
    Rccl::test(|rccl| {
        // HIP reports a batch of work only when all of it has finished, so a rank that runs ahead of its GPU
        // can't tell how far the batch has come.
        let ahead = rccl.opened("collectives").args(["late", "ahead"]);
        for (run, finished) in [(rccl.linked("collectives").arg("late"), 40..=40), (ahead, 37..=40)] {
            let folder = tempfile::tempdir().unwrap();
            let run = run.env("ROCM_OTEL_OUTPUT", folder.path()).env("ROCM_OTEL_HANG_TIMEOUT", "4s");
            let mut program = run
                .env("OTEL_METRIC_EXPORT_INTERVAL", "1000")
                .timeout(Duration::from_secs(300))
                .traced()
                .spawn();
            program.expect_line("stopped");
            let read = || Telemetry::read_folder_so_far(folder.path());
            let missed =
                |span: &&Span| span.get("rocm.collective.sequence").is_some_and(|it| it.to_string() != "1");
            let mut telemetry = read();
            eventually("rank 0 hangs, and rank 1 has told how far it has come", || {
                telemetry = read();
                let has_reported =
                    reached(&telemetry, "enqueued")[0] == 43.0 && reached(&telemetry, "completed")[1] == 40.0;
                has_reported && is_hung(&telemetry) && telemetry.of_type("hang").iter().any(missed)
            });
            let hang = telemetry.of_type("hang").into_iter().find(missed).unwrap();
            assert_eq!((hang.name.as_str(), rank(hang)), ("waiting for ncclAllReduce", 0));
            assert_eq!(hang.texts("rocm.hang.last_kernels")[4], "gemm");
            let oldest = hang.int("rocm.collective.sequence");
            assert!(finished.contains(&(oldest - 1)), "{hang:?}");
            let line = format!(
                "{} rank 0 of 2: all_reduce 43 enqueued, {} completed",
                hang.text("rocm.communicator.id"),
                oldest - 1
            );
            assert_eq!(hang.texts("rocm.hang.communicators"), [line.as_str()]);
            let call = telemetry.span(hang.links[0].1).expect("the collective's span is not held back");
            assert_eq!(call.text("rocm.collective.id"), hang.text("rocm.collective.id"));
            assert_eq!(
                ["enqueued", "completed"].map(|it| reached(&telemetry, it)),
                [[43.0, 40.0], [(oldest - 1) as f64, 40.0]]
            );
            let status = ctl(&program, "status");
            assert!(
                status.contains(&format!("HANG waiting for ncclAllReduce {oldest} on stream"))
                    && status.contains(&line),
                "{status}"
            );

            eventually("the report tells of a stall", || {
                report(folder.path())["stalls"][0]["absent_ranks"][0] == 1
            });
            let report = report(folder.path());
            assert_eq!(report["communicators"][0]["stragglers"], json!([1]), "{}", report["communicators"]);
            let stall = &report["stalls"][0];
            assert_eq!((&stall["sequence"], &stall["absent_ranks"]), (&json!(41), &json!([1])), "{stall}");

            program.send_line("");
            program.succeed();
            assert_eq!(reached(&read(), "completed"), [43.0; 2]);
            assert!(read().latest("rocm.hang.duration").iter().all(|point| point.number() == 0.0));
        }
    });
}

#[test]
fn a_call_that_waits_for_its_peer_before_any_launch_is_reported() {
    Rccl::test(|rccl| {
        let mut program =
            rccl.linked("collectives").arg("absent").env("ROCM_OTEL_HANG_TIMEOUT", "1s").traced().spawn();
        program.expect_line("stopped");
        let telemetry = program.wait_until(|telemetry| !telemetry.named("waiting for ncclSend").is_empty());
        let hang = telemetry.named("waiting for ncclSend")[0];
        assert_eq!(
            (rank(hang), hang.int("rocm.collective.peer"), hang.int("rocm.collective.sequence")),
            (0, 1, 1)
        );
        program.send_line("");
        let telemetry = program.succeed().telemetry();
        let ids = ["ncclSend", "ncclRecv"].map(|name| telemetry.only(name).text("rocm.collective.id"));
        assert_eq!(ids, [hang.text("rocm.collective.id"); 2]);
    });
}

#[test]
fn a_collective_whose_record_goes_to_another_profiler_is_no_hang() {
    Rccl::test(|rccl| {
        let run = rccl.linked("collectives").arg("displaced").env("ROCM_OTEL_HANG_TIMEOUT", "4s");
        let finished = run.traced().succeed();
        assert!(finished.stderr.contains("another profiler"), "{}", finished.stderr);
        let telemetry = finished.telemetry();
        // On a slow machine, the ranks may wait long for each other as they start.
        let is_second =
            |hang: &&Span| hang.get("rocm.collective.sequence").is_some_and(|it| it.to_string() == "2");
        assert_eq!(telemetry.of_type("hang").into_iter().filter(is_second).count(), 0);
    });
}

#[test]
fn a_thread_that_waits_for_its_peers_can_be_cancelled() {
    Rccl::test(|rccl| {
        let mut program =
            rccl.linked("collectives").arg("cancelled").env("ROCM_OTEL_HANG_TIMEOUT", "5s").traced().spawn();
        program.expect_line("joining");
        program.wait_until(|telemetry| !telemetry.named("waiting for ncclCommInitRank").is_empty());
        program.send_line("");
        program.succeed();
    });
}
