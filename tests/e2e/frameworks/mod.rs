//! Real frameworks, unmodified and under default settings, beside an untraced control and the ledger.
//!
//! Those that take gigabytes of disk are ignored, and `cargo xtask frameworks` runs them.

mod control;
mod installation;
mod llama_server;
mod python;

use std::time::Duration;

use rocm_otel_harness::{Finished, Run, Running, Telemetry};

use control::{Control, kernels_by_grid};

/// Whether two runs of a program launch kernels of the same sizes.
#[derive(Clone, Copy, PartialEq)]
enum Grids {
    Fixed,
    /// It times variants of a kernel and keeps the fastest, which on the virtual GPU is a matter of chance.
    Autotuned,
}

/// Runs a program untraced and then under `rocm-otel run`, and checks that tracing changed nothing and missed
/// nothing. `drive` takes each run to its end. Returns what was exported.
fn assert_traced_to_its_end(run: Run, grids: Grids, drive: impl Fn(Running) -> Finished) -> Telemetry {
    let run = run.timeout(Duration::from_secs(600));
    let control = Control::of(run.clone(), &drive);
    let traced = drive(run.launched(&[]).spawn());
    assert_eq!(traced.stdout, control.stdout);
    assert_eq!(traced.messages(), [""; 0]);

    let (ledger, telemetry) = (traced.ledger(), traced.telemetry());
    if grids == Grids::Fixed {
        assert_eq!(kernels_by_grid(&ledger), control.kernels_by_grid, "tracing changed the work");
    }
    assert_eq!(
        ledger.kernels.len(),
        control.kernels_by_grid.values().sum::<usize>(),
        "tracing changed the work"
    );
    let hips_own = control.hips_own;
    let kernels = (ledger.kernels.len() - hips_own) as u64;
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), kernels as f64, "besides {hips_own} of HIP's");

    let record_counts = telemetry.record_counts();
    let [exported, folded, skipped, _] = record_counts.outcomes("kernel");
    assert_eq!(record_counts.total("lost"), 0, "{record_counts:?}");
    assert_eq!(exported + folded + skipped, kernels, "{record_counts:?}");
    assert_eq!(telemetry.of_type("kernel").len() as u64, exported);
    assert!(
        exported > 0 && skipped > 0,
        "the run must begin with spans, and outlast them: {record_counts:?}"
    );
    assert_eq!(telemetry.orphans().len(), 0);
    println!(
        "{kernels} kernels and {hips_own} of HIP's own, {} replays, {exported} kernel spans",
        replays(&telemetry)
    );
    telemetry
}

fn replays(telemetry: &Telemetry) -> u64 {
    telemetry.total("rocm.graph.launches", &[]) as u64
}

#[track_caller]
fn assert_has_kernels(telemetry: &Telemetry, prefixes: &[&str]) {
    let kernels = telemetry.of_type("kernel");
    for prefix in prefixes {
        assert!(kernels.iter().any(|span| span.name.starts_with(prefix)), "no {prefix} in {telemetry:?}");
    }
}
