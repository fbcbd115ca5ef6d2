//! What `/proc` says about processes, their namespaces and their control sockets.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use crate::wire::NAME_PREFIX;

/// A live process, as seen from here.
pub(crate) struct Process {
    pub(crate) pid: u32,
    pub(crate) uid: u32,
    /// What `getpid` returns inside it, which differs from `pid` in a container.
    own_pid: u32,
}

impl Process {
    /// A thread's id finds its process.
    pub(crate) fn find(id: u32) -> Option<Self> {
        let status = fs::read(format!("/proc/{id}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let numbers = |key| {
            let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
            line.split_whitespace().filter_map(|number| number.parse::<u32>().ok())
        };
        let pid = numbers("Tgid:").next()?;
        Some(Self {
            pid,
            uid: numbers("Uid:").nth(1)?,
            own_pid: numbers("NStgid:").next_back().unwrap_or(pid),
        })
    }

    pub(crate) fn all() -> io::Result<Vec<Self>> {
        let ids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Ok(ids.filter_map(Self::find).collect())
    }

    pub(crate) fn network_file(&self) -> String {
        format!("/proc/{}/ns/net", self.pid)
    }

    /// Identifies its network namespace, to which abstract sockets belong.
    pub(crate) fn network(&self) -> Option<u64> {
        fs::metadata(self.network_file()).ok().map(|file| file.ino())
    }

    /// The names of all control sockets in its network namespace.
    pub(crate) fn sockets_in_network(&self) -> io::Result<Vec<String>> {
        Ok(control_sockets(&fs::read(format!("/proc/{}/net/unix", self.pid))?))
    }

    /// Those of `names` that may be its own. Only connecting tells for sure.
    pub(crate) fn candidates<'a>(&self, names: &'a [String]) -> Vec<&'a str> {
        let prefix = format!("{NAME_PREFIX}{}/", self.own_pid);
        names.iter().map(String::as_str).filter(|name| name.starts_with(&prefix)).collect()
    }
}

/// The names of the control sockets in the content of `/proc/PID/net/unix`.
pub(crate) fn control_sockets(table: &[u8]) -> Vec<String> {
    let table = String::from_utf8_lossy(table);
    let names = table.lines().filter_map(|line| line.split_whitespace().nth(7)?.strip_prefix('@'));
    let mut names: Vec<_> = names.filter(|name| name.starts_with(NAME_PREFIX)).map(String::from).collect();
    names.sort();
    names.dedup();
    names
}

pub(crate) fn own_network() -> Option<u64> {
    fs::metadata("/proc/thread-self/ns/net").ok().map(|file| file.ino())
}

/// Whether `uid` is what the kernel reports for every user that this user namespace does not map.
pub(crate) fn is_unmapped_uid(uid: u32) -> bool {
    let read = |path| String::from_utf8(rocm_otel_preload::read_file(path, 4096).ok()?).ok();
    let overflow = read("/proc/sys/kernel/overflowuid").and_then(|id| id.trim().parse().ok());
    let maps_everyone = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    uid == overflow.unwrap_or(65534) && !read("/proc/self/uid_map").is_some_and(maps_everyone)
}
