//! The host may close any descriptor and reuse its number, and change its directory and environment.

use std::fs;

use rocm_otel_harness::{Hip, Receiver, Run, Telemetry, Transport, on_each_hip};

use super::{assert_complete, compare_with_control, compare_with_control_driven, scenario};
use crate::workload::eventually;

on_each_hip!(
    a_number_that_the_host_has_reused_is_left_alone_and_all_goes_on,
    the_numbers_of_the_standard_streams_are_never_kept,
    a_message_never_goes_into_a_file_that_has_the_number_of_stderr,
    a_broken_or_full_stderr_neither_kills_nor_blocks,
    a_while_without_descriptors_loses_nothing,
    a_program_that_it_starts_inherits_no_descriptor,
    a_new_directory_and_environment_change_nothing,
);

/// A scenario that exports often, so that its connections and its device's lock are open.
fn exporting(hip: &Hip, name: &str, receiver: &Receiver) -> Run {
    scenario(hip, "host_state", name)
        .export_to(receiver, Transport::Grpc)
        .env("OTEL_METRIC_EXPORT_INTERVAL", "100")
}

fn a_number_that_the_host_has_reused_is_left_alone_and_all_goes_on(hip: &Hip) {
    let receiver = Receiver::start();
    let has_kernels = |count: usize| {
        receiver.wait_until(|it| {
            it.of_type("kernel").len() == count && it.total("rocm.kernel.launches", &[]) == count as f64
        })
    };
    let run =
        compare_with_control_driven(exporting(hip, "reuse_descriptors", &receiver), |running, is_traced| {
            running.expect_line("running");
            is_traced.then(|| has_kernels(1));
            running.send_line("");
            running.expect_line("reused");
            if is_traced {
                let status = || Run::rocm_otel().args(["ctl", &running.pid().to_string(), "status"]).finish();
                eventually("it can be controlled again", || status().status.success());
                has_kernels(2);
                let last =
                    |it: &Telemetry| it.latest("hw.gpu.utilization").iter().map(|point| point.time).max();
                let before = last(&receiver.telemetry());
                receiver.wait_until(|telemetry| last(telemetry) > before);
            }
        });
    assert_eq!(run.stdout, "untouched\n");
    let taken = run.stderr.lines().find_map(|line| line.strip_prefix("took ")).unwrap();
    assert!(taken.parse::<u32>().unwrap() >= 3, "the control socket and the connections: {taken}");
}

fn the_numbers_of_the_standard_streams_are_never_kept(hip: &Hip) {
    let receiver = Receiver::start();
    let run = compare_with_control(exporting(hip, "closed_streams", &receiver));
    assert_eq!(run.stdout, "0 1 2\n");
    assert_complete(&run, &receiver.telemetry());
}

fn a_message_never_goes_into_a_file_that_has_the_number_of_stderr(hip: &Hip) {
    let run =
        Run::new("sh").args(["-c", "exec \"$0\" results_on_fd_2 2>&-"]).arg(hip.program("host_state").path);
    let run = compare_with_control(run.env("ROCM_OTEL_SPAN_BUDGET", "many"));
    assert_complete(&run, &run.telemetry());
    let results = fs::read_to_string(run.work_dir().join("results")).unwrap();
    assert!(results.starts_with("42\n") && !results.contains("rocm-otel"), "{results}");
}

fn a_broken_or_full_stderr_neither_kills_nor_blocks(hip: &Hip) {
    for arguments in [&[][..], &["full"]] {
        let run =
            scenario(hip, "host_state", "bad_stderr").args(arguments).env("ROCM_OTEL_SPAN_BUDGET", "many");
        let run = compare_with_control(run);
        assert_complete(&run, &run.telemetry());
    }
}

fn a_while_without_descriptors_loses_nothing(hip: &Hip) {
    let receiver = Receiver::start();
    let run = compare_with_control(exporting(hip, "out_of_descriptors", &receiver));
    assert!(run.status.success());
    assert_eq!(receiver.telemetry().of_type("kernel").len(), 3);
}

fn a_program_that_it_starts_inherits_no_descriptor(hip: &Hip) {
    let receiver = Receiver::start();
    let run = compare_with_control(exporting(hip, "inherited", &receiver));
    assert_complete(&run, &receiver.telemetry());
}

fn a_new_directory_and_environment_change_nothing(hip: &Hip) {
    let receiver = Receiver::start();
    let run = compare_with_control(
        exporting(hip, "changes_environment", &receiver).env("ROCM_OTEL_OUTPUT", "relative"),
    );
    assert_complete(&run, &receiver.telemetry());
    assert_complete(&run, &run.telemetry_in("relative"));
}
