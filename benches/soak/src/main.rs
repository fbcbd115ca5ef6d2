//! `cargo xtask soak`: long runs on the real HIP over the virtual GPU, in two parts.
//!
//! `outages` runs 30 million kernels while the receiver stops, stalls and restarts, and fails unless memory, threads
//! and descriptors stay level and the account balances. `differential` runs random programs beside untraced controls.

mod arrivals;
mod differential;
mod soak;
mod verdict;

use std::process::ExitCode;

use anyhow::Result;
use rocm_otel_harness::{Hip, Release, Transport};

const USAGE: &str = "\
Usage: cargo xtask soak [PART] [RELEASE] [WORDS]

  PART           outages or differential. The default is both
  RELEASE        conda, sid, experimental, or a version such as 6.4. The default is each

For differential:
  seed=N         Run this seed's program, or begin with it where a length is given
  programs=N     Run this many programs on each release
  minutes=N      Run for this long on each release. The default is 10
  detail=DETAIL  Trace only under auto, all, metrics or off. With none, compare two untraced runs
  timeout=N     Seconds without progress after which a run counts as hung. The default is 30
  script=FILE    Run this script
  shrink         Make the failing script of seed=N or script=FILE as small as can be
  tries=N        Run it up to this many times to see it fail. The default is 1";

#[derive(Clone, Copy)]
enum Part {
    Outages,
    Differential,
}

/// Says whether every check held.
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
    let (mut parts, mut releases, mut options) = (Vec::new(), Vec::new(), differential::Options::default());
    for word in std::env::args().skip(1) {
        match word.as_str() {
            "outages" => parts.push(Part::Outages),
            "differential" => parts.push(Part::Differential),
            _ if options.take(&word).is_some() => {}
            _ => match Release::named(&word) {
                Some(release) => releases.push(release),
                None => {
                    eprintln!("{word} is not understood.\n\n{USAGE}");
                    return ExitCode::from(2);
                }
            },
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
