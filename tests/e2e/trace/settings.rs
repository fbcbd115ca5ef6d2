//! Bad input gets one message that names it, and `run` with no flags ends in a report.

use rocm_otel_harness::{Finished, Hip, on_each_hip};

use super::checks::{assert_launches_match, program_kernels};
use super::{LONG_EXIT_TIMEOUT, scenario};

/// Not even root can make a folder here.
const UNWRITABLE: &str = "/dev/null/out";
const BAD: [(&str, &str); 4] = [
    ("ROCM_OTEL_DETAIL", "loud"),
    ("ROCM_OTEL_SPAN_BUDGET", "-1"),
    ("OTEL_BSP_SCHEDULE_DELAY", "soon"),
    ("TRACEPARENT", "00-00000000000000000000000000000000-00f067aa0ba902b7-01"),
];

on_each_hip!(
    the_library_names_each_bad_setting_once_and_traces_on,
    the_library_names_an_unwritable_folder_once_and_lets_the_program_run,
    the_launcher_refuses_bad_input_before_the_program_starts,
    a_disabled_sdk_leaves_the_program_alone,
    run_without_flags_writes_the_default_folder_and_reports,
);

#[track_caller]
fn assert_named_once(run: &Finished, name: &str) {
    assert_eq!(
        run.messages().iter().filter(|line| line.contains(name)).count(),
        1,
        "{name} in {}",
        run.stderr
    );
}

fn the_library_names_each_bad_setting_once_and_traces_on(hip: &Hip) {
    let run = BAD
        .iter()
        .fold(scenario(hip, "call_scenarios", "every_kind"), |run, (name, value)| run.env(name, value));
    let run = run.succeed();
    BAD.iter().for_each(|(name, _)| assert_named_once(&run, name));
    assert_eq!((run.messages().len(), &*run.stdout), (BAD.len(), ""));
    assert_launches_match(&run.telemetry(), &run.ledger());
    assert!(run.telemetry().orphans().is_empty());
}

fn the_library_names_an_unwritable_folder_once_and_lets_the_program_run(hip: &Hip) {
    let run = scenario(hip, "call_scenarios", "every_kind").env("ROCM_OTEL_OUTPUT", UNWRITABLE);
    let run = run.env("ROCM_OTEL_EXIT_TIMEOUT", "").succeed();
    assert_named_once(&run, UNWRITABLE);
    assert_eq!(program_kernels(&run.ledger()).len(), 5);
}

fn the_launcher_refuses_bad_input_before_the_program_starts(hip: &Hip) {
    let own = BAD.into_iter().filter(|(name, _)| name.starts_with("ROCM_"));
    for (name, value) in own.chain([("ROCM_OTEL_OUTPUT", UNWRITABLE)]) {
        let run =
            hip.program("call_scenarios").run().arg("every_kind").launched(&[]).env(name, value).finish();
        assert_eq!((run.status.code(), run.messages().len()), (Some(2), 1), "{}", run.stderr);
        assert_named_once(&run, if value == UNWRITABLE { value } else { name });
        assert!(run.ledger().kernels.is_empty());
    }
}

fn a_disabled_sdk_leaves_the_program_alone(hip: &Hip) {
    let run = scenario(hip, "call_scenarios", "every_kind").env("OTEL_SDK_DISABLED", "true").succeed();
    assert!(run.messages().is_empty() && !run.output_dir().exists());
    assert_eq!(program_kernels(&run.ledger()).len(), 5);
}

fn run_without_flags_writes_the_default_folder_and_reports(hip: &Hip) {
    let run = hip.program("call_scenarios").run().arg("every_kind").launched(&[]).without_destination();
    let run = run.env("ROCM_OTEL_EXIT_TIMEOUT", LONG_EXIT_TIMEOUT).succeed();
    assert_launches_match(&run.telemetry_in("rocm-otel-out"), &run.ledger());
    assert_eq!(run.stdout, "");
    for word in ["call_scenarios", "Virtual MI210", "gemm", "flash_attention_fwd", "1.00 MiB", "exported"] {
        assert!(run.stderr.to_lowercase().contains(&word.to_lowercase()), "no {word} in:\n{}", run.stderr);
    }
}
