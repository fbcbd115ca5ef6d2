//! The `rocm-otel` command: its arguments, and its exit status.

// Rust's runtime would ignore SIGPIPE and reopen closed standard streams before `main`. `run` must pass both on to the
// command as they were.
#![cfg_attr(not(test), no_main)]
#![deny(unsafe_code)]

mod child;
mod console;
mod convert;
#[allow(unsafe_code)]
mod counters;
mod ctl;
mod diff;
mod doctor;
mod import;
mod input;
mod launch;
mod overrides;
mod report;
#[allow(unsafe_code)]
mod rocprofiler;

use std::ffi::{OsString, c_int};

use clap::{CommandFactory, Parser};

const FAILED: c_int = 1;
/// The status that clap gives to bad usage.
const REFUSED: c_int = 2;

/// Shows a program's AMD GPU work as OpenTelemetry traces and metrics
#[derive(Parser)]
#[command(name = "rocm-otel", version)]
enum Arguments {
    /// Run a command and its descendants traced
    ///
    /// With no endpoint and no output, writes to ./rocm-otel-out/ and ends with a report.
    Run {
        #[command(flatten)]
        flags: launch::Flags,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Print the variables that `run` would set, for a shell to evaluate
    Env {
        #[command(flatten)]
        flags: launch::Flags,
    },
    /// Send a rocprofv3 capture as traces and metrics
    ///
    /// With no endpoint and no output, writes to ./rocm-otel-out/.
    Import(import::Flags),
    /// Summarise output folders or captures, and write their timeline as one HTML file
    Report(report::Arguments),
    /// Say which kernels, ranges and lines changed between two runs, and whether that is more than noise
    Diff(diff::Arguments),
    /// Write output folders or captures in another tool's format
    Convert(convert::Arguments),
    /// Show or change what a running process records
    Ctl(ctl::Arguments),
    /// Check the driver, the GPUs, ROCm's libraries and the endpoint
    Doctor(doctor::Arguments),
    #[command(name = doctor::PROBE, hide = true)]
    ProbeLibrary(doctor::Probe),
    /// List the hardware counters that the GPUs offer
    Counters {
        /// Show only those with this in their name or description, and show them in full
        text: Option<String>,
    },
    /// Print a script that completes this command's words in a shell
    Completions { shell: clap_complete::Shell },
    #[command(name = rocprofiler::PROBE, hide = true)]
    ProbeSdk { library: std::path::PathBuf },
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<c_int> {
    let (all, mut script) = (Arguments::command(), Vec::new());
    // The generator would offer hidden commands too.
    let shown = all.get_subcommands().filter(|it| !it.is_hide_set()).cloned();
    let mut command = clap::Command::new("rocm-otel").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    clap_complete::generate(shell, &mut command, "rocm-otel", &mut script);
    // The generator spells the hyphen in two ways for bash, so that no flag would be completed.
    let script = String::from_utf8(script)?.replace("rocm__subcmd__otel", "rocm__otel");
    console::print(script).map(|()| 0)
}

#[allow(unsafe_code)]
#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
extern "C" fn main() -> c_int {
    let signals = launch::InheritedSignals::save_and_reset();
    let (outcome, on_error) = match Arguments::parse() {
        Arguments::Run { flags, command } => (launch::run(&flags, &command, signals), REFUSED),
        Arguments::Env { flags } => (launch::print_variables(&flags), REFUSED),
        Arguments::Import(flags) => match flags.settings() {
            Ok(settings) => (import::run(&flags, &settings), FAILED),
            Err(why) => (Err(why), REFUSED),
        },
        Arguments::Report(arguments) => (report::print(&arguments), FAILED),
        Arguments::Diff(arguments) => (diff::run(&arguments), REFUSED),
        Arguments::Convert(arguments) => (convert::run(&arguments), FAILED),
        Arguments::Doctor(arguments) => (doctor::run(&arguments), FAILED),
        Arguments::ProbeLibrary(probe) => (probe.answer(), FAILED),
        Arguments::Counters { text } => (counters::list(text.as_deref()), FAILED),
        Arguments::Completions { shell } => (print_completions(shell), FAILED),
        Arguments::ProbeSdk { library } => (rocprofiler::answer_probe(&library), FAILED),
        Arguments::Ctl(arguments) => match arguments.resolve() {
            Ok((pid, request)) => (ctl::send(pid, request), FAILED),
            Err(why) => (Err(why), REFUSED),
        },
    };
    outcome.unwrap_or_else(|why| {
        console::eprint(format_args!("{why:#}"));
        on_error
    })
}
