//! The kernel's driver, its devices' permissions, and the GPUs that it describes.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{env, fs};

use itertools::Itertools;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, Gid, Group, access};
use rocm_otel_host::{Gpu, Topology};

use super::Finding;

const KFD: &str = "/dev/kfd";
const VISIBILITY: [&str; 4] =
    ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

pub fn kernel_release() -> String {
    fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default().trim().to_owned()
}

pub fn check() -> Vec<Finding> {
    let has_driver = Path::new("/sys/class/kfd/kfd/topology").exists();
    let mut found = vec![match (Device::inspect(KFD), has_driver) {
        (Device::Usable, _) => {
            let version = fs::read_to_string("/sys/module/amdgpu/version");
            let version = version.map_or_else(|_| "of the kernel".to_owned(), |text| text.trim().to_owned());
            Finding::fine(format!("{KFD} can be used, with amdgpu {version}"))
        }
        (Device::Absent, false) => Finding::problem(
            format!("There is no {KFD}, and no amdgpu driver with compute support is loaded"),
            "Install ROCm's driver, or load it with `sudo modprobe amdgpu`. `dmesg | grep amdgpu` says why it did not start.",
        ),
        (device, _) => Finding::problem(format!("{KFD} {}", device.problem()), device.advice(KFD)),
    }];
    if has_driver {
        found.extend(check_gpus(Topology::read().gpus(), Device::inspect));
    }
    let hiding = |name| Some(format!("{name}={} hides other GPUs from programs", env::var(name).ok()?));
    found.extend(VISIBILITY.into_iter().filter_map(hiding).map(Finding::note));
    found
}

fn check_gpus(gpus: &[Gpu], inspect: impl Fn(&str) -> Device) -> Vec<Finding> {
    if gpus.is_empty() {
        let advice =
            "In a container, pass in /dev/dri too. Otherwise `dmesg | grep -i kfd` says why none was added.";
        return vec![Finding::problem("The driver shows no GPU to this process", advice)];
    }
    let paths: Vec<_> =
        gpus.iter().map(|gpu| format!("/dev/dri/renderD{}", gpu.render_minor.unwrap_or(0))).collect();
    let any_usable = paths.iter().any(|path| inspect(path) == Device::Usable);
    let describe = |(gpu, path): (&Gpu, &String)| {
        let details = gpu.arch.iter().chain(&gpu.pci_address).join(", ");
        let name = format!("GPU {}: {} ({details})", gpu.index.unwrap_or(0), gpu.model);
        match inspect(path) {
            Device::Usable => Finding::fine(name),
            // A job is often given only some of a host's GPUs.
            device if any_usable => {
                Finding::note(format!("{name} is left out, since {path} {}", device.problem()))
            }
            device => Finding::problem(format!("{name}: {path} {}", device.problem()), device.advice(path)),
        }
    };
    gpus.iter().zip(&paths).map(describe).collect()
}

#[derive(Clone, PartialEq)]
enum Device {
    Usable,
    Absent,
    /// Only this group has permission to use it.
    ForGroup(String),
    Refused(Errno),
}

impl Device {
    /// Uses `access`, since opening a device would wake its GPU. `access` applies a container's rules too.
    fn inspect(path: &str) -> Self {
        match access(path, AccessFlags::R_OK | AccessFlags::W_OK) {
            Ok(()) => Self::Usable,
            Err(Errno::ENOENT) => Self::Absent,
            Err(Errno::EACCES) => {
                let id = fs::metadata(path).map_or(0, |file| file.gid());
                let group = Group::from_gid(Gid::from_raw(id)).ok().flatten();
                Self::ForGroup(group.map_or_else(|| id.to_string(), |group| group.name))
            }
            Err(why) => Self::Refused(why),
        }
    }

    fn problem(&self) -> String {
        match self {
            Self::ForGroup(group) => format!("is only for the group {group}"),
            Self::Refused(why) => format!("is refused: {}", why.desc()),
            Self::Absent | Self::Usable => "does not exist".to_owned(),
        }
    }

    fn advice(&self, path: &str) -> String {
        match self {
            Self::ForGroup(group) => format!(
                "Run `sudo usermod -aG {group} $USER` and log in again, or start the container with `--group-add {group}`."
            ),
            _ => format!("Start the container with `--device {path}`, or ask the scheduler for a GPU."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::findings::Level;
    use super::*;

    #[test]
    fn a_closed_gpu_is_a_problem_only_if_none_is_open() {
        let gpus = [128, 129].map(|minor| Gpu { render_minor: Some(minor), ..Gpu::unknown(1) });
        let closed = Device::ForGroup("render".into());
        let found =
            check_gpus(&gpus, |path| if path.ends_with('8') { Device::Usable } else { closed.clone() });
        assert_eq!([found[0].level, found[1].level], [Level::Fine, Level::Note]);
        let found = check_gpus(&gpus, |_| closed.clone());
        assert_eq!(found[0].level, Level::Problem);
        assert!(found[0].advice.as_ref().unwrap().contains("usermod -aG render"));
    }
}
