//! RCCL after ROCm 7.2, tested with a stand-in on the real HIP: its DDA path, its new function names, and its
//! newer plugin interfaces.

use std::fs;

use rocm_otel_harness::{Finished, Hip, RcclStandIn, Release, Run, Span, Telemetry, on_each_hip};

use super::plugin::plugin;
use super::{ids, kernels, rank};

on_each_hip!(collectives_without_plugin_events_are_spans_however_they_are_called);

/// A rank's collectives in the order of their calls, each with the kernel that served it.
fn outline(telemetry: &Telemetry, of: i64) -> Vec<String> {
    let mut calls = telemetry.of_type("collective");
    calls.retain(|call| call.get("rocm.collective.sequence").is_some() && rank(call) == of);
    calls.sort_by_key(|call| call.start);
    let line = |call: &Span| {
        let head = telemetry.parent(call).filter(|parent| parent.name == "ncclGroup").unwrap_or(call);
        let [kernel] = kernels(telemetry, head)[..] else { panic!("{call:?} has not one kernel") };
        assert_eq!(call.float("rocm.collective.gpu_time"), kernel.duration() as f64 / 1e9);
        assert_eq!((kernel.gpu(), call.int("rocm.communicator.size")), (Some(of as u32), 2));
        let shown = ["operation", "sequence", "bytes", "algorithm", "protocol"];
        let words = shown.iter().filter_map(|name| call.get(&format!("rocm.collective.{name}")));
        words.map(ToString::to_string).chain([kernel.name.clone()]).collect::<Vec<_>>().join(" ")
    };
    calls.into_iter().map(line).collect()
}

/// Returns what a run exported, after checking that both ranks have the same `count` collectives.
#[track_caller]
fn complete(finished: &Finished, count: usize) -> Telemetry {
    let telemetry = finished.telemetry();
    assert_eq!((finished.messages(), telemetry.record_counts().total("lost")), (vec![], 0));
    assert_eq!((ids(&telemetry, 0).len(), ids(&telemetry, 0)), (count, ids(&telemetry, 1)));
    assert_eq!(outline(&telemetry, 0), outline(&telemetry, 1));
    assert_eq!(telemetry.total("rocm.collective.calls", &[]), 2.0 * count as f64);
    let launches = telemetry.total("rocm.kernel.launches", &[("rocm.kernel.category", "collective")]);
    assert_eq!(launches, 2.0 * count as f64);
    telemetry
}

fn collectives_without_plugin_events_are_spans_however_they_are_called(hip: &Hip) {
    let (amds, distributions) = (RcclStandIn::with_register(hip), RcclStandIn::without_register(hip));
    for run in [amds.opened(), amds.linked(), distributions.opened()] {
        let telemetry = complete(&run.arg("every_kind").launched(&[]).succeed(), 12);
        assert_eq!(
            outline(&telemetry, 0),
            [
                "all_reduce 1 4096 DDA SIMPLE ddaAllReduceFlatIpc",
                "all_reduce 2 4194304 RING LL ncclDevKernel_Generic_4",
                "all_reduce 3 4096 DDA SIMPLE ddaAllReduceFlatIpc",
                "all_reduce 4 4194304 RING LL ncclDevKernel_Generic_4",
                "all_reduce 5 4096 RING LL ncclDevKernel_Generic_4",
                "all_reduce 6 4096 DDA SIMPLE ddaAllReduceFlatIpc",
                "all_gather 1 800 DDA LL128 ddaAllGatherFabricLL128",
                "reduce_scatter 1 1600 DDA LL ddaReduceScatterFabricLL",
                "all_to_all 1 2400 DDA SIMPLE ddaAllToAllIpc",
                "all_to_all 2 8388608 RING LL ncclDevKernel_Generic_4",
                "all_to_all 3 3200 DDA SIMPLE ddaAllToAllIpc",
                "all_to_all_v 1 120 ncclDevKernel_Generic_4",
            ]
        );
        assert_eq!(telemetry.total("rocm.api.errors", &[("error.type", "ncclInvalidArgument")]), 2.0);
        assert_eq!(["ncclAlltoAllv", "ncclCommDestroy"].map(|name| telemetry.named(name).len()), [2, 2]);
    }
}

