//! What the library adds to the life of a process that never uses HIP, and so does nothing.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use rocm_otel_harness::artifacts;

use crate::Options;
use crate::bench::Sink;
use crate::row::{MICROSECONDS, Row};
use crate::statistics::Median;

pub fn measure(options: &Options) -> Result<Vec<Row>> {
    let (sink, bridge) = (Sink::start(), artifacts::bridge());
    let command = |program| {
        let mut command = Command::new(program);
        command.env_clear().env("OTEL_EXPORTER_OTLP_ENDPOINT", sink.0.endpoint());
        command
    };
    let maps = command("/bin/cat").env("LD_PRELOAD", &bridge).arg("/proc/self/maps").output()?.stdout;
    ensure!(String::from_utf8_lossy(&maps).contains("librocm_otel.so"), "the library was not loaded");

    let mut commands = [command("/bin/true"), command("/bin/true")];
    commands[1].env("LD_PRELOAD", &bridge);
    let mut rounds = Vec::new();
    for round in 0..options.size(1_000, 100) {
        let mut times = [0.0; 2];
        for which in [round % 2, 1 - round % 2] {
            let began = Instant::now();
            ensure!(commands[which].status()?.success(), "/bin/true failed");
            times[which] = began.elapsed().as_secs_f64() * 1e6;
        }
        rounds.push(times);
    }
    let added = Median::of(rounds.iter().map(|[without, with]| with - without));
    let note = format!("to {:.0} µs", Median::of(rounds.iter().map(|times| times[0])).value);
    Ok(vec![
        Row::median("Added to a process that never uses HIP", added, MICROSECONDS).at_most(1000.0).note(note),
    ])
}
