//! The bridge's own work and memory with rocprofiler-sdk as its source, from `rocprofiler.c` on the stand-in.

use anyhow::{Result, ensure};
use rocm_otel_harness::{Sdk, rocprofiler};

use crate::bench::{Bench, Counts, Sink};
use crate::row::{MEBIBYTES, NANOSECONDS, Row};
use crate::statistics::Median;

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let generation = if bench.hip.is_before(7, 0) { "0.5" } else { "1" };
    let sdk = Sdk { hip: &bench.hip, generation, library: rocprofiler::stand_in(generation), is_real: false };
    let program = bench.program("rocprofiler")?;
    // A run that lost records did less work, and would look cheap.
    let output = |detail, mode: &str, count: u32, exporter| {
        let sink = Sink::start();
        let run = sink.run(&program).args([mode, &count.to_string()]).env("OTEL_TRACES_EXPORTER", exporter);
        let output = sdk.launch(run, &["--source", "sdk", "--detail", detail]).succeed().stdout;
        let telemetry = sink.0.telemetry();
        ensure!(telemetry.total("rocm.kernel.time", &[]) > 0.0, "no kernel's record reached the bridge");
        ensure!(
            telemetry.record_counts().total("lost") == 0,
            "records were lost: {:?}",
            telemetry.record_counts()
        );
        Ok(output)
    };

    let mut rows = Vec::new();
    for detail in ["auto", "all"] {
        let output = output(detail, "time", bench.size(41, 11), "otlp")?;
        for (column, owner) in
            ["in the SDK's callbacks", "on all threads, with export"].into_iter().enumerate()
        {
            let samples: Result<Vec<f64>, _> =
                output.lines().map(|line| line.split(' ').nth(column).unwrap_or_default().parse()).collect();
            let row = Row::median(
                format!("An SDK record under `{detail}`, {owner}"),
                Median::of(samples?),
                NANOSECONDS,
            );
            rows.push(row.at_most(300.0));
        }
    }
    // Every kernel has a record, which goes through the pipeline into the metrics.
    let records = bench.size(10_000_000, 1_000_000);
    let sizes = Counts::read(&output("all", "memory", records, "none")?);
    let (early, late) = (sizes.get("early")? / 1024.0, sizes.get("late")? / 1024.0);
    let note = format!("from {} to {records} records, of {early:.0} MiB", records / 10);
    rows.push(
        Row::new("Growth of resident memory with SDK records", late - early, MEBIBYTES)
            .at_most(2.0)
            .note(note),
    );
    Ok(rows)
}
