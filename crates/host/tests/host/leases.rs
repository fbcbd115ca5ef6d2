//! Who reports on a device. Two monitors contend in one process just as they do in two.

use std::io::{Read, pipe};
use std::os::fd::AsRawFd;

use rocm_otel_config::DeviceMetrics::{Always, Auto, Off};
use rocm_otel_host::close_leases_after_fork;

use crate::machine::{MI210, Machine, collect};

#[test]
fn eight_monitors_count_the_energy_once_and_one_takes_over() {
    let machine = Machine::with_device(MI210);
    machine.set_joules(1000);
    let mut monitors: Vec<_> = (0..8).map(|_| machine.monitor(Auto)).collect();
    machine.set_joules(1040);
    assert_eq!(monitors.iter_mut().flat_map(collect).collect::<Vec<_>>(), ["hw.energy 40"]);

    monitors.remove(0);
    assert_eq!(monitors.iter_mut().flat_map(collect).collect::<Vec<_>>(), ["hw.energy 0"]);
    machine.set_joules(1045);
    assert_eq!(monitors.iter_mut().flat_map(collect).collect::<Vec<_>>(), ["hw.energy 5"]);
}

#[test]
fn always_and_off_take_no_lease() {
    let machine = Machine::with_device(MI210);
    machine.set_joules(1);
    let mut monitors = [Off, Always, Auto, Always].map(|mode| machine.monitor(mode));
    assert_eq!(monitors.each_mut().map(|monitor| collect(monitor).len()), [0, 1, 1, 1]);
}

#[test]
fn a_forked_child_lets_go_of_the_lock_and_its_parent_keeps_it() {
    let machine = Machine::with_device(MI210);
    machine.set_joules(1);
    let (mut holder, mut rival) = (machine.monitor(Auto), machine.monitor(Auto));
    let (mut from_child, to_parent) = pipe().unwrap();
    // SAFETY: the child makes only async-signal-safe calls, on descriptors and memory that it inherited.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            close_leases_after_fork();
            libc::write(to_parent.as_raw_fd(), b"!".as_ptr().cast(), 1);
            libc::sleep(60);
            libc::_exit(0);
        }
        child
    };
    assert!(child > 0);
    from_child.read_exact(&mut [0]).unwrap();
    let lock_files_of = |process: &str| {
        let descriptors = std::fs::read_dir(format!("/proc/{process}/fd")).unwrap().flatten();
        let files = descriptors.filter_map(|descriptor| std::fs::read_link(descriptor.path()).ok());
        files.filter(|file| file.starts_with(machine.root())).count()
    };
    let open = [lock_files_of("self"), lock_files_of(&child.to_string())];
    let reports = [collect(&mut rival).len(), collect(&mut holder).len()];
    // SAFETY: `child` is this test's own child, and has not been waited for.
    unsafe {
        libc::kill(child, libc::SIGKILL);
        libc::waitpid(child, std::ptr::null_mut(), 0);
    }
    assert_eq!((open, reports), ([1, 0], [0, 1]));
}