#[test]
fn a_rank_that_had_tracing_off_numbers_its_collectives_as_the_others_do() {
    Hip::test(Release::Experimental, |hip| {
        let run = RcclStandIn::with_register(hip).opened().arg("switched_on_late");
        let telemetry = run.traced().succeed().telemetry();
        let all = outline(&telemetry, 0);
        assert_eq!((all.len(), &outline(&telemetry, 1)[..]), (8, &all[5..]));
        assert!(ids(&telemetry, 1).is_subset(&ids(&telemetry, 0)));
    });
}

#[test]
fn an_exception_ends_its_collective_and_later_ones_are_traced() {
    Hip::test(Release::Experimental, |hip| {
        let rccl = RcclStandIn::with_register(hip).library.display().to_string();
        let run = hip.program_with("throwing_collective.cpp", &[rccl]).run().gpus(2);
        let telemetry = run.launched(&[]).succeed().telemetry();
        let calls = telemetry.named("ncclAllReduce");
        let outcome = |call: &&Span| (call.get("error.type").is_some(), kernels(&telemetry, call).len());
        let outcomes: Vec<_> = calls.iter().map(outcome).collect();
        assert_eq!(outcomes, [(false, 1), (true, 0), (false, 1), (false, 1)], "{}", telemetry.tree());
        assert_eq!(calls[1].text("error.type"), "exception");
        assert_eq!(telemetry.total("rocm.collective.calls", &[]), 3.0);
    });
}

#[test]
fn the_calls_of_a_group_that_is_too_large_are_counted_as_lost() {
    Hip::test(Release::Conda, |hip| {
        let run = RcclStandIn::with_register(hip).linked().arg("huge_group");
        let record_counts = run.launched(&[]).succeed().telemetry().record_counts();
        assert_eq!(record_counts.get("collective", "lost"), 81_920 - 8_192, "{record_counts:?}");
    });
}

/// Checks that the plugins print the same as in the control, and that the collectives are traced. Returns
/// what they printed.
#[track_caller]
fn compare_with_control(run: Run) -> String {
    let run = run.arg("devices");
    let (control, traced) = (run.clone().succeed(), run.launched(&[]).succeed());
    assert_eq!(traced.stdout, control.stdout);
    complete(&traced, 4);
    traced.stdout
}

#[test]
fn newer_plugins_and_lists_of_plugins_get_the_same_events_as_untraced() {
    Hip::test(Release::Experimental, |hip| {
        let rccl = RcclStandIn::with_register(hip);
        let [v4, v5, both] = [&["-DVERSION=4"][..], &["-DVERSION=5"], &["-DVERSION=5", "-DREFUSES_4"]]
            .map(|flags| plugin(hip, flags).display().to_string());
        let list = format!("{v4},{v5}");
        for (run, name, count) in [
            (rccl.opened(), &v5, 1),
            (rccl.linked(), &both, 1),
            (rccl.opened(), &list, 2),
            (rccl.opened(), &v4, 1),
        ] {
            let printed = compare_with_control(run.env("NCCL_PROFILER_PLUGIN", name));
            assert_eq!(printed.matches("rank 1 AllReduce 1 of 1048576\n").count(), count, "{printed}");
        }
    });
}

#[test]
fn the_default_plugin_is_found_beside_an_rccl_that_no_variable_leads_to() {
    Hip::test(Release::Experimental, |hip| {
        for version in ["-DVERSION=4", "-DVERSION=5"] {
            let (rccl, folder) = (RcclStandIn::with_register(hip), tempfile::tempdir().unwrap());
            let library = folder.path().join("librccl.so.1");
            fs::copy(&rccl.library, &library).unwrap();
            fs::copy(plugin(hip, &[version]), folder.path().join("librccl-profiler.so")).unwrap();
            assert!(
                compare_with_control(rccl.opened().env("RCCL_LIBRARY", library)).contains("stop AllReduce")
            );
        }
    });
}
