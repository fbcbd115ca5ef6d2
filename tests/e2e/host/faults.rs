//! An internal fault switches the library off, says so once, and leaves the program alone.

use rocm_otel_harness::{Hip, on_each_hip};

use super::{compare_with_control_driven, scenario};
use crate::trace::checks::program_kernels;

on_each_hip!(a_panic_on_a_thread_of_the_programs_or_of_the_librarys_is_contained);

fn a_panic_on_a_thread_of_the_programs_or_of_the_librarys_is_contained(hip: &Hip) {
    for function in ["sleep", "clock"] {
        let run = scenario(hip, "host_state", "after_fault")
            .preload(hip.plugin("fault_injection"))
            .env("FAILING_FUNCTION", function);
        let run = compare_with_control_driven(run.env("RUST_BACKTRACE", "1"), |running, is_traced| {
            running.expect_line("running");
            if is_traced {
                running.wait_until(|telemetry| !telemetry.of_type("kernel").is_empty());
            }
        });
        assert!(run.status.success());
        assert!(matches!(run.messages()[..], [it] if it.contains("an internal fault")), "{}", run.stderr);
        assert_eq!(run.stderr.matches("panicked").count(), 1, "{}", run.stderr);
        assert_eq!(program_kernels(&run.ledger()).len(), 51);
        assert!(run.telemetry().of_type("kernel").len() < 51, "it has stopped tracing");
    }
}
