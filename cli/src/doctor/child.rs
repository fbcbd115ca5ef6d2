//! Runs a child that may crash or hang, as anything that touches a sick GPU may.

use std::io::{self, Read, Seek};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// HIP starts in seconds, but much more slowly on a crowded host with many GPUs.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// How it ended, with its last words.
    pub fn failure(&self) -> String {
        let last = self.stderr.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("it said nothing");
        format!("{}: {}", self.status, last.trim())
    }
}

/// The error says why it has no end.
pub fn run(command: &mut Command) -> Result<Output, String> {
    capture(command).map_err(|why| format!("{}: {why}", command.get_program().display()))
}

fn capture(command: &mut Command) -> io::Result<Output> {
    // Files never fill as pipes do, and a grandchild can't hold them open against us.
    let files = [tempfile::tempfile()?, tempfile::tempfile()?];
    let mut child =
        command.stdin(Stdio::null()).stdout(files[0].try_clone()?).stderr(files[1].try_clone()?).spawn()?;
    let start = Instant::now();
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if start.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(5)),
            None => {
                // Stuck in the driver, it may never die, so it is not waited for.
                child.kill()?;
                return Err(io::Error::other(format!("it was still running after {} s", PATIENCE.as_secs())));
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
