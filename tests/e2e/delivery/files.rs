//! The output folder: private, within its cap, and on a disk that fills up.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rocm_otel_harness::{Hip, Run, on_each_hip};

use super::{assert_kernels_balance, messages_with};
use crate::workload::{WorkloadCommands, with_long_timeouts, workload};

on_each_hip!(files_are_private_and_rotate_under_their_cap, a_full_disk_costs_only_the_lines_that_meet_it);

fn files_are_private_and_rotate_under_their_cap(hip: &Hip) {
    const CAP: u64 = 1 << 20;
    let program = hip.program("workload").path;
    let run = Run::new("sh").args(["-c", r#"umask 0 && exec "$@""#, "sh"]).arg(program).arg("start");
    let run = with_long_timeouts(run).args(["mixed 500", "flush 60000"].repeat(6)).launched(&[]);
    let finished = run.env("ROCM_OTEL_OUTPUT_LIMIT", "1MiB").succeed();

    let folder = finished.output_dir();
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let (mut sizes, files) = (Vec::new(), fs::read_dir(&folder).unwrap());
    for file in files.map(Result::unwrap) {
        let metadata = file.metadata().unwrap();
        assert_eq!(metadata.permissions().mode() & 0o777, 0o600, "{file:?}");
        sizes.extend(file.path().extension().filter(|&end| end == "jsonl").map(|_| metadata.len()));
    }
    assert!(sizes.len() > 6 && (CAP / 2..=CAP).contains(&sizes.iter().sum()), "{sizes:?}");
    assert_eq!(messages_with(&finished, "oldest files").len(), 1, "{}", finished.stderr);
    let telemetry = finished.telemetry();
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 3000.0);
    assert!((100..3000).contains(&telemetry.of_type("kernel").len()));
    Run::rocm_otel().without_gpu().arg("report").arg(folder).succeed();
}

fn a_full_disk_costs_only_the_lines_that_meet_it(hip: &Hip) {
    let folder = tempfile::tempdir().unwrap();
    let full = folder.path().join("full");
    let run = workload(hip, &[]).preload(hip.plugin("full_disk")).env("FULL_DISK", &full);
    let mut program = run.spawn();
    program.execute(&["mixed 10", "flush 60000"]);
    fs::write(&full, "").unwrap();
    for _ in 0..3 {
        program.execute(&["mixed 100"]);
        assert_ne!(program.ask("flush 60000"), 0);
    }
    fs::remove_file(&full).unwrap();
    program.execute(&["mixed 20"]);

    // Reading the folder fails on any line that is not whole.
    let finished = program.succeed();
    let telemetry = finished.telemetry();
    assert_kernels_balance(&telemetry, &finished);
    assert_eq!(
        (telemetry.of_type("kernel").len(), telemetry.record_counts().get("kernel", "lost")),
        (30, 300)
    );
    assert_eq!(messages_with(&finished, "No space left").len(), 1, "{}", finished.stderr);
    assert_eq!(finished.messages().len(), 2, "{}", finished.stderr);
}
