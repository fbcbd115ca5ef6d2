//! Signals reach the command once, and the launcher ends as the command does.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, Stdio};

use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::run::BOTH_WAYS;
use crate::{Sandbox, finish};

/// Names the signals that it gets, exits with 7 on SIGUSR1, and gives up after a minute.
const LISTENER: &str =
    "for s in INT TERM HUP 40; do trap \"echo $s\" $s; done; trap 'exit 7' USR1; echo ready
    n=0; while [ $((n += 1)) -lt 3000 ]; do sleep 0.02 >/dev/null; done; echo timeout";

/// A launcher that supervises `LISTENER`.
struct Running {
    launcher: Child,
    said: Lines<BufReader<ChildStdout>>,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        command.args(["run", "sh", "-c", LISTENER]).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut launcher = command.spawn().unwrap();
        let said = BufReader::new(launcher.stdout.take().unwrap()).lines();
        let mut running = Self { launcher, said };
        running.expect("ready");
        running
    }

    /// With the launcher as the leader of a new terminal's session.
    fn on_terminal(sandbox: &Sandbox) -> (Self, PtyMaster) {
        let keyboard = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
        let terminal = nix::fcntl::open(
            &*ptsname_r(&keyboard).unwrap(),
            OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC,
            nix::sys::stat::Mode::empty(),
        );
        let mut command = sandbox.command("setsid");
        command.args(["--ctty", "env", "--default-signal", "rocm-otel"]).stdin(File::from(terminal.unwrap()));
        (Self::start(&mut command), keyboard)
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.launcher.id().cast_signed())
    }

    #[track_caller]
    fn expect(&mut self, line: &str) {
        assert_eq!(self.said.next().unwrap().unwrap(), line);
    }

    #[track_caller]
    fn stop(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
        assert_eq!(
            waitpid(self.pid(), Some(WaitPidFlag::WUNTRACED)),
            Ok(WaitStatus::Stopped(self.pid(), signal))
        );
    }

    /// Checks that the command heard nothing more.
    #[track_caller]
    fn end(mut self) {
        kill(self.pid(), Signal::SIGUSR1).unwrap();
        assert_eq!(self.said.map(Result::unwrap).collect::<Vec<_>>(), [""; 0]);
        assert_eq!(self.launcher.wait().unwrap().code(), Some(7));
    }
}

#[test]
fn signals_sent_to_the_launcher_reach_the_command() {
    let sandbox = Sandbox::new();
    let mut running = Running::start(sandbox.command("env").args(["--default-signal", "rocm-otel"]));
    for signal in ["TERM", "INT", "HUP", "40"] {
        sandbox.shell(&format!("kill -{signal} {}", running.pid())).success();
        running.expect(signal);
    }
    running.end();
}

#[test]
fn ctrl_c_reaches_the_command_once() {
    let sandbox = Sandbox::new();
    let (mut running, mut keyboard) = Running::on_terminal(&sandbox);
    // Held back, so that a second SIGINT could not merge with the first.
    running.stop(Signal::SIGSTOP);
    keyboard.write_all(b"\x03").unwrap();
    running.expect("INT");
    kill(running.pid(), Signal::SIGCONT).unwrap();
    running.end();
}

#[test]
fn a_hang_up_that_only_the_session_leader_hears_is_passed_on() {
    let sandbox = Sandbox::new();
    let (mut running, keyboard) = Running::on_terminal(&sandbox);
    drop(keyboard);
    running.expect("HUP");
    running.end();
}

#[test]
fn the_launcher_stops_and_continues_with_the_command() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("env");
    command.args(["--default-signal", "rocm-otel", "run", "sh", "-c", "echo $$; exec cat"]).process_group(0);
    let mut launcher =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut said = BufReader::new(launcher.stdout.take().unwrap()).lines();
    let child = said.next().unwrap().unwrap();
    let mut running = Running { launcher, said };
    running.stop(Signal::SIGTSTP);
    assert!(fs::read_to_string(format!("/proc/{child}/status")).unwrap().contains("(stopped)"));
    kill(running.pid(), Signal::SIGCONT).unwrap();
    assert!(running.launcher.wait().unwrap().success());
}

#[test]
fn killing_the_launcher_kills_the_command() {
    let sandbox = Sandbox::new();
    let mut running = Running::start(&mut sandbox.rocm_otel(&[]));
    running.launcher.kill().unwrap();
    assert!(running.said.next().is_none());
    running.launcher.wait().unwrap();
}

#[test]
fn the_launcher_dies_by_the_commands_signal_and_dumps_no_core() {
    let sandbox = Sandbox::new();
    for signal in [libc::SIGTERM, libc::SIGKILL, libc::SIGPIPE, libc::SIGABRT, 40] {
        let script =
            format!("ulimit -c $(ulimit -Hc); exec rocm-otel run sh -c 'ulimit -c 0; kill -{signal} $$'");
        let status = sandbox.shell(&script).status;
        assert_eq!((status.signal(), status.core_dumped()), (Some(signal), false));
    }
}

#[test]
fn the_command_inherits_ignored_and_blocked_signals() {
    let sandbox = Sandbox::new();
    for ignored in ["--default-signal", "--ignore-signal=PIPE,CHLD,HUP,INT"] {
        let state = |launcher: &str| {
            let mut command = sandbox.command("env");
            command.arg(ignored).args(launcher.split_whitespace()).args([
                "grep",
                "^Sig[BI]",
                "/proc/self/status",
            ]);
            // SAFETY: the closure makes one async-signal-safe call.
            unsafe { command.pre_exec(|| Ok(SigSet::from(Signal::SIGUSR2).thread_block()?)) };
            let ended = finish(&mut command);
            assert!(ended.status.success(), "{ended:?}");
            ended.stdout
        };
        assert_eq!(BOTH_WAYS.map(state), [state(""), state("")]);
    }
}
