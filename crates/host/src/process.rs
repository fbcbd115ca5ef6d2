//! The identity of this process, its host and its container.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use crate::files;

/// A random UUID, new at each call, that does not depend on the application's random state.
pub fn instance_id() -> String {
    // Forked children share the hasher's random keys, so the process and the time tell them apart.
    let half = || u128::from(RandomState::new().hash_one((std::process::id(), SystemTime::now())));
    let (version, variant) = (4 << 76, 2 << 62);
    let uuid = (half() << 64 | half()) & !(15 << 76 | 3 << 62) | version | variant;
    let mut text = format!("{uuid:032x}");
    for position in [20, 16, 12, 8] {
        text.insert(position, '-');
    }
    text
}

/// The file name of the program.
pub fn executable_name(root: &Path) -> Option<String> {
    let file_name = |path: &Path| Some(files::label(&path.file_name()?.to_string_lossy()));
    let name = file_name(&std::fs::read_link(root.join("proc/self/exe")).ok()?)?;
    let name = name.trim_end_matches(" (deleted)");
    let is_loader =
        name == "ld.so" || (name.starts_with("ld-") && name.contains(".so")) || name.starts_with("ld64.so");
    if !is_loader {
        return Some(name.to_owned());
    }
    // `ld.so [OPTION]... PROGRAM`: the kernel knows only of the loader.
    let command = files::bytes(&root.join("proc/self/cmdline")).ok()?;
    let mut words = command.split(|byte| *byte == 0).skip(1);
    loop {
        match words.next()? {
            b"--library-path"
            | b"--preload"
            | b"--audit"
            | b"--argv0"
            | b"--inhibit-rpath"
            | b"--glibc-hwcaps-prepend"
            | b"--glibc-hwcaps-mask" => drop(words.next()),
            option if option.starts_with(b"--") => {}
            program => return file_name(Path::new(OsStr::from_bytes(program))),
        }
    }
}

pub fn host_name() -> Option<String> {
    let name = nix::unistd::gethostname().ok().filter(|name| !name.is_empty())?;
    Some(files::label(&name.to_string_lossy()))
}

/// Whether the process's files may be those of an image. Python's `HostResourceDetector` must agree.
pub fn in_container(root: &Path, env: &impl Fn(&str) -> Option<String>) -> bool {
    const VARIABLES: [&str; 2] = ["KUBERNETES_SERVICE_HOST", "container"];
    const MARKER_FILES: [&str; 3] = [".dockerenv", "run/.containerenv", ".singularity.d"];
    // A layered or packed file system, or a folder that is mounted as the root. The last mount there is on top.
    let root_is_image = || {
        let mounts = files::text(&root.join("proc/self/mountinfo"))?;
        let line = mounts.lines().rfind(|line| line.split(' ').nth(4) == Some("/"))?;
        let (source, kind) = (line.split(' ').nth(3)?, line.split_once(" - ")?.1.split(' ').next()?);
        Some(kind.contains("overlay") || kind.contains("squash") || source != "/" && kind != "btrfs")
    };
    VARIABLES.iter().any(|variable| env(variable).is_some())
        || MARKER_FILES.iter().any(|mark| root.join(mark).exists())
        || root_is_image() == Some(true)
        || container_id(root, true).is_some()
}

/// Whether the pod has its node's network, and so its host name. The kubelet says so at the top of this file.
pub fn has_host_network(root: &Path) -> bool {
    let hosts = files::text(&root.join("etc/hosts")).unwrap_or_default();
    hosts.lines().next().is_some_and(|line| line.contains("(host network)"))
}

pub fn host_id(root: &Path) -> Option<String> {
    let mut ids =
        ["etc/machine-id", "var/lib/dbus/machine-id"].iter().filter_map(|file| files::text(&root.join(file)));
    ids.find(|id| is_hex(id, 32))
}

/// The processor, as the semantic conventions spell it.
pub fn host_arch() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64",
        other => other,
    }
}

pub fn container_id(root: &Path, in_pod: bool) -> Option<String> {
    let id_in =
        |path: &str| path.rsplit(['/', '-', '.', ':']).find(|part| is_hex(part, 64)).map(str::to_owned);
    let from_cgroup = || files::text(&root.join("proc/self/cgroup"))?.lines().find_map(id_in);
    // A cgroup namespace hides the id, but Docker and Podman mount this file from a folder named after
    // it. Under Kubernetes that folder is the pod's sandbox, which is another container.
    let from_mounts = || {
        files::text(&root.join("proc/self/mountinfo"))?.lines().find_map(|line| {
            let mut fields = line.split(' ').skip(3);
            let (source, target) = (fields.next()?, fields.next()?);
            id_in(source).filter(|_| target == "/etc/hostname" && source.contains("containers/"))
        })
    };
    from_cgroup().or_else(|| if in_pod { None } else { from_mounts() })
}

/// The pod's uid, from a cgroup such as `kubepods-burstable-pod<uid>.slice` or the kubelet's mounts.
pub fn pod_uid(root: &Path) -> Option<String> {
    let uid_after = |file: &str, mark: &str| {
        let text = files::text(&root.join(file))?;
        text.split(mark).skip(1).find_map(|rest| {
            let uid = rest.get(..36)?.replace('_', "-");
            is_hex(&uid.replace('-', ""), 32).then_some(uid)
        })
    };
    uid_after("proc/self/cgroup", "pod").or_else(|| uid_after("proc/self/mountinfo", "/pods/"))
}

pub fn pod_namespace(root: &Path) -> Option<String> {
    files::text(&root.join("var/run/secrets/kubernetes.io/serviceaccount/namespace"))
        .map(|name| files::label(&name))
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
