//! A server's process.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{io, thread};

use anyhow::{Result, bail, ensure};
use tempfile::TempDir;

use crate::{Port, eventually};

/// Warnings that do not indicate a problem with the data.
const HARMLESS: [&str; 2] = ["exiting gracefully", "ui assets not embedded"];

/// A running server. Dropping it kills it, and in a failing test prints the end of its log.
#[derive(Debug)]
pub struct Server {
    name: String,
    child: Child,
    folder: TempDir,
    ports: BTreeSet<SocketAddr>,
}

impl Server {
    /// Starts it in a new folder that holds `files`, with no variable but the command's own, and waits until
    /// it listens on `ports`.
    pub(crate) fn start(command: &mut Command, files: &[(&str, String)], ports: &[&Port]) -> Result<Self> {
        let folder = TempDir::with_prefix("rocm-otel-server-")?;
        for (name, content) in files {
            fs::write(folder.path().join(name), content)?;
        }
        let log = File::create(folder.path().join("log"))?;
        let own: Vec<_> = command
            .get_envs()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
            .collect();
        command.env_clear().envs(own).current_dir(&folder);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // SAFETY: prctl is async-signal-safe, and the closure touches no memory.
        unsafe {
            command.pre_exec(|| match libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            });
        }
        let name = command.get_program().to_string_lossy().into_owned();
        let ports = ports.iter().map(|port| port.address).collect();
        let mut server = Self { name, child: command.spawn()?, folder, ports };
        let ended = eventually(|| match server.child.try_wait()? {
            None if server.listeners()? == server.ports => Ok(None),
            None => bail!("it listens on {:?}", server.listeners()?),
            ended => Ok(ended),
        });
        match ended {
            Ok(None) => Ok(server),
            Ok(Some(status)) => bail!("{} ended ({status}):\n{}", server.name, server.log()),
            Err(error) => bail!("{} does not listen as told ({error}):\n{}", server.name, server.log()),
        }
    }

    /// The id of its process.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("log")).unwrap_or_default()).into_owned()
    }

    /// Shuts it down gracefully, so that it delivers the data that it holds. Fails if it has logged a warning
    /// or an error, or if it has a socket that is neither a port of its own nor a connection on loopback.
    pub fn stop(mut self) -> Result<()> {
        self.check_sockets()?;
        // SAFETY: kill touches no memory, and the id is the child's until it is reaped.
        unsafe { libc::kill(self.pid() as i32, libc::SIGTERM) };
        let status = eventually(|| self.child.try_wait()?.ok_or_else(|| anyhow::anyhow!("it still runs")))?;
        let log = self.log();
        ensure!(status.success(), "{} failed ({status}):\n{log}", self.name);
        let levels = ["\twarn\t", "\terror\t", "level=WARN", "level=ERROR"];
        let is_complaint = |line: &&str| {
            levels.iter().any(|level| line.contains(level)) && !HARMLESS.iter().any(|it| line.contains(it))
        };
        let complaints: Vec<_> = log.lines().filter(is_complaint).collect();
        ensure!(
            complaints.is_empty(),
            "{} complained:\n{}",
            self.name,
            complaints[..complaints.len().min(3)].join("\n")
        );
        Ok(())
    }

    /// Fails unless it listens on its own ports alone, and all its connections are to 127.0.0.1.
    pub fn check_sockets(&self) -> Result<()> {
        let listeners = self.listeners()?;
        ensure!(listeners.is_subset(&self.ports), "{} listens on {listeners:?}", self.name);
        Ok(())
    }

    /// Where it listens. Fails if it has any other socket than a TCP connection to 127.0.0.1.
    fn listeners(&self) -> Result<BTreeSet<SocketAddr>> {
        const LISTENING: &str = "0A";
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid()))?.flatten();
        let own: BTreeSet<_> = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
        let mut listeners = BTreeSet::new();
        for table in ["tcp", "tcp6", "udp", "udp6"] {
            for line in fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default().lines() {
                let fields: Vec<_> = line.split_whitespace().collect();
                let [_, local, remote, state, _, _, _, _, _, inode, ..] = fields[..] else { continue };
                if !own.contains(Path::new(&format!("socket:[{inode}]"))) {
                    continue;
                }
                match (table, state, address(local), address(remote)) {
                    ("tcp", LISTENING, Some(local), _) => listeners.extend([local]),
                    ("tcp", _, _, Some(remote)) if remote.ip() == Ipv4Addr::LOCALHOST => {}
                    _ => bail!("{} has a {table} socket: {line}", self.name),
                }
            }
        }
        Ok(listeners)
    }
}

/// Reads an IPv4 address as `/proc/net` has it.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    Some((u32::from_str_radix(host, 16).ok()?.to_ne_bytes(), u16::from_str_radix(port, 16).ok()?).into())
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "The log of {} ends:\n{}",
                self.name,
                lines[lines.len().saturating_sub(3)..].join("\n")
            );
        }
    }
}
