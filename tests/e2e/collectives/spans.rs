//! The spans and metrics of RCCL calls, for each way in which a program can call RCCL.

use rocm_otel_harness::{Finished, Rccl, Run, Span, Telemetry, requests};

use super::{checked_telemetry, ids, kernels, rank};

const SHOWN: [&str; 13] = [
    "rocm.collective.operation",
    "rocm.collective.sequence",
    "rocm.collective.bytes",
    "rocm.collective.elements",
    "rocm.collective.data_type",
    "rocm.collective.reduction",
    "rocm.collective.root",
    "rocm.collective.peer",
    "rocm.collective.group_size",
    "rocm.collective.captured",
    "rocm.communicator.rank",
    "rocm.communicator.size",
    "error.type",
];

/// Rank 0's collectives and their kernels, request by request.
fn outline(telemetry: &Telemetry) -> String {
    let of_rank_0 = |span: &Span| (1..100).any(|number| span.trace_id == requests::trace_id(number));
    let shown =
        |span: &Span| span.span_type() == "collective" || span.is("rocm.kernel.category", "collective");
    let tree = telemetry.tree().attributes(&SHOWN).only(|span| of_rank_0(span) && shown(span)).to_string();
    tree.replace("rocm.collective.", "")
        .replace("rocm.communicator.", "")
        .replace(" (parent not exported)", "")
}

/// Runs the `every_kind` scenario, and checks what must hold however the program calls RCCL.
fn run_every_kind(run: Run) -> Telemetry {
    let finished = run.arg("every_kind").traced().succeed();
    let telemetry = checked_telemetry(&finished);
    assert_times_are_the_kernels(&telemetry, &finished);
    assert_eq!(ids(&telemetry, 0), ids(&telemetry, 1));
    let sum =
        |spans: Vec<&Span>| spans.iter().map(|span| span.int("rocm.collective.bytes") as f64).sum::<f64>();
    let moved = |span: &&Span| span.get("rocm.collective.sequence").is_some();
    let transfers: Vec<_> = telemetry.of_type("collective").into_iter().filter(moved).collect();
    assert_eq!(telemetry.total("rocm.collective.calls", &[]), transfers.len() as f64);
    assert_eq!(telemetry.total("rocm.collective.io", &[]), sum(transfers));
    assert!(telemetry.latest("rocm.collective.sequence.enqueued").len() > 4);
    let [enqueued, completed] =
        ["enqueued", "completed"].map(|it| telemetry.total(&format!("rocm.collective.sequence.{it}"), &[]));
    assert_eq!(enqueued, completed);
    telemetry
}

/// Each kernel that a call launched is the call's descendant or links to it, and supplies the call's GPU
/// time.
#[track_caller]
fn assert_times_are_the_kernels(telemetry: &Telemetry, finished: &Finished) {
    let calls = telemetry.of_type("collective");
    let mut served = Vec::new();
    for call in calls.iter().filter(|call| call.get("rocm.collective.sequence").is_some()) {
        let found = match telemetry.parent(call).filter(|parent| parent.name == "ncclGroup") {
            Some(group) => kernels(telemetry, group)
                .into_iter()
                .filter(|it| it.links.contains(&(call.trace_id, call.id)))
                .collect(),
            None => kernels(telemetry, call)
                .into_iter()
                .filter(|it| it.is("rocm.kernel.category", "collective"))
                .collect::<Vec<_>>(),
        };
        let [kernel] = found[..] else { panic!("{call:?} has the kernels {found:?}") };
        assert_eq!(call.float("rocm.collective.gpu_time"), kernel.duration() as f64 / 1e9);
        assert_eq!(kernel.resource.int("process.pid"), call.resource.int("process.pid"));
        served.push((kernel.id, kernel.duration()));
    }
    served.sort_unstable();
    served.dedup();
    let durations = telemetry.latest("rocm.collective.duration");
    assert_eq!(durations.iter().map(|point| point.histogram().count).sum::<u64>(), served.len() as u64);
    let time = served.iter().map(|(_, duration)| *duration as f64 / 1e9).sum::<f64>();
    assert!((telemetry.total("rocm.collective.duration", &[]) - time).abs() < 1e-6);
    let replays = telemetry.named("hipGraphLaunch").len();
    assert_eq!(served.len() + replays, finished.ledger().collectives.len());
}

#[test]
fn a_linked_program_has_every_call_once_with_its_arguments() {
    Rccl::test(|rccl| {
        let telemetry = run_every_kind(rccl.linked("collectives"));
        insta::assert_snapshot!("linked", outline(&telemetry));
        let first = requests::child(&telemetry, 1, "ncclAllReduce");
        assert!(["RING", "TREE"].contains(&first.text("rocm.collective.algorithm")));
        assert!(["LL", "LL128", "SIMPLE"].contains(&first.text("rocm.collective.protocol")));
        // For two ranks, an all-reduce's factor is 1 and an all-gather's a half.
        for (call, bus_bytes) in [(first, 2000.0), (requests::child(&telemetry, 2, "ncclAllGather"), 8000.0)]
        {
            let bytes = call.float("rocm.collective.bus_bandwidth") * call.float("rocm.collective.gpu_time");
            assert!((bytes - bus_bytes).abs() < 1e-3, "{call:?}");
        }
        for name in ["ncclCommInitRank", "ncclCommDestroy"] {
            let spans = telemetry.named(name);
            assert_eq!(spans.iter().map(|span| rank(span)).sum::<i64>(), 1, "{spans:?}");
            assert!(
                spans.iter().all(|span| span.is("rocm.communicator.id", first.text("rocm.communicator.id")))
            );
        }
        assert_eq!(telemetry.total("rocm.api.errors", &[("error.type", "ncclInvalidArgument")]), 2.0);
    });
}

