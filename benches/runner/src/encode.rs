//! Spans a second from records to encoded OTLP on one core, beside the stock SDK, from `benches/encode`.

use std::process::Command;

use anyhow::Result;
use rocm_otel_runtimes::tool;

use crate::Options;
use crate::bench::{build, rounds};
use crate::row::{Row, Unit};
use crate::statistics::Median;

const MILLIONS: Unit = Unit(" million", 2);

pub fn measure(options: &Options) -> Result<Vec<Row>> {
    let program = build("rocm-otel-bench-encode", "encode")?;
    let rounds = rounds(&tool::capture(Command::new(program).arg(options.size("41", "11")))?)?;
    let median = |of: fn(&Vec<f64>) -> f64| Median::of(rounds.iter().map(of));
    Ok(vec![
        Row::median("Spans encoded a second: the bridge", median(|round| 1e3 / round[0]), MILLIONS)
            .at_least(2.0),
        Row::median("Spans encoded a second: stock SDK", median(|round| 1e3 / round[1]), MILLIONS),
        Row::median(
            "Spans encoded a second: over stock SDK",
            median(|round| round[1] / round[0]),
            Unit("", 1),
        )
        .at_least(5.0),
    ])
}
