//! Unpacks packages of Debian's development suites into the cache, with all that they need down to glibc.
//!
//! apt runs on lists and state of its own, so this needs no root and changes nothing on the machine.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{cache, tool};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// For machines whose apt knows no mirror of Debian, such as Ubuntu.
const MIRROR_VARIABLE: &str = "ROCM_OTEL_DEBIAN_MIRROR";

/// What to unpack.
#[derive(Debug)]
pub struct Selection<'a> {
    /// `sid` or `experimental`.
    pub suite: &'a str,
    /// Unpacked with their dependencies.
    pub packages: &'a [&'a str],
    /// Unpacked without them.
    pub bare_packages: &'a [&'a str],
    /// A package and the upstream version that it must have: these suites move.
    pub required_version: Option<(&'a str, &'a str)>,
}

/// Returns a folder that holds the selection's files as `/` would.
pub fn unpack(name: &str, selection: &Selection) -> Result<PathBuf> {
    unpack_and(name, selection, |_| Ok(()))
}

/// The same, where `finish` has the last word on the folder before it counts as complete.
pub fn unpack_and(name: &str, selection: &Selection, finish: fn(&Path) -> Result<()>) -> Result<PathBuf> {
    cache::entry(name, &format!("{selection:?}"), |root| {
        let state = root.join("apt");
        let config = configure_apt(&state)?;
        let archives = state.join("cache/archives");
        let apt = |args: &[&str], packages: &[&str]| {
            let mut command = apt_get()?;
            command.arg("-qq").arg("-c").arg(&config).current_dir(&archives);
            tool::capture(command.args(args).args(packages))
        };
        let Selection { suite, packages, bare_packages, required_version } = *selection;
        eprintln!("Fetching {} from Debian {suite} into {}", packages[0], root.display());
        apt(&["update", "--error-on=any"], &[])?;
        apt(&["install", "--download-only", "--no-install-recommends", "-t", suite], packages)?;
        if !bare_packages.is_empty() {
            apt(&["download", "-t", suite], bare_packages)?;
        }

        let mut debs = fs::read_dir(&archives)?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
        debs.retain(|path| path.extension().is_some_and(|extension| extension == "deb"));
        if let Some((package, wanted)) = required_version {
            let found = debs.iter().find_map(|deb| upstream_version(deb, package)).unwrap_or("none");
            ensure!(found == wanted, "Debian {suite} has version {found} of {package}, not {wanted}");
        }
        for deb in debs {
            tool::capture(tool::require("dpkg-deb", "dpkg")?.arg("--extract").arg(deb).arg(root))?;
        }
        // LLVM has the RUNPATH `$ORIGIN/../lib`, which stops a program's RPATH from serving its needs.
        symlink("x86_64-linux-gnu", root.join("usr/lib/lib"))?;
        fs::remove_dir_all(&state).context("can't remove the downloaded packages")?;
        finish(root)
    })
}

fn apt_get() -> Result<Command> {
    tool::require("apt-get", "apt, which fetches Debian's packages")
}

/// Writes a configuration that overrides only where apt keeps things, so that proxies still apply.
fn configure_apt(state: &Path) -> Result<PathBuf> {
    let mirror = mirror()?;
    ensure!(Path::new(KEYRING).exists(), "{KEYRING} is missing: install debian-archive-keyring");
    for folder in ["lists/partial", "cache/archives/partial", "empty"] {
        fs::create_dir_all(state.join(folder))?;
    }
    let sources = ["sid", "experimental"]
        .map(|suite| format!("deb [signed-by={KEYRING} target=Packages] {mirror} {suite} main\n"));
    fs::write(state.join("sources.list"), sources.concat())?;
    fs::write(state.join("status"), "")?;
    let config = state.join("apt.conf");
    let state = state.display();
    // The machine's hooks act on its own lists. A mirror may lag by more than the week for which these
    // suites' signed indexes are valid. As root, apt would download as a user who can't enter the cache.
    let text = format!(
        r#"#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Architectures;
Dir::Etc::SourceList "{state}/sources.list";
Dir::Etc::SourceParts "{state}/empty";
Dir::Etc::Preferences "{state}/preferences";
Dir::Etc::PreferencesParts "{state}/empty";
Dir::State "{state}";
Dir::State::Lists "{state}/lists";
Dir::State::Status "{state}/status";
Dir::Cache "{state}/cache";
Dir::Cache::Archives "{state}/cache/archives";
Dir::Log "{state}";
Acquire::Check-Valid-Until "false";
Acquire::Retries "3";
APT::Sandbox::User "root";
"#
    );
    fs::write(&config, text)?;
    Ok(config)
}

fn mirror() -> Result<String> {
    // Without release information, this works before the first `apt-get update`.
    if let Some(mirror) = std::env::var(MIRROR_VARIABLE).ok().filter(|mirror| !mirror.is_empty()) {
        return Ok(mirror);
    }
    let format = "$(REPO_URI) $(RELEASE) $(COMPONENT)";
    let sources = tool::capture(apt_get()?.args(["indextargets", "--no-release-info", "--format", format]))?;
    let os_release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let mirror = debian_mirror(&sources, &os_release).map(str::to_owned);
    mirror.with_context(|| format!("apt knows no mirror of Debian: set {MIRROR_VARIABLE} to the URL of one"))
}

/// Picks the source of the machine's own release, if that is Debian. Other vendors' repositories use the
/// same suite names, so one that also serves `-updates` is preferred.
fn debian_mirror<'a>(sources: &'a str, os_release: &str) -> Option<&'a str> {
    let field = |key| os_release.lines().find_map(|line| Some(line.strip_prefix(key)?.trim_matches('"')));
    if field("ID=")? != "debian" {
        return None;
    }
    let serving = |suite: &str| {
        sources.lines().find_map(|line| line.strip_suffix(" main")?.strip_suffix(suite)?.strip_suffix(' '))
    };
    let suites = || field("VERSION_CODENAME=").into_iter().chain(["stable", "testing", "unstable", "sid"]);
    suites().find_map(|suite| serving(&format!("{suite}-updates"))).or_else(|| suites().find_map(serving))
}

/// Reads `7.2.4` from `libamdhip64-7_7.2.4-1~exp2_amd64.deb`, if that is the file of `package`.
fn upstream_version<'a>(deb: &'a Path, package: &str) -> Option<&'a str> {
    let rest = deb.file_name()?.to_str()?.strip_prefix(package)?.strip_prefix('_')?;
    rest.split(['-', '+', '~', '_']).next()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCES: &str = "http://vendor.test/ bookworm main\n\
        http://mirror.test/security/ bookworm-security main\n\
        http://mirror.test/debian/ bookworm main\n\
        http://mirror.test/debian/ bookworm-updates main\n";

    #[test]
    fn the_mirror_is_the_one_that_serves_debian_itself() {
        let mirror = debian_mirror(SOURCES, "VERSION_CODENAME=bookworm\nID=debian\n");
        assert_eq!(mirror, Some("http://mirror.test/debian/"));
    }

    #[test]
    fn another_distributions_mirror_is_not_asked_for_sid() {
        assert_eq!(
            debian_mirror("http://mirror.test/ noble main", "ID=ubuntu\nVERSION_CODENAME=noble"),
            None
        );
    }

    #[test]
    fn the_version_comes_from_the_named_package_alone() {
        let deb = Path::new("/x/libamdhip64-7_7.2.4+dfsg-1~exp2_amd64.deb");
        assert_eq!(upstream_version(deb, "libamdhip64-7"), Some("7.2.4"));
        assert_eq!(upstream_version(deb, "libamdhip64"), None);
    }
}
