//! The application's threads (their stacks, cancellation and `errno`), and the library's threads when idle.

use std::time::Duration;
use std::{fs, thread};

use rocm_otel_harness::{Hip, Running, on_each_hip};

use super::{assert_complete, compare_with_control, compare_with_control_driven, scenario};

on_each_hip!(
    short_lived_threads_with_small_stacks_are_traced,
    a_thread_is_never_cancelled_inside_the_library,
    errno_stays_as_it_was,
    no_thread_spins_in_an_idle_process,
);

/// The `status` file of each thread.
pub fn threads(running: &Running) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{}/task", running.pid())).unwrap();
    tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok()).collect()
}

pub fn field<'a>(status: &'a str, key: &str) -> &'a str {
    status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap().trim()
}

fn short_lived_threads_with_small_stacks_are_traced(hip: &Hip) {
    // That variable is meant for the application's own Rust code.
    let run = compare_with_control(scenario(hip, "host_state", "small_threads").env("RUST_MIN_STACK", "1"));
    assert_complete(&run, &run.telemetry());
}

fn a_thread_is_never_cancelled_inside_the_library(hip: &Hip) {
    let run = compare_with_control(scenario(hip, "host_state", "cancelled"));
    assert_eq!(run.stdout, "reached\n");
    assert_complete(&run, &run.telemetry());
}

fn errno_stays_as_it_was(hip: &Hip) {
    for detail in ["auto", "all"] {
        let run =
            scenario(hip, "host_state", "keeps_errno").detail(detail).env("ROCM_OTEL_SPAN_BURST", "100");
        assert_eq!(compare_with_control(run).stdout, "errno changed 0 times\n");
    }
}

/// The benchmark measures the CPU cost of idling. This checks every thread except the virtual GPU's,
/// including the runtime's. A spinning thread is runnable whenever it is sampled, however loaded the machine
/// is.
fn no_thread_spins_in_an_idle_process(hip: &Hip) {
    compare_with_control_driven(scenario(hip, "host_signals", "rest"), |running, is_traced| {
        running.expect_line("resting");
        if is_traced {
            running.wait_until(|telemetry| !telemetry.of_type("kernel").is_empty());
        }
        let all_sleep = |_: &u32| {
            thread::sleep(Duration::from_millis(23));
            threads(running)
                .iter()
                .all(|it| field(it, "Name") == "vgpu" || !field(it, "State").starts_with('R'))
        };
        let restful = (0..100).filter(all_sleep).count();
        assert!(restful >= 25, "all threads slept at {restful} of 100 looks");
    });
}
