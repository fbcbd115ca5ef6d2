//! A program that a test has started, and what it leaves behind.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::telemetry::poll;
use crate::{Footprint, Ledger, Telemetry};

/// A run's temporary folder. A failing test keeps it, and says where.
#[derive(Debug)]
pub(crate) struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(TempDir::with_prefix("rocm-otel-test-").unwrap());
        fs::create_dir(folder.work()).unwrap();
        folder
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn work(&self) -> PathBuf {
        self.join("work")
    }

    pub fn ledger(&self) -> PathBuf {
        self.join("ledger")
    }

    pub fn output(&self) -> PathBuf {
        self.join("output")
    }

    fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.join("stderr")).unwrap_or_default()).into_owned()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.disable_cleanup(true);
            eprintln!("The run's files are in {}. Its stderr:\n{}", self.0.path().display(), self.stderr());
        }
    }
}

/// A running program. Dropping it kills the program and the descendants in its process group.
#[derive(Debug)]
pub struct Running {
    child: Child,
    reaped: bool,
    lines: mpsc::Receiver<String>,
    folder: Arc<Folder>,
    started: Instant,
    timeout: Duration,
}

impl Running {
    pub(crate) fn start(mut command: Command, folder: Folder, timeout: Duration) -> Self {
        let stderr = File::create(folder.join("stderr")).unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr).process_group(0);
        // Ctrl-C does not reach another process group, so the program is tied to the test's thread.
        // SAFETY: signal and prctl are async-signal-safe, and the closure touches no memory.
        unsafe {
            command.pre_exec(|| {
                // Tests that a shell starts in the background, or under nohup, would hand these on as ignored.
                for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                match libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) {
                    0 => Ok(()),
                    _ => Err(io::Error::last_os_error()),
                }
            });
        }
        let started = Instant::now();
        let mut child = command.spawn().unwrap_or_else(|error| panic!("can't start {command:?}: {error}"));
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut line = Vec::new();
            while stdout.read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
                let _ = sender.send(String::from_utf8_lossy(&line).into_owned());
                line.clear();
            }
        });
        Self { child, reaped: false, lines, folder: Arc::new(folder), started, timeout }
    }

    /// The id of the process that was started.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for its next line of output, and returns that without the newline.
    #[track_caller]
    pub fn read_line(&mut self) -> String {
        self.next_line().expect("the program closed its output").trim_end_matches('\n').to_owned()
    }

    /// Waits for its next line of output, which must be `wanted`.
    #[track_caller]
    pub fn expect_line(&mut self, wanted: &str) {
        assert_eq!(self.read_line(), wanted);
    }

    /// Writes a line to its input.
    #[track_caller]
    pub fn send_line(&mut self, line: &str) {
        let stdin = self.child.stdin.as_mut().unwrap();
        stdin.write_all(format!("{line}\n").as_bytes()).expect("the program closed its input");
    }

    /// Sends lines to a program that has printed `ready`, and waits after each until it prints that again.
    #[track_caller]
    pub fn send_commands(&mut self, lines: &[&str]) {
        for line in lines {
            self.send_line(line);
            self.expect_line("ready");
        }
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: i32) {
        // SAFETY: kill touches no memory, and the id is the child's until `finish` reaps it.
        assert_eq!(unsafe { libc::kill(self.pid() as i32, signal) }, 0);
    }

    /// Sends a signal to it and to its descendants, as a terminal does.
    pub fn signal_group(&self, signal: i32) {
        // SAFETY: kill touches no memory. The child leads this group, and keeps its id until reaped.
        assert_eq!(unsafe { libc::kill(-(self.pid() as i32), signal) }, 0);
    }

    /// Its own output folder.
    pub fn output_dir(&self) -> PathBuf {
        self.folder.output()
    }

    /// Releases the kernels that [`crate::Run::stall`] has stalled, and any later ones.
    pub fn release(&self) {
        fs::write(self.folder.join("device/release"), "").unwrap();
    }

    /// Its memory, threads and descriptors now.
    pub fn footprint(&self) -> Footprint {
        Footprint::of(self.pid())
    }

    /// What the virtual GPU has executed so far.
    pub fn ledger(&self) -> Ledger {
        Ledger::read(&self.folder.ledger())
    }

    /// What it has written to its own output folder so far.
    pub fn telemetry(&self) -> Telemetry {
        Telemetry::read_folder_so_far(&self.folder.output())
    }

    /// Waits until its own output folder satisfies `condition`, and fails the test after a minute.
    #[track_caller]
    pub fn wait_until(&self, condition: impl FnMut(&Telemetry) -> bool) -> Telemetry {
        poll(|| self.telemetry(), condition)
    }

    /// Closes its input and waits for its end, which must be a success.
    #[track_caller]
    pub fn succeed(self) -> Finished {
        let finished = self.finish();
        assert!(finished.status.success(), "the program failed ({}):\n{}", finished.status, finished.stdout);
        finished
    }

    /// Closes its input and waits for its end, and for every descendant that shares its output.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let Some(finished) = self.wait() else { panic!("the program still runs after {:?}", self.timeout) };
        finished
    }

    /// The same, but a program that exceeds its timeout is killed, and its standard error is returned as the
    /// error.
    pub fn finish_in_time(mut self) -> Result<Finished, String> {
        self.wait().ok_or_else(|| self.folder.stderr())
    }

    fn wait(&mut self) -> Option<Finished> {
        drop(self.child.stdin.take());
        let mut stdout = String::new();
        loop {
            match self.receive_line() {
                Ok(line) => stdout += &line,
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => return None,
            }
        }
        let status = loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                break status;
            }
            if self.started.elapsed() >= self.timeout {
                return None;
            }
            thread::sleep(Duration::from_millis(2));
        };
        self.reaped = true;
        let (pid, elapsed, folder) = (self.pid(), self.started.elapsed(), Arc::clone(&self.folder));
        Some(Finished { status, stdout, stderr: folder.stderr(), pid, elapsed, folder })
    }

    fn receive_line(&self) -> Result<String, RecvTimeoutError> {
        self.lines.recv_timeout(self.timeout.saturating_sub(self.started.elapsed()))
    }

    #[track_caller]
    fn next_line(&self) -> Option<String> {
        match self.receive_line() {
            Ok(line) => Some(line),
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("the program still runs after {:?}", self.timeout),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.reaped {
            // SAFETY: kill touches no memory. The child leads this group, and keeps its id until reaped.
            unsafe { libc::kill(-(self.pid() as i32), libc::SIGKILL) };
            let _ = self.child.wait();
        }
    }
}

