//! `rocm-otel run` and `rocm-otel env`.

mod flags;
mod library;
mod output;
mod plan;
mod rocprofiler;
#[allow(unsafe_code)]
mod signals;
#[allow(unsafe_code)]
mod supervise;

use std::ffi::{OsStr, OsString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io};

use anyhow::Context;
use rocm_otel_config::{Problem, var};

use crate::{console, report};
pub use flags::Flags;
use output::RunFolder;
pub use output::{DEFAULT_OUTPUT, check as check_output};
pub use plan::Plan;
pub use signals::InheritedSignals;
use supervise::Supervisor;

/// Runs `words` traced. An error means that it was not started.
pub fn run(flags: &Flags, words: &[OsString], signals: InheritedSignals) -> anyhow::Result<c_int> {
    let (program, arguments) = words.split_first().context("no command was given")?;
    let plan = Plan::new(flags)?;
    let mut command = Command::new(program);
    command.args(arguments).envs(&plan.variables);
    if !plan.warnings.is_empty() {
        plan.warnings.iter().for_each(console::eprint);
        // Otherwise each traced process would repeat these warnings.
        let earlier = env::var(var::WARNED).ok();
        let names: Vec<_> = plan.warnings.iter().map(Problem::subject).chain(earlier.as_deref()).collect();
        command.env(var::WARNED, names.join(","));
    }
    signals.restore_in(&mut command);
    let Some(output) = &plan.default_output else {
        return Ok(not_started(program, &command.exec()));
    };

    let folder = RunFolder::within(output);
    command.env(var::OUTPUT, folder.path());
    let supervisor = match Supervisor::spawn(&mut command) {
        Ok(supervisor) => supervisor,
        Err(why) => return Ok(not_started(program, &why)),
    };
    let status = supervisor.wait().context("lost track of the command")?;
    let files = folder.collect();
    // From here a further Ctrl-C cuts a long report short.
    signals.unblock();
    match files {
        Ok(files) if files.is_empty() => {
            console::eprint("nothing was recorded: no process used HIP under tracing")
        }
        Ok(files) => report::print_after_run(&files, DEFAULT_OUTPUT),
        Err(why) => console::eprint(format_args!("{why:#}")),
    }
    Ok(signals::exit_like(status))
}

/// Prints why the command did not start, and returns the status that a shell would.
fn not_started(program: &OsStr, why: &io::Error) -> c_int {
    if why.kind() == io::ErrorKind::NotFound {
        console::eprint(format_args!("{}: command not found", program.display()));
        127
    } else {
        console::eprint(format_args!("{}: {why}", program.display()));
        126
    }
}

/// Prints an `export` line for each variable that [`run`] would set.
pub fn print_variables(flags: &Flags) -> anyhow::Result<c_int> {
    let mut script = Vec::new();
    for (name, value) in Plan::new(flags)?.variables {
        let parts: Vec<_> = value.as_bytes().split(|&byte| byte == b'\'').collect();
        script.extend([b"export ", name.as_bytes(), b"='", &parts.join(&br"'\''"[..]), b"'\n"].concat());
    }
    console::print(script)?;
    Ok(0)
}
