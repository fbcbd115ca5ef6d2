//! `cargo xtask soak`: 30 million kernels on the real HIP over the virtual GPU, while the receiver stops, stalls
//! and restarts. It fails unless memory, threads and descriptors stay level and the account balances.

mod arrivals;
mod soak;
mod verdict;

use std::process::ExitCode;

use anyhow::{Context, Result};
use rocm_otel_tests::{Hip, Release, Transport};

const USAGE: &str = "Usage: cargo xtask soak [6.3 | 7.2]";

/// Says whether every check held.
fn soak(release: Release) -> Result<bool> {
    let runtime = release.provide().with_context(|| format!("HIP {} can't be had", release.version()))?;
    let transport = if release == Release::Hip6_3 { Transport::HttpProtobuf } else { Transport::Grpc };
    println!("HIP {}, over {}", release.version(), transport.protocol());
    let checks = verdict::checks(&soak::run(&Hip { release, runtime }, transport)?);
    for (holds, what) in &checks {
        println!("{:6} {what}", if *holds { "ok" } else { "FAILED" });
    }
    Ok(checks.iter().all(|(holds, _)| *holds))
}

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let releases = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => &Release::ALL[..],
        ["6.3"] => &[Release::Hip6_3],
        ["7.2"] => &[Release::Hip7_2],
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    let mut status = ExitCode::SUCCESS;
    for &release in releases {
        if !soak(release).inspect_err(|error| eprintln!("error: {error:#}")).unwrap_or(false) {
            status = ExitCode::FAILURE;
        }
    }
    status
}
