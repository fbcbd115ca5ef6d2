//! The device's part of `/sys` and `/dev`, served from a tree of the same shape in the state folder.

mod amdgpu;
mod gpu_metrics;
mod overrides;
mod sensors;
mod topology;
mod tree;

use std::ffi::{CStr, CString, OsStr};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::machine::{Device, Machine};
use crate::shared::{self, Shared};
use crate::{Errno, settings};
use overrides::Overrides;
use sensors::Sensors;
use tree::Tree;

/// Folders whose whole content the device serves.
const OWNED: [&str; 6] = [
    "/dev/kfd",
    "/dev/dri",
    "/sys/class/drm",
    "/sys/class/kfd",
    "/sys/devices/virtual/kfd",
    "/sys/bus/pci/drivers/amdgpu",
];

/// Whether the device serves `path`. Creates nothing.
pub fn serves(path: &Path) -> bool {
    let entry_of = |folder: &str| path.strip_prefix(folder).ok()?.iter().next()?.to_str();
    let names_a_device = |entry: &str, name: fn(Device) -> String| {
        settings::get().is_some_and(|settings| settings.machine.devices().any(|device| name(device) == entry))
    };
    OWNED.iter().any(|folder| path.starts_with(folder))
        || entry_of("/sys/bus/pci/devices").is_some_and(|entry| names_a_device(entry, amdgpu::pci_address))
        || entry_of("/sys/devices")
            .is_some_and(|e| e.starts_with("pci") && names_a_device(e, amdgpu::pci_root))
        || entry_of("/sys/devices/platform").is_some_and(|entry| entry.starts_with("amdgpu_xcp_"))
}

/// What opening a served path gives.
pub enum Source {
    File(PathBuf),
    Rendered(Vec<u8>),
}

/// The file that stands for a served path.
pub fn locate(path: &Path) -> Result<PathBuf, Errno> {
    Ok(Mirror::get()?.find(path)?.place())
}

/// The folder whose entries stand for those of a served one.
pub fn listing(path: &Path) -> Result<PathBuf, Errno> {
    let mirror = Mirror::get()?;
    let found = mirror.find(path)?;
    if let Some((device, name)) = &found.in_device
        && let Some(merged) = Overrides::new(mirror.state_dir, *device).merge(name, &found.in_tree)
    {
        return merged.publish(mirror.state_dir).map_err(|_| libc::EIO);
    }
    Ok(found.place())
}

pub fn source(path: &Path) -> Result<Source, Errno> {
    let found = Mirror::get()?.find(path)?;
    if let (None, Some((device, name))) = (&found.planted, &found.in_device) {
        let render = |sensors: &Sensors| {
            amdgpu::live_files(*device, sensors).into_iter().find(|(live, _)| name == Path::new(live))
        };
        if render(&Sensors::default()).is_some() {
            let sensors = Sensors::read(Shared::get().ok_or(libc::EIO)?, *device);
            return render(&sensors).map(|(_, content)| Source::Rendered(content)).ok_or(libc::EIO);
        }
    }
    Ok(Source::File(found.place()))
}

/// A served path without its links, as the program would know it on a real host.
pub fn canonical(path: &Path) -> Result<PathBuf, Errno> {
    let mirror = Mirror::get()?;
    let found = mirror.find(path)?;
    let resolved = resolve(&found.in_tree);
    fs::metadata(found.place()).map_err(|error| error.raw_os_error().unwrap_or(libc::EIO))?;
    // Only device nodes lead out of the tree, and on a real host they are no links.
    Ok(resolved.strip_prefix(&mirror.root).map_or_else(|_| path.into(), |inside| Path::new("/").join(inside)))
}

/// The tree on disk.
struct Mirror {
    machine: Machine,
    state_dir: &'static Path,
    /// Stands for `/`.
    root: PathBuf,
}

/// Where a served path leads.
struct Found {
    in_tree: PathBuf,
    /// The device in whose folder it is, and its name from there.
    in_device: Option<(Device, PathBuf)>,
    /// The override that takes its place.
    planted: Option<PathBuf>,
}

impl Found {
    fn place(self) -> PathBuf {
        self.planted.unwrap_or(self.in_tree)
    }
}

impl Mirror {
    /// The first call writes the tree, or says why it can't.
    fn get() -> Result<&'static Self, Errno> {
        static MIRROR: OnceLock<Option<Mirror>> = OnceLock::new();
        let publish = || {
            let (machine, state_dir) = (settings::get()?.machine, shared::dir::get()?);
            let mut tree = Tree::default();
            topology::add(&mut tree, machine);
            amdgpu::add(&mut tree, machine);
            let root =
                tree.publish(state_dir).map_err(|error| shared::dir::print_error(state_dir, error)).ok()?;
            Some(Self { machine, state_dir, root })
        };
        MIRROR.get_or_init(publish).as_ref().ok_or(libc::ENOENT)
    }

    fn find(&self, path: &Path) -> Result<Found, Errno> {
        let mut in_tree = self.root.clone();
        in_tree.as_mut_os_string().push(path);
        let resolved = resolve(&in_tree);
        let in_device = self.machine.devices().find_map(|device| {
            Some((device, resolved.strip_prefix(self.root.join(amdgpu::folder(device))).ok()?.to_owned()))
        });
        let planted = match &in_device {
            Some((device, name)) => Overrides::new(self.state_dir, *device).find(name, &in_tree)?,
            None => None,
        };
        Ok(Found { in_tree, in_device, planted })
    }
}

/// Follows links as far as `place` exists, since an override may add what the tree lacks.
fn resolve(place: &Path) -> PathBuf {
    real_path(place).unwrap_or_else(|| match (place.parent(), place.file_name()) {
        (Some(parent), Some(name)) => resolve(parent).join(name),
        _ => place.into(),
    })
}

/// Unlike `fs::canonicalize`, it works while `malloc` fails.
fn real_path(place: &Path) -> Option<PathBuf> {
    let (place, mut real) = (CString::new(place.as_os_str().as_bytes()).ok()?, [0; libc::PATH_MAX as usize]);
    // SAFETY: the buffer has the size that `realpath` asks for, and holds a C string if that succeeds.
    unsafe {
        let found = libc::realpath(place.as_ptr(), real.as_mut_ptr());
        (!found.is_null()).then(|| OsStr::from_bytes(CStr::from_ptr(found).to_bytes()).into())
    }
}
