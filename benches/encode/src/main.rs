//! Turns the same launches into OTLP requests in two ways, on this one thread. Each `round` line has the
//! nanoseconds of CPU time for a span: through the bridge, and through the stock SDK.
//!
//! usage: encode ROUNDS

mod bridge;
mod launches;
mod stock;

use std::collections::BTreeMap;
use std::hint::black_box;

use anyhow::{Context, Result, ensure};
use cpu_time::ThreadTime;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;

use self::bridge::Bridge;
use self::launches::{Launches, Run};
use self::stock::Stock;

const RUNS_A_ROUND: usize = 25;

/// A way from records to requests.
trait Encoder {
    /// Takes a run of records, and gives the requests that are ready.
    fn encode(&mut self, run: &Run, send: &mut dyn FnMut(&[u8]));
}

fn main() -> Result<()> {
    let rounds: usize = std::env::args().nth(1).context("usage: encode ROUNDS")?.parse()?;
    let mut launches = Launches::new();
    let mut encoders: [Box<dyn Encoder>; 2] = [Box::new(Bridge::new()), Box::new(Stock::new(&launches))];

    let run = launches.next_run();
    let [own, stock] = encoders.each_mut().map(|encoder| shapes(&mut **encoder, &run));
    let (own, stock) = (own?, stock?);
    ensure!(own == stock, "the two make different spans:\n{own:?}\n{stock:?}");
    ensure!(own.values().sum::<usize>() == run.spans(), "some spans are missing: {own:?}");

    for round in 0..rounds {
        let mut times = [0.0; 2];
        for which in [round % 2, 1 - round % 2] {
            for _ in 0..RUNS_A_ROUND {
                let (run, begin) = (launches.next_run(), ThreadTime::now());
                encoders[which].encode(&run, &mut |request| _ = black_box(request));
                times[which] += begin.elapsed().as_nanos() as f64 / (run.spans() * RUNS_A_ROUND) as f64;
            }
        }
        println!("round {:.1} {:.1}", times[0], times[1]);
    }
    Ok(())
}

/// How many calls and kernels the requests have with each name and list of attributes.
fn shapes(encoder: &mut dyn Encoder, run: &Run) -> Result<BTreeMap<Vec<String>, usize>> {
    let (mut requests, mut shapes) = (Vec::new(), BTreeMap::new());
    encoder.encode(run, &mut |request| requests.push(ExportTraceServiceRequest::decode(request)));
    for request in requests {
        let scopes = request?.resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        for span in scopes.flat_map(|scope| scope.spans).filter(|span| span.name != "gpu activity") {
            let keys = span.attributes.into_iter().map(|attribute| attribute.key);
            *shapes.entry([span.name].into_iter().chain(keys).collect()).or_default() += 1;
        }
    }
    Ok(shapes)
}
