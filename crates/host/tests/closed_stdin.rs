//! A host that has closed its standard input. The descriptor table is the process's, so this test has its own.

use std::io::Error;
use std::sync::Barrier;
use std::{fs, thread};

use rocm_otel_host::Topology;

#[test]
fn a_closed_standard_stream_never_leads_to_a_file_or_folder_that_is_being_read() {
    let root = tempfile::tempdir().unwrap();
    let node = root.path().join("sys/class/kfd/kfd/topology/nodes/0");
    fs::create_dir_all(&node).unwrap();
    fs::write(node.join("properties"), "simd_count 4\n").unwrap();
    let step = Barrier::new(2);
    let reached = thread::scope(|scope| {
        let reader = scope.spawn(|| {
            // As a thread first allocates, glibc may open a file of its own.
            let count = || Topology::read_under(root.path()).gpus().len();
            count();
            step.wait();
            step.wait();
            assert!((0..2_000).all(|_| count() == 1));
        });
        step.wait();
        // SAFETY: nothing in this process uses its standard input.
        unsafe { libc::close(0) };
        step.wait();
        let mut reached = 0;
        while !reader.is_finished() {
            // SAFETY: the buffer has room for the byte.
            let result = unsafe { libc::pread(0, [0_u8].as_mut_ptr().cast(), 1, 0) };
            reached += u32::from(result >= 0 || Error::last_os_error().raw_os_error() != Some(libc::EBADF));
        }
        reached
    });
    assert_eq!(reached, 0);
}
