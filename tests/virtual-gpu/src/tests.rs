//! The device as a Rust program sees it. The test binary holds the entry points as if they were
//! preloaded, and each test runs again in a process of its own, since settings are read once.

use std::fs::{self, File};
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::driver::abi;

const DEVICE: &str = "/sys/class/drm/renderD128/device";
const STEP: &str = "VIRTUAL_GPU_TEST_STEP";

/// A state folder that is removed afterwards.
struct Scratch(PathBuf);

impl Scratch {
    fn new() -> Self {
        Self(std::env::temp_dir().join(format!("vgpu-{}-{}", std::process::id(), test_name())))
    }

    /// Runs the current test again, as `step`, and gives its standard error.
    fn run(&self, step: &str, settings: &[(&str, &str)]) -> String {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", &test_name(), "--nocapture"])
            .env_clear()
            .env(STEP, step)
            .env("VGPU_STATE_DIR", &self.0)
            .envs(settings.iter().copied())
            .output()
            .unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{errors}");
        errors.into()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn test_name() -> String {
    std::thread::current().name().unwrap().into()
}

fn step() -> Option<String> {
    std::env::var(STEP).ok()
}

fn on_machine(settings: &[(&str, &str)], test: impl FnOnce(&Path)) {
    match step() {
        Some(_) => test(Path::new(&std::env::var_os("VGPU_STATE_DIR").unwrap())),
        None => drop(Scratch::new().run("only", settings)),
    }
}

fn read(name: &str) -> String {
    fs::read_to_string(Path::new(DEVICE).join(name)).unwrap()
}

fn list(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn kfd_ioctl<T>(kfd: &File, number: u8, args: &mut T) {
    let request = u16::from_le_bytes([number, abi::IOCTL_TYPE]);
    // SAFETY: the tests pass each request its own arguments.
    assert_eq!(unsafe { libc::ioctl(kfd.as_raw_fd(), request.into(), std::ptr::from_mut(args)) }, 0);
}

fn allocate_vram(kfd: &File, size: u64) -> u64 {
    let flags = abi::ALLOC_VRAM;
    let mut args = abi::AllocMemory { va_addr: size, size, handle: 0, mmap_offset: 0, gpu_id: 41_000, flags };
    kfd_ioctl(kfd, abi::ALLOC_MEMORY_OF_GPU, &mut args);
    args.handle
}

#[test]
fn other_paths_create_nothing() {
    on_machine(&[], |state| {
        fs::read("/dev/null").unwrap();
        assert!(Path::new("/sys/devices/system/cpu").is_dir());
        assert!(!Path::new("/sys/class/drm_other").exists());
        assert!(!Path::new("/sys/bus/pci/devices/ffff:41:00.0").exists());
        assert!(!state.exists());
    });
}

#[test]
fn every_way_to_a_device_leads_to_the_same_files() {
    on_machine(&[("VGPU_GPUS", "2"), ("VGPU_PARTITIONS", "2")], |_| {
        let home = "/sys/devices/pci0000:42/0000:42:00.0";
        let drm = ["/sys/class/drm/renderD130/device", "/sys/class/drm/card2/device"];
        for way in [home, "/sys/bus/pci/devices/0000:42:00.0", drm[0], drm[1]].map(Path::new) {
            assert_eq!(fs::canonicalize(way).unwrap(), Path::new(home));
            assert_eq!(fs::read_to_string(way.join("unique_id")).unwrap(), "5eed000000000002\n");
            assert_eq!(fs::read_to_string(way.join("hwmon/hwmon1/power1_average")).unwrap(), "40000000\n");
        }
        assert_eq!(fs::read_link(drm[0]).unwrap(), Path::new("../../../0000:42:00.0"));
        assert_eq!(list("/sys/class/drm/renderD131/device"), ["drm"]);
        assert_eq!(list("/sys/class/kfd/kfd/topology/nodes"), ["0", "1", "2", "3", "4"]);
        assert!(fs::metadata("/dev/kfd").unwrap().file_type().is_char_device());
        assert_eq!(fs::write(format!("{home}/unique_id"), "0").unwrap_err().kind(), PermissionDenied);
    });
}

#[test]
fn overrides_replace_add_and_hide_files() {
    on_machine(&[], |state| {
        let planted = state.join("override/0");
        for (name, content) in [
            ("gpu_busy_percent", "77\n"),
            ("xgmi_hive_info/xgmi_hive_id", "5\n"),
            ("gpu_metrics", ""),
            ("ras", ""),
        ] {
            fs::create_dir_all(planted.join(name).parent().unwrap()).unwrap();
            fs::write(planted.join(name), content).unwrap();
        }
        assert_eq!([read("gpu_busy_percent"), read("xgmi_hive_info/xgmi_hive_id")], ["77\n", "5\n"]);
        for hidden in ["gpu_metrics", "ras/umc_err_count"].map(|name| Path::new(DEVICE).join(name)) {
            assert_eq!(File::open(&hidden).unwrap_err().kind(), NotFound);
            assert!(!hidden.exists());
        }
        let names = list(DEVICE);
        let listed =
            ["vendor", "xgmi_hive_info", "gpu_metrics", "ras"].map(|name| names.contains(&name.into()));
        assert_eq!(listed, [true, true, false, false]);

        fs::remove_dir_all(planted).unwrap();
        assert_eq!([read("gpu_busy_percent"), read("ras/umc_err_count")], ["0\n", "ue: 0\nce: 0\n"]);
    });
}

#[test]
fn memory_counts_across_processes_while_its_holder_lives() {
    let Some(step) = step() else { return drop(Scratch::new().run("parent", &[])) };
    let kfd = File::open("/dev/kfd").unwrap();
    let mut handle = allocate_vram(&kfd, 4096);
    if step == "child" {
        return assert_eq!(read("mem_info_vram_used"), "8192\n");
    }
    let same_machine = Scratch(std::env::var_os("VGPU_STATE_DIR").unwrap().into());
    for _ in 0..2 {
        same_machine.run("child", &[]);
        assert_eq!(read("mem_info_vram_used"), "4096\n");
    }
    kfd_ioctl(&kfd, abi::FREE_MEMORY_OF_GPU, &mut handle);
    assert_eq!(read("mem_info_vram_used"), "0\n");
}

#[test]
fn a_bad_setting_gets_one_message_and_no_device() {
    if step().is_some() {
        return (0..2).for_each(|_| assert!(File::open("/dev/kfd").is_err()));
    }
    for (name, value) in
        [("VGPU_GPUS", "x"), ("VGPU_LEDGER", "/dev/null/x"), ("VGPU_STATE_DIR", "/dev/null/x")]
    {
        let errors = Scratch::new().run("only", &[(name, value)]);
        assert!(
            errors.starts_with(&format!("virtual GPU: {name}")) && errors.lines().count() == 1,
            "{errors}"
        );
    }
}