/// A program that has ended. Its files last as long as this does.
#[derive(Debug)]
pub struct Finished {
    /// How it ended.
    pub status: ExitStatus,
    /// Its output, less the lines that the test read while it ran.
    pub stdout: String,
    /// Its standard error. HIP 7.2 warns there of leaked signals.
    pub stderr: String,
    /// The id of the process that was started.
    pub pid: u32,
    /// How long it ran.
    pub elapsed: Duration,
    folder: Arc<Folder>,
}

impl Finished {
    /// What the virtual GPU executed.
    pub fn ledger(&self) -> Ledger {
        Ledger::read(&self.folder.ledger())
    }

    /// What it wrote to [`Self::output_dir`].
    pub fn telemetry(&self) -> Telemetry {
        Telemetry::read_folder(&self.output_dir())
    }

    /// What it wrote to a folder in its working directory.
    pub fn telemetry_in(&self, folder: &str) -> Telemetry {
        Telemetry::read_folder(&self.work_dir().join(folder))
    }

    /// The output folder of a traced run that named no destination. The harness does not create it.
    pub fn output_dir(&self) -> PathBuf {
        self.folder.output()
    }

    /// Its working directory, which began empty.
    pub fn work_dir(&self) -> PathBuf {
        self.folder.work()
    }

    /// The lines of standard error that come from rocm-otel.
    pub fn messages(&self) -> Vec<&str> {
        self.stderr.lines().filter(|line| line.starts_with("rocm-otel")).collect()
    }
}
