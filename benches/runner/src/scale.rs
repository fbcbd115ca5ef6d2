//! What the bridge adds to a launch under `auto` with many threads and with many kernels, from `scale.c`.

use anyhow::{Result, ensure};

use crate::bench::{Bench, Counts, Sink, rounds};
use crate::row::{NANOSECONDS, Row, Unit};
use crate::statistics::Median;

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let (program, code, mut rows) = (bench.program("scale")?, bench.kernels("scale")?, Vec::new());
    for (title, threads, kernels) in [("16 threads", "16", "1"), ("10,000 kernels", "1", "10000")] {
        let sink = Sink::start();
        let run = sink.run(&program).arg(&code).args([threads, kernels, bench.size("20", "3")]);
        let output = run.traced().succeed().stdout;
        let seen = sink.0.telemetry().total("rocm.api.calls", &[("rocm.api.name", "hipModuleLaunchKernel")]);
        let made = Counts::read(&output).get("bridge_calls")?;
        ensure!(seen >= made, "the bridge counted {seen} of its {made} calls");

        let rounds = rounds(&output)?;
        let median = |of: fn(&Vec<f64>) -> f64| Median::of(rounds.iter().map(of));
        let (one, many) = (median(|round| round[0] - round[1]), median(|round| round[2] - round[3]));
        let note = |launch: Median| format!("to {:.0} ns", launch.value);
        rows.extend([
            Row::median(
                format!("Added to a launch: one thread and kernel, beside {title}"),
                one,
                NANOSECONDS,
            )
            .note(note(median(|round| round[1]))),
            Row::median(format!("Added to a launch: {title}"), many, NANOSECONDS)
                .note(note(median(|round| round[3]))),
            Row::median(format!("Added to a launch: {title} over one"), many.over(one), Unit("", 2))
                .at_most(1.5)
                .note(format!("{} rounds", rounds.len())),
        ]);
    }
    Ok(rows)
}
