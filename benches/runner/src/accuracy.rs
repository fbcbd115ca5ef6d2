//! The error of `rocm.kernel.time` under `auto`, against the virtual GPU's ledger.

use anyhow::{Result, ensure};

use crate::bench::{Bench, Sink};
use crate::row::{PERCENT, Row};

/// As in `mixed.c`.
const KERNELS: usize = 32;

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let (sink, launches) = (Sink::start(), bench.size(1_000_000, 150_000));
    let run = sink.run_with_ledger(&bench.program("mixed")?).arg(bench.kernels("mixed")?);
    let finished = run.arg(launches.to_string()).kernel_time(500, 100).traced().succeed();

    let (mut truth, mut executed) = ([0.0; KERNELS], 0);
    for kernel in finished.ledger().kernels.iter().filter(|kernel| kernel.size % 2 == 1) {
        truth[kernel.size as usize / 2 % KERNELS] += kernel.duration() as f64 / 1e9;
        executed += 1;
    }
    ensure!(executed == launches, "the ledger has {executed} of {launches} kernels");

    let telemetry = sink.0.telemetry();
    let total = 100.0 * (telemetry.total("rocm.kernel.time", &[]) / truth.iter().sum::<f64>() - 1.0);
    let mut ranked: Vec<_> = truth.into_iter().enumerate().collect();
    ranked.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    let mut top_ten = Vec::new();
    for &(number, time) in &ranked[..10] {
        let estimate =
            telemetry.total("rocm.kernel.time", &[("rocm.kernel.short_name", &format!("k{number:02o}"))]);
        top_ten.push(100.0 * (estimate / time - 1.0));
    }
    let worst = top_ten.iter().fold(0.0, |worst, error| error.abs().max(worst));
    let each: Vec<_> = top_ten.iter().map(|error| format!("{error:+.1}")).collect();
    Ok(vec![
        Row::new("Error of `rocm.kernel.time`: in total", total.abs(), PERCENT)
            .at_most(3.0)
            .note(format!("{total:+.2}% over {launches} kernels")),
        Row::new("Error of `rocm.kernel.time`: worst of the top ten", worst, PERCENT)
            .at_most(10.0)
            .note(each.join(" ")),
    ])
}
