//! Runs a child process and reads its answer. Loading an unknown library or using a faulty GPU may crash or hang, so
//! the command never does either itself.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::console;

/// HIP starts in seconds, but much more slowly on a crowded host with many GPUs.
const TIMEOUT: Duration = Duration::from_secs(120);
/// Marks the answer's line, since libraries print to stdout too.
const ANSWER: &str = "rocm-otel answer: ";

pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// What the child gave to [`answer`], if it got that far.
    pub fn answer<T: DeserializeOwned>(&self) -> Option<Result<T, String>> {
        serde_json::from_str(self.stdout.lines().rev().find_map(|line| line.strip_prefix(ANSWER))?).ok()
    }

    /// The exit status, and the last line of stderr.
    pub fn failure(&self) -> String {
        let last = self.stderr.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("it said nothing");
        format!("{}: {}", self.status, last.trim())
    }
}

/// Runs in the child: prints its result for the parent.
pub fn answer(answer: Result<impl Serialize, String>) -> anyhow::Result<c_int> {
    console::print(format!("\n{ANSWER}{}\n", serde_json::to_string(&answer)?)).map(|()| 0)
}

/// Fails if the child can't be started or times out.
pub fn run(command: &mut Command) -> Result<Output, String> {
    capture(command).map_err(|why| format!("{}: {why}", command.get_program().display()))
}

fn capture(command: &mut Command) -> io::Result<Output> {
    // Unlike a pipe, a file never fills, and a grandchild that keeps it open does not delay its end.
    let in_memory = || memfd_create(c"rocm-otel", MFdFlags::MFD_CLOEXEC).map(File::from);
    let files = [in_memory()?, in_memory()?];
    let mut child =
        command.stdin(Stdio::null()).stdout(files[0].try_clone()?).stderr(files[1].try_clone()?).spawn()?;
    let start = Instant::now();
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if start.elapsed() < TIMEOUT => std::thread::sleep(Duration::from_millis(5)),
            None => {
                // A child that is stuck in the driver may never die, so it is not waited for.
                child.kill()?;
                return Err(io::Error::other(format!("it was still running after {} s", TIMEOUT.as_secs())));
            }
        }
    };
    let [stdout, stderr] = files.map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind()
            .and_then(|()| file.read_to_end(&mut bytes))
            .map(|_| String::from_utf8_lossy(&bytes).into_owned())
    });
    Ok(Output { status, stdout: stdout?, stderr: stderr? })
}
