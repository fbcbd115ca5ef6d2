//! The project's commands, run as `cargo xtask COMMAND`.

mod check;
mod demo;
mod imports;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use rocm_otel_runtimes::{Packages, tool, workspace};

/// Builds, tests and measures rocm-otel
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure the library against its targets; `bench --help` lists the arguments
    #[command(disable_help_flag = true)]
    Bench(Forwarded),
    /// Trace a small inference server and print its report
    Demo {
        /// Trace a Python service into a local Jaeger instead, and print a trace's address
        #[arg(long)]
        jaeger: bool,
    },
    /// Build a tarball, a .deb and a wheel for glibc 2.28 and later
    Dist,
    /// Run long tests: `outages` of the receiver, and the `differential` test of random programs
    #[command(disable_help_flag = true)]
    Soak(Forwarded),
    /// Set up and run every test, or those whose names contain one of the arguments
    Test(Forwarded),
    /// Run the unit tests and a few end-to-end ones
    Quick,
    /// Check formatting and the direction of imports, and run clippy, ruff, mypy and tsc with warnings as errors
    Lint,
    /// Trace vLLM, SGLang, PyTorch, JAX, CuPy, Triton, tinygrad and llama.cpp beside the ledger (takes 22 GB of disk)
    Frameworks,
    /// The same for llama.cpp alone
    Llama,
}

#[derive(clap::Args)]
struct Forwarded {
    /// Passed on as they are, options included
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<String>,
}

fn run_package(package: &str, Forwarded { arguments }: Forwarded) -> Result<()> {
    tool::run(workspace::cargo().args(["run", "--package", package, "--"]).args(arguments))
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Bench(arguments) => run_package("rocm-otel-bench", arguments),
        Task::Demo { jaeger: false } => demo::run(),
        Task::Demo { jaeger: true } => demo::jaeger::run(),
        Task::Dist => Packages::build().map(|Packages { tarball, deb, wheel, .. }| {
            [tarball, deb, wheel].iter().for_each(|file| println!("{}", file.display()));
        }),
        Task::Soak(arguments) => run_package("rocm-otel-soak", arguments),
        Task::Test(filters) => check::test(&filters.arguments.iter().map(String::as_str).collect::<Vec<_>>()),
        Task::Quick => check::quick(),
        Task::Lint => check::lint(),
        Task::Frameworks => check::frameworks(),
        Task::Llama => check::llama(),
    };
    result
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
