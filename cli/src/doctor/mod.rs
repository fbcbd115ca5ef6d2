//! `rocm-otel doctor`: checks what tracing a command depends on, and says what to do about each fault.

mod driver;
mod endpoint;
mod findings;
mod libraries;
#[allow(unsafe_code)]
mod probe;
mod profilers;
mod program;
mod runtimes;
mod self_test;
#[allow(unsafe_code)]
mod workload;

use std::env;
use std::ffi::{OsString, c_int};

use rocm_otel_config::{Detail, Settings};

use self::findings::{Finding, Findings};
use self::libraries::Libraries;
pub use self::libraries::default_package_folders;
pub use self::probe::{PROBE, Probe};
use self::program::Program;
use crate::console;
use crate::launch::{Flags, Plan};

#[derive(clap::Args)]
pub struct Arguments {
    /// Also run a few kernels and a copy on each GPU, and check their spans
    #[arg(long)]
    self_test: bool,
    #[command(flatten)]
    flags: Flags,
    /// The command whose libraries to check. It is not run
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Prints the findings, a section at a time since some take seconds. Any problem fails the command.
pub fn run(Arguments { self_test, flags, command }: &Arguments) -> anyhow::Result<c_int> {
    let overrides = flags.overrides();
    let (settings, problems) = Settings::read(|name| overrides.lookup(name));
    let plan = Plan::new(flags);
    let mut findings = Findings::default();
    console::print(format!("rocm-otel {}, Linux {}\n", env!("CARGO_PKG_VERSION"), driver::kernel_release()))?;

    let notices = problems.iter().filter(|problem| !overrides.is_refused(problem)).map(|problem| {
        let advice = "rocm-otel does without it. If it suits the program's own SDK, leave it.";
        match problem.is_notice() {
            true => Finding::note(problem.to_string()),
            false => Finding::warning(problem.to_string(), advice),
        }
    });
    findings.show("Settings", check_settings(&settings, &plan).into_iter().chain(notices))?;
    findings.show("Driver", driver::check())?;

    let program = command.first().map(|name| Program::find(name)).transpose();
    findings.show("Command", program::check(&program))?;
    let libraries = program.ok().flatten().map(Libraries::of).unwrap_or_default();
    let hip = runtimes::ask_hip(&libraries);
    findings.show("Runtimes", runtimes::check(&libraries, hip.as_ref(), &settings))?;
    findings.show("Other profilers", profilers::check(&libraries, |name| env::var(name).ok()))?;
    findings.show("Destination", endpoint::check(&settings.export))?;
    if *self_test {
        let gpus = hip.and_then(Result::ok).map_or(0, |hip| hip.gpus);
        findings.show("Self-test", self_test::run(&libraries, plan.as_ref().ok(), gpus))?;
    }

    console::print(format!("\n{}\n", findings.conclusion()))?;
    Ok(if findings.has_problems() { crate::FAILED } else { 0 })
}

fn check_settings(settings: &Settings, plan: &anyhow::Result<Plan>) -> Vec<Finding> {
    let mut found = vec![match plan {
        Ok(_) => Finding::fine("`rocm-otel run` accepts them, and has its library"),
        Err(why) => {
            Finding::problem(format!("{why:#}"), "Correct that: `rocm-otel run` refuses to start with it.")
        }
    }];
    if settings.disabled {
        let advice = "Set ROCM_OTEL_SDK_DISABLED=false, which leaves the program's own SDK disabled.";
        found.push(Finding::warning("OTEL_SDK_DISABLED switches rocm-otel off", advice));
    } else if settings.detail == Detail::Off {
        found.push(Finding::warning(
            "The detail is off",
            "Switch it on later with `rocm-otel ctl PID detail auto`.",
        ));
    }
    found
}