#[test]
fn a_program_that_uses_dlsym_has_what_rccl_reports_to_the_plugin() {
    Rccl::test(|rccl| {
        let telemetry = run_every_kind(rccl.opened("collectives"));
        insta::assert_snapshot!("opened", outline(&telemetry));
        assert_eq!(["ncclCommInit", "ncclCommDestroy"].map(|name| telemetry.named(name).len()), [4, 4]);
    });
}

/// Debian builds RCCL without rocprofiler-register, so a preloaded stand-in registers RCCL's real table.
#[test]
fn with_rccls_table_a_program_that_uses_dlsym_has_all_that_a_linked_one_has() {
    Rccl::test(|rccl| {
        let flags = ["-shared", "-fPIC", "-DHAND_OVER"].map(String::from);
        let register = rccl.hip.program_with("rccl_register", &flags).path;
        for run in [rccl.opened("collectives"), rccl.linked("collectives")] {
            insta::allow_duplicates! {
                insta::assert_snapshot!("linked", outline(&run_every_kind(run.preload(&register))));
            }
        }
    });
}

#[test]
fn without_the_plugin_a_linked_program_lacks_only_algorithm_and_protocol() {
    Rccl::test(|rccl| {
        let telemetry = run_every_kind(rccl.linked("collectives").env("ROCM_OTEL_RCCL_PLUGIN", "false"));
        assert!(telemetry.spans.iter().all(|span| span.get("rocm.collective.algorithm").is_none()));
        insta::assert_snapshot!("linked", outline(&telemetry));
    });
}

/// Two ranks have run `rounds` all-reduces of 1,024 floats.
#[track_caller]
pub fn assert_rounds(finished: &Finished, rounds: usize) -> Telemetry {
    let telemetry = checked_telemetry(finished);
    assert_times_are_the_kernels(&telemetry, finished);
    let calls = telemetry.named("ncclAllReduce");
    assert_eq!((calls.len(), ids(&telemetry, 0).len()), (2 * rounds, rounds));
    assert_eq!(ids(&telemetry, 0), ids(&telemetry, 1));
    assert_eq!(
        telemetry.total("rocm.collective.io", &[("rocm.collective.size", "4KiB")]),
        (2 * rounds * 4096) as f64
    );
    for kernel in telemetry.spans.iter().filter(|span| span.is("rocm.kernel.category", "collective")) {
        let launch = telemetry.parent(kernel).unwrap();
        let call =
            telemetry.span(kernel.links.first().map_or(launch.parent_id.unwrap(), |link| link.1)).unwrap();
        assert_eq!(kernel.gpu(), Some(rank(call) as u32));
    }
    telemetry
}

#[test]
fn one_process_has_each_of_its_ranks_kernels_on_that_ranks_gpu() {
    Rccl::test(|rccl| {
        for plugin in ["true", "false"] {
            let run = rccl.linked("collectives").arg("devices").env("ROCM_OTEL_RCCL_PLUGIN", plugin);
            let telemetry = assert_rounds(&run.traced().succeed(), 4);
            assert_eq!(
                (telemetry.named("ncclGroup").len(), telemetry.named("ncclCommInitAll").len()),
                (3, 1)
            );
        }
    });
}

#[test]
fn ctypes_is_traced_with_a_process_for_each_rank_and_with_one_for_both() {
    Rccl::test(|rccl| {
        for ranks in ["processes", "devices"] {
            let Some(run) = rccl.script("rccl_ctypes") else { return };
            assert_rounds(&run.args([ranks, "5"]).launched(&[]).succeed(), 5);
        }
    });
}

#[test]
fn a_non_blocking_call_gets_the_kernel_that_another_thread_launches_and_an_abort_leaves_no_series() {
    Rccl::test(|rccl| {
        let run = rccl.linked("collectives").arg("non_blocking").env("OTEL_METRIC_EXPORT_INTERVAL", "100");
        let mut program = run.traced().spawn();
        program.expect_line("aborted");
        program.wait_until(|telemetry| {
            let last = telemetry.points.last().map(|point| point.time);
            let mut latest = telemetry.points.iter().filter(|point| Some(point.time) == last);
            telemetry.named("ncclCommAbort").len() == 2
                && latest.all(|point| !point.name.starts_with("rocm.collective."))
        });
        program.send_line("");
        let finished = program.succeed();
        let telemetry = checked_telemetry(&finished);
        assert_times_are_the_kernels(&telemetry, &finished);
        assert_eq!(
            (telemetry.named("ncclAllReduce").len(), telemetry.named("ncclCommInitRankConfig").len()),
            (1, 2)
        );
        assert!(telemetry.named("ncclCommInit").is_empty() && telemetry.named("ncclCommDestroy").is_empty());
        for request in 1..=2 {
            let of_rccl = |span: &&&Span| span.is("rocm.kernel.category", "collective");
            assert_eq!(requests::trace(&telemetry, request).iter().filter(of_rccl).count(), 2);
        }
    });
}

#[test]
fn the_parts_of_a_non_blocking_split_have_each_collective_once() {
    Rccl::test(|rccl| {
        let run = rccl.linked("collectives").arg("non_blocking_split");
        let telemetry = assert_rounds(&run.traced().succeed(), 3);
        assert!(telemetry.named("ncclCommInit").is_empty() && telemetry.named("ncclCommDestroy").is_empty());
    });
}
