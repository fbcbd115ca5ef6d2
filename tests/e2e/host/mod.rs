//! Whatever the host application does, it behaves as in a control run without the library.
//! `docs/reliability.md` lists the promises.

mod deaths;
mod descriptors;
mod endings;
mod faults;
mod graphs;
mod loader;
mod processes;
mod sanitizers;
mod shortages;
mod signals;
mod sources;
mod streams;
mod threads;
mod times;

use rocm_otel_harness::{Finished, Hip, Run, Running, Telemetry};

use crate::trace::checks::program_kernels;

fn scenario(hip: &Hip, program: &str, name: &str) -> Run {
    hip.program(program).run().arg(name)
}

/// Raises the exit timeout, because a loaded machine could miss the default one.
fn traced(run: Run) -> Run {
    run.traced().env_or_keep("ROCM_OTEL_EXIT_TIMEOUT", "60s")
}

/// Runs a program untraced and traced, and checks that both have the same status and output. Returns the
/// traced run.
#[track_caller]
fn compare_with_control(run: Run) -> Finished {
    compare_with_control_driven(run, |_, _| {})
}

/// The same for an interactive program. The second argument of `drive` says whether the run is traced.
#[track_caller]
fn compare_with_control_driven(run: Run, drive: impl Fn(&mut Running, bool)) -> Finished {
    let [control, traced] = [(run.clone(), false), (traced(run), true)].map(|(run, is_traced)| {
        let mut running = run.spawn();
        drive(&mut running, is_traced);
        running.finish()
    });
    assert_eq!((traced.status, &traced.stdout), (control.status, &control.stdout), "{}", traced.stderr);
    traced
}

/// Checks that the run succeeded without a message, and that each of its kernels is in `telemetry` once.
#[track_caller]
fn assert_complete(run: &Finished, telemetry: &Telemetry) {
    assert!(run.status.success(), "{}: {}", run.status, run.stderr);
    assert_eq!(run.messages(), [""; 0]);
    let ledger = run.ledger();
    let mut executed: Vec<_> =
        program_kernels(&ledger).iter().map(|it| (i64::from(it.pid), it.size as i64)).collect();
    let kernels = telemetry.of_type("kernel").into_iter();
    let mut exported: Vec<_> =
        kernels.map(|it| (it.resource.int("process.pid"), it.int("rocm.kernel.grid_size"))).collect();
    executed.sort_unstable();
    exported.sort_unstable();
    assert!(!executed.is_empty());
    assert_eq!(exported, executed);
}
