//! A network namespace with only a loopback device, for servers that can't be kept from listening everywhere.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::{env, io, mem, thread};

use rocm_otel_runtimes::available;

const INSIDE: &str = "ROCM_OTEL_TEST_OWN_NETWORK";

/// Returns a command that starts this program in a new namespace, or None if this is such a start. Nothing can
/// be downloaded there.
pub fn restart_in_own() -> io::Result<Option<Command>> {
    if env::var_os(INSIDE).is_some() {
        return start_loopback().map(|()| None);
    }
    let unshare = || {
        let mut command = Command::new("unshare");
        // SAFETY: it has no preconditions.
        if unsafe { libc::geteuid() } != 0 {
            command.args(["--user", "--map-root-user"]);
        }
        command.arg("--net").env(INSIDE, "1");
        command
    };
    if !unshare().arg("true").output()?.status.success() {
        return Err(io::Error::other("unshare can't make namespaces here"));
    }
    let mut command = unshare();
    command.arg(env::current_exe()?);
    Ok(Some(command))
}

/// Runs the current test again in a new namespace, and calls `body` only there.
pub fn test_in_own(body: impl FnOnce()) {
    match available(restart_in_own()) {
        None => {}
        Some(None) => body(),
        Some(Some(mut command)) => {
            let thread = thread::current();
            let name = thread.name().expect("this is not a test's thread");
            let output =
                command.args(["--exact", name, "--include-ignored", "--show-output"]).output().unwrap();
            let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success() && printed.contains(" 1 passed"), "{printed}");
            print!("{printed}");
        }
    }
}

fn start_loopback() -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    // SAFETY: all zeros are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as libc::c_short;
    // SAFETY: this ioctl only reads the `ifreq`.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
