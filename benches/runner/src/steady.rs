//! The allocations, system calls and locks of the launching thread under `auto`, from `steady_state.c`.

use anyhow::{Result, ensure};

use crate::bench::{Bench, Counts, Sink, skip_reason};
use crate::row::{COUNT, Row};

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let (sink, program) = (Sink::start(), bench.hip.program("steady_state").path);
    let (blocks, stepped) = bench.size((200, 640), (20, 128));
    // Being single-stepped must not make a call count as slow.
    let run = sink.run(&program).args([200, blocks, stepped].map(|count: u32| count.to_string()));
    let run = run.env("ROCM_OTEL_SLOW_THRESHOLD", "1h");
    let output = run.clone().traced().succeed().stdout;
    if let Some(reason) = skip_reason(&output) {
        return Ok(vec![Row::skipped("Calling thread, in the bridge", reason, COUNT)]);
    }
    let (traced, untraced) = (Counts::read(&output), Counts::read(&run.succeed().stdout));
    let launches = traced.get("launches")?;
    ensure!(traced.get("followed_calls")? >= launches, "the bridge did not follow every launch");

    let measure = |what| format!("Calling thread, in the bridge: {what}");
    let mut rows = Vec::new();
    for (name, title) in [("allocations", "allocations"), ("system_calls", "system calls")] {
        let (with, without) = (traced.get(name)? / launches, untraced.get(name)? / launches);
        let note =
            format!("in {launches} launches; with HIP's own {with:.3} a launch, untraced {without:.3}");
        rows.push(
            Row::new(measure(title), traced.get(&format!("tracer_{name}"))?, COUNT).at_most(0.0).note(note),
        );
    }
    let note = format!("in {stepped} launches, with {} atomic instructions", traced.get("atomics")?);
    rows.push(Row::new(measure("locks"), traced.get("locks")?, COUNT).at_most(0.0).note(note));
    rows.push(Row::new(
        measure("instructions a launch"),
        traced.get("instructions")? / f64::from(stepped),
        COUNT,
    ));
    Ok(rows)
}
