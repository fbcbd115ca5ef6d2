//! The project's commands, run as `cargo xtask COMMAND`.

mod check;
mod demo;

use std::process::ExitCode;

use rocm_otel_runtimes::{Packages, tool, workspace};

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  bench [WORDS]  Measure the library against its targets; `bench --help` lists the words
  demo           Trace a small inference server and print its report
  demo --jaeger  Trace a Python service into a local Jaeger, and print a trace's address
  dist           Build a tarball, a .deb and a wheel for glibc 2.28 and later
  soak [WORDS]   Run long tests: `outages` of the receiver, and the `differential` test of random programs
  test [FILTER]  Set up and run every test, or those whose names contain FILTER
  lint           Check formatting, and run clippy, ruff, mypy and tsc with warnings as errors
  frameworks     Trace tinygrad, Triton, CuPy, JAX and llama.cpp beside the ledger (takes 14 GB of disk)
  llama          The same for llama.cpp alone";

fn main() -> ExitCode {
    let arguments: Vec<_> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["bench", ref words @ ..] => {
            tool::run(workspace::cargo().args(["run", "--package", "rocm-otel-bench", "--"]).args(words))
        }
        ["demo"] => demo::run(),
        ["demo", "--jaeger"] => demo::jaeger::run(),
        ["dist"] => Packages::build().map(|Packages { tarball, deb, wheel, .. }| {
            [tarball, deb, wheel].iter().for_each(|file| println!("{}", file.display()));
        }),
        ["soak", ref words @ ..] => {
            tool::run(workspace::cargo().args(["run", "--package", "rocm-otel-soak", "--"]).args(words))
        }
        ["test", ref filters @ ..] => check::test(filters),
        ["frameworks"] => check::frameworks(),
        ["lint"] => check::lint(),
        ["llama"] => check::llama(),
        ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
