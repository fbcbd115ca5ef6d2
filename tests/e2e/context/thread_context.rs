//! `otel_thread_ctx_v1`, wherever an SDK defines it.

use rocm_otel_harness::requests::NONE;
use rocm_otel_harness::{Hip, Run, on_each_hip};
use rocm_otel_runtimes::workspace;

use super::run_and_check;

on_each_hip!(
    a_span_that_the_executable_publishes_is_the_parent,
    a_span_that_a_linked_library_publishes_is_the_parent,
    a_span_that_a_library_opened_late_publishes_is_the_parent
);

#[track_caller]
fn check(run: Run) {
    assert_eq!(run_and_check(run).1, [&[NONE; 9][..], &[1, 1, 2], &Vec::from_iter(10..18)].concat());
}

fn a_span_that_the_executable_publishes_is_the_parent(hip: &Hip) {
    let sdk = workspace::root().join("tests/programs/thread_context_sdk.c").display().to_string();
    check(hip.program_with("thread_context", &[sdk, "-rdynamic".into()]).run());
}

fn a_span_that_a_linked_library_publishes_is_the_parent(hip: &Hip) {
    check(
        hip.program_with("thread_context", &[hip.plugin("thread_context_sdk").display().to_string()]).run(),
    );
}

fn a_span_that_a_library_opened_late_publishes_is_the_parent(hip: &Hip) {
    // With TLS descriptors, which the specification prefers.
    let flags = ["-shared", "-fPIC", "-mtls-dialect=gnu2"].map(String::from);
    check(hip.program("thread_context").run().arg(hip.program_with("thread_context_sdk", &flags).path));
}
