//! `cargo xtask soak`: long runs on the real HIP over the virtual GPU, in two parts.
//!
//! `outages` runs 30 million kernels while the receiver stops, stalls and restarts. It fails if memory, threads or
//! descriptors grow, or the record counts don't add up. `differential` runs random programs traced and untraced.

mod arrivals;
mod differential;
mod soak;
mod verdict;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use rocm_otel_harness::{Hip, Release, Transport};

/// Runs long tests on the real HIP over the virtual GPU
#[derive(Parser)]
#[command(bin_name = "cargo xtask soak")]
struct Arguments {
    /// outages or differential, and conda, sid, experimental or a version such as 6.4. The default is each
    #[arg(value_name = "PART|RELEASE", value_parser = Selector::parse)]
    selectors: Vec<Selector>,
    #[command(flatten)]
    options: differential::Options,
}

#[derive(Clone, Copy)]
enum Selector {
    Part(Part),
    Release(Release),
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Outages,
    Differential,
}

impl Selector {
    fn parse(word: &str) -> Result<Self, &'static str> {
        let part = Part::from_str(word, false).ok().map(Self::Part);
        part.or_else(|| Release::named(word).map(Self::Release)).ok_or("it is no part or release")
    }
}

/// Returns whether every check held.
fn outages(hip: &Hip, release: Release) -> Result<bool> {
    let transport = if release == Release::Conda { Transport::HttpProtobuf } else { Transport::Grpc };
    println!("{}, over {}", hip.runtime.description, transport.protocol());
    let checks = verdict::checks(&soak::run(hip, transport)?);
    for (holds, what) in &checks {
        println!("{:6} {what}", if *holds { "ok" } else { "FAILED" });
    }
    Ok(checks.iter().all(|(holds, _)| *holds))
}

fn main() -> ExitCode {
    let Arguments { selectors, options } = Arguments::parse();
    let (mut parts, mut releases) = (Vec::new(), Vec::new());
    for selector in selectors {
        match selector {
            Selector::Part(part) => parts.push(part),
            Selector::Release(release) => releases.push(release),
        }
    }
    if parts.is_empty() {
        parts.extend((options == differential::Options::default()).then_some(Part::Outages));
        parts.push(Part::Differential);
    }
    let mut status = ExitCode::SUCCESS;
    for part in parts {
        for &release in if releases.is_empty() { &Release::ALL[..] } else { &releases } {
            let passed = release.provide().map(Hip::new).and_then(|hip| match part {
                Part::Outages => outages(&hip, release),
                Part::Differential => options.run(&hip),
            });
            if !passed.inspect_err(|error| eprintln!("error: {error:#}")).unwrap_or(false) {
                status = ExitCode::FAILURE;
            }
        }
    }
    status
}
