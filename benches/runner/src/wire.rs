//! The bytes of a kernel span in the requests that a receiver gets, from `mixed.c`.

use anyhow::{Context, Result, ensure};
use rocm_otel_harness::{Receiver, Run, Signal, Transport};

use crate::bench::Bench;
use crate::row::{Row, Unit};

const BYTES: Unit = Unit(" bytes", 1);

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let (program, code, mut rows) = (bench.program("mixed")?, bench.kernels("mixed")?, Vec::new());
    for detail in ["all", "auto"] {
        let receiver = Receiver::start();
        // HTTP tells the compressed length, and is compressed less than gRPC.
        let run = Run::new(&program).export_to(&receiver, Transport::HttpProtobuf);
        let run = run.env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip").env("ROCM_OTEL_SPAN_BURST", "1000000");
        run.arg(&code).arg("50000").kernel_time(500, 100).traced().detail(detail).succeed();

        let (mut spans, mut unnamed, mut compressed) = (0, 0, 0);
        for request in receiver.requests().iter().filter(|request| request.signal == Signal::Traces) {
            let telemetry = request.telemetry();
            let kernels = telemetry.of_type("kernel");
            if kernels.len() == telemetry.spans.len() {
                let names =
                    kernels.iter().map(|it| it.name.len() + it.attributes.text("rocm.kernel.name").len());
                spans += kernels.len();
                unnamed += request.body.len() - names.sum::<usize>();
                let length = request.headers.get("content-length").context("a request has no length")?;
                compressed += length.to_str()?.parse::<usize>()?;
            }
        }
        ensure!(spans > 0, "no request held only kernels");
        let row = |what, bytes| {
            Row::new(format!("A kernel span under `{detail}`: {what}"), bytes as f64 / spans as f64, BYTES)
        };
        rows.extend([
            row("besides its names", unnamed).at_most(350.0).note(format!("{spans} spans")),
            row("in all, with gzip", compressed).at_most(60.0),
        ]);
    }
    Ok(rows)
}
