//! What a signal would do to this process.

use std::ffi::c_int;
use std::fs;
use std::path::PathBuf;

use rocm_otel_preload::{StdioPlaceholders, read_file};

/// Whether `signal`, sent by another process, would end this one without running any of its code.
pub fn is_fatal(signal: c_int) -> bool {
    let read =
        |path: PathBuf| String::from_utf8_lossy(&read_file(path, u64::MAX).unwrap_or_default()).into_owned();
    let dies_of_it = |thread: PathBuf| {
        let status = read(thread.join("status"));
        let lacks = |field: &str| {
            let mask = status
                .lines()
                .find_map(|line| u64::from_str_radix(line.strip_prefix(field)?.trim(), 16).ok());
            mask.is_some_and(|mask| (1..=64).contains(&signal) && mask >> (signal - 1) & 1 == 0)
        };
        // While a thread is in `sigwait`, the kernel shows what it waits for as not blocked.
        ["SigBlk:", "SigIgn:", "SigCgt:"].into_iter().all(lacks)
            && !read(thread.join("syscall")).starts_with(&format!("{} ", libc::SYS_rt_sigtimedwait))
    };
    let _placeholders = StdioPlaceholders::hold();
    let mut threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    // The first process of a PID namespace can't be killed from inside that namespace.
    std::process::id() != 1 && (signal == libc::SIGKILL || threads.any(|thread| dies_of_it(thread.path())))
}
