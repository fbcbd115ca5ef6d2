//! What the exporter must survive, and leave alone, in its host. Each test has its own process.

use std::fs;
use std::os::fd::AsRawFd;
use std::time::Duration;

use rocm_otel_config::{ExportSettings, Protocol, Signal};

use crate::files::{to_folder, written_ids};
use crate::receiver::Receiver;
use crate::support::*;

/// A write that passes this limit stops partway and then fails, as on a full disk.
#[test]
fn the_file_size_limit_neither_kills_nor_tears_a_line() {
    if child_argument().is_none() {
        return run_child("", &[]);
    }
    let limit = libc::rlimit { rlim_cur: 20_000, rlim_max: 20_000 };
    // SAFETY: the pointer is to a valid `rlimit`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
    let folder = tempfile::tempdir().unwrap();
    let exporter = start(&to_folder(folder.path()));
    exporter.spans(batch(1..501));
    exporter.spans(named_batch(900..901, &"k".repeat(30_000)));
    exporter.spans(batch(501..601));
    assert_eq!(outcome(&exporter.shutdown(snapshot(9, vec![]), distant_deadline())), (600, 1));
    assert_eq!(written_ids(folder.path()), ids(1..601));
}

fn descriptors() -> Vec<i32> {
    // SAFETY: asking for the flags of any number is harmless.
    (3..1024).filter(|&fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } >= 0).collect()
}

#[test]
fn descriptors_that_the_host_takes_over_are_left_alone() {
    let Some(origin) = child_argument() else {
        let receiver = Receiver::up();
        run_child(&receiver.origin, &[]);
        return assert_eq!(receiver.span_ids(), ids(1..41));
    };
    for (protocol, first) in [(Protocol::Grpc, 1), (Protocol::HttpProtobuf, 21)] {
        let (folder, precious) = (tempfile::tempdir().unwrap(), tempfile::tempfile().unwrap());
        let before = descriptors();
        let exporter =
            start(&ExportSettings { output: Some(folder.path().into()), ..to_endpoint(&origin, protocol) });
        exporter.spans(batch(first..first + 10));
        exporter.metrics(snapshot(5, vec![]));
        assert!(exporter.flush(distant_deadline()));

        let taken: Vec<_> = descriptors().into_iter().filter(|fd| !before.contains(fd)).collect();
        assert_eq!(taken.len(), 2, "a socket for each signal");
        for &fd in &taken {
            // SAFETY: the exporter is idle, and promises to notice that the number changed hands.
            unsafe {
                assert_eq!(libc::fcntl(fd, libc::F_GETFD), libc::FD_CLOEXEC);
                assert_eq!(libc::dup2(precious.as_raw_fd(), fd), fd);
            }
        }
        exporter.spans(batch(first + 10..first + 20));
        assert_eq!(outcome(&exporter.shutdown(snapshot(9, vec![]), distant_deadline())), (20, 0));
        eventually(|| exporter_threads().is_empty());
        assert_eq!(precious.metadata().unwrap().len(), 0);
        assert_eq!(descriptors().into_iter().filter(|fd| !before.contains(fd)).collect::<Vec<_>>(), taken);
    }
}

/// The `status` file of each of the exporter's threads.
fn exporter_threads() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let statuses = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
    statuses.filter(|status| status.starts_with("Name:\trocm-otel-")).collect()
}

fn field(status: &str, name: &str) -> String {
    status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().to_owned()
}

#[test]
fn idle_threads_sleep_and_take_no_signals() {
    let Some(origin) = child_argument() else {
        return run_child(&Receiver::up().origin, &[]);
    };
    let mut settings = to_endpoint(&origin, Protocol::Grpc);
    let mut profiles_only = no_destination();
    profiles_only.endpoints[Signal::Profiles] = settings.endpoints[Signal::Profiles].take();
    let exporter = start(&settings);
    exporter.spans(batch(1..11));
    exporter.metrics(snapshot(5, vec![]));
    assert!(exporter.flush(distant_deadline()));
    assert_eq!(exporter_threads().len(), 2);
    let exporter = start(&profiles_only);
    exporter.profile(crate::profiles::profile(0..3, 1));
    assert!(exporter.flush(distant_deadline()));
    let switches = || {
        exporter_threads().iter().map(|status| field(status, "voluntary_ctxt_switches:")).collect::<Vec<_>>()
    };
    eventually(|| {
        let before = switches();
        std::thread::sleep(Duration::from_millis(1200));
        before == switches()
    });
    assert_eq!(exporter_threads().len(), 3);
    for status in exporter_threads() {
        assert!(field(&status, "State:").starts_with('S'));
        let blocked = u64::from_str_radix(&field(&status, "SigBlk:"), 16).unwrap();
        assert!(
            [libc::SIGINT, libc::SIGTERM, libc::SIGPIPE]
                .iter()
                .all(|signal| blocked >> (signal - 1) & 1 == 1)
        );
    }
}
