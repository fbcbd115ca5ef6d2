//! Every way to launch a kernel is counted and timed as the ledger has it.

use std::collections::{BTreeMap, BTreeSet};

use rocm_otel_harness::{Finished, Hip, Ledger, Run, Telemetry, on_each_hip};

use super::checks::{assert_consistent, assert_same_length, parent, program_kernels};
use super::scenario;
use crate::workload::Budgeted;

on_each_hip!(
    each_way_to_launch_has_its_kernels_gpu_grid_stream_and_length,
    each_way_to_launch_is_counted_exactly_when_sampled,
    a_cooperative_kernel_that_hip_has_to_time_is_counted_as_imprecise,
    a_launch_that_hip_refuses_late_is_an_error_and_no_kernel,
    each_threads_default_stream_is_a_stream_of_its_own,
    a_thousand_threads_with_streams_and_events_are_counted_exactly,
);

fn launches(hip: &Hip, name: &str) -> Run {
    scenario(hip, "launch_scenarios", name).gpus(2)
}

/// Checks that the totals and the record counts match the ledger, for each GPU.
#[track_caller]
pub fn counted(run: &Finished) -> (Telemetry, Ledger) {
    let (telemetry, ledger) = (run.telemetry(), run.ledger());
    let own = program_kernels(&ledger);
    for gpu in 0..2 {
        let id = format!("GPU-5eed00000000000{}", gpu + 1);
        let executed = own.iter().filter(|kernel| kernel.gpu == gpu).count();
        assert_eq!(telemetry.total("rocm.kernel.launches", &[("hw.id", &id)]), executed as f64, "GPU {gpu}");
    }
    let record_counts = telemetry.record_counts();
    assert_eq!(record_counts.outcomes("kernel").iter().sum::<u64>(), own.len() as u64, "{record_counts:?}");
    assert_eq!(record_counts.total("lost"), 0, "{record_counts:?}");
    (telemetry, ledger)
}

/// For a run in which each kernel on a GPU has a grid of its own.
#[track_caller]
fn assert_kernels_match(telemetry: &Telemetry, ledger: &Ledger) {
    let mut executed: BTreeMap<_, _> =
        program_kernels(ledger).into_iter().map(|it| ((Some(it.gpu), it.size), it)).collect();
    for kernel in telemetry.of_type("kernel") {
        let ran = executed.remove(&(kernel.gpu(), kernel.int("rocm.kernel.grid_size") as u64));
        let ran = ran.unwrap_or_else(|| panic!("not in the ledger: {kernel:?}"));
        assert_same_length(kernel, ran);
        assert!(parent(telemetry, kernel).name.contains("Launch"), "{kernel:?}");
    }
    assert!(executed.is_empty(), "without a span: {executed:?}");
}

fn each_way_to_launch_has_its_kernels_gpu_grid_stream_and_length(hip: &Hip) {
    let (telemetry, ledger) = counted(&launches(hip, "every_way").arg("1").succeed());
    assert_kernels_match(&telemetry, &ledger);
    assert_consistent(&telemetry);
    let kernels = telemetry.of_type("kernel");
    let streams: BTreeSet<_> = kernels.iter().map(|it| (it.gpu(), it.int("rocm.stream.id"))).collect();
    assert_eq!(Vec::from_iter(streams), [(Some(0), 2), (Some(1), 1)]);
}

fn each_way_to_launch_is_counted_exactly_when_sampled(hip: &Hip) {
    const ROUNDS: u32 = 150;
    let run = launches(hip, "every_way").arg(ROUNDS.to_string()).detail("auto").budget(0, 200);
    let (telemetry, ledger) = counted(&run.kernel_time(2_000, 0).succeed());
    assert!(telemetry.record_counts().get("kernel", "skipped") > 0);
    assert_eq!(telemetry.total("rocm.api.errors", &[]), f64::from(ROUNDS));
    assert_eq!(telemetry.total("rocm.otel.repairs", &[]), 0.0);
    let time = telemetry.total("rocm.kernel.time", &[]) / (program_kernels(&ledger).len() as f64 * 2e-6);
    assert!((0.95..1.05).contains(&time), "the time is {time} of the ledger's");
}

fn a_cooperative_kernel_that_hip_has_to_time_is_counted_as_imprecise(hip: &Hip) {
    let (telemetry, ledger) = counted(&launches(hip, "cooperative_unforeseen").succeed());
    let imprecise = telemetry.total("rocm.otel.repairs", &[("rocm.otel.repair", "imprecise_time")]);
    assert_eq!(imprecise, if hip.is_before(7, 0) { 4.0 } else { 5.0 });
    let (mut kernels, own) = (telemetry.of_type("kernel"), program_kernels(&ledger));
    kernels.sort_by_key(|kernel| kernel.int("rocm.kernel.grid_size"));
    kernels.iter().zip(&own).skip(5).for_each(|(kernel, ran)| assert_same_length(kernel, ran));
}

fn a_launch_that_hip_refuses_late_is_an_error_and_no_kernel(hip: &Hip) {
    for detail in ["all", "auto"] {
        let run = launches(hip, "refused_late").detail(detail).budget(0, 200).kernel_time(1_000, 0);
        let (telemetry, ledger) = counted(&run.succeed());
        assert_eq!(program_kernels(&ledger).len(), 5_700);
        assert_eq!(telemetry.total("rocm.api.errors", &[("error.type", "hipErrorInvalidValue")]), 300.0);
    }
}

fn a_thousand_threads_with_streams_and_events_are_counted_exactly(hip: &Hip) {
    let run = launches(hip, "many_threads").detail("auto").kernel_time(1_000, 0).succeed();
    let (telemetry, ledger) = counted(&run);
    assert_eq!((program_kernels(&ledger).len(), telemetry.total("rocm.otel.repairs", &[])), (4_000, 0.0));
    assert_eq!((telemetry.total("rocm.kernel.time", &[]) * 1e4).round(), 40.0);
}

fn each_threads_default_stream_is_a_stream_of_its_own(hip: &Hip) {
    let run = launches(hip, "per_thread").succeed();
    let (telemetry, _) = counted(&run);
    let mut threads = BTreeMap::<_, BTreeSet<_>>::new();
    for span in telemetry.spans.iter().filter(|span| span.get("rocm.stream.id").is_some()) {
        let call = if span.span_type() == "api" { span } else { parent(&telemetry, span) };
        threads.entry(span.int("rocm.stream.id")).or_default().insert(call.int("thread.id"));
    }
    assert!(threads.keys().eq(&[0, 1, 2]) && threads.values().all(|it| it.len() == 1), "{threads:?}");
    assert_eq!(threads[&0], [run.pid.into()].into());
    let on_own = |name| telemetry.named(name).iter().filter(|call| call.int("rocm.stream.id") > 0).count();
    let calls = ["hipLaunchKernel", "hipMemsetAsync", "hipMemcpy", "hipGraphLaunch", "hipStreamSynchronize"];
    assert_eq!(calls.map(on_own), [14, 2, 2, 2, 2]);
}
