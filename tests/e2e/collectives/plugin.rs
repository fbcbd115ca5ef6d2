//! RCCL has one place for a profiler plugin, and the user's own goes on working.

use std::fs;
use std::path::PathBuf;

use rocm_otel_tests::{Finished, Rccl};

use super::spans::assert_rounds;

fn plugin(rccl: &Rccl, flags: &[&str]) -> PathBuf {
    let flags: Vec<_> = ["-shared", "-fPIC"].iter().chain(flags).map(|flag| flag.to_string()).collect();
    rccl.hip.program_with("rccl_profiler", &flags).path
}

fn lines(finished: &Finished) -> Vec<&str> {
    finished.stdout.lines().collect()
}

#[test]
fn the_users_plugin_is_told_what_it_is_told_untraced() {
    Rccl::test(|rccl| {
        let run = || rccl.opened("collectives").arg("devices");
        let (v3, v4) = (plugin(rccl, &["-DVERSION=3"]), plugin(rccl, &["-DVERSION=4"]));
        let untraced = run().env("NCCL_PROFILER_PLUGIN", &v4).succeed();
        assert!(
            untraced.stdout.contains("rank 1 AllReduce 3 of 1024\nstop AllReduce\n"),
            "{}",
            untraced.stdout
        );

        let folder = tempfile::tempdir().unwrap();
        let settings = folder.path().join("rccl.conf");
        fs::write(&settings, format!("# Ours\nNCCL_PROFILER_PLUGIN={}\n", v3.display())).unwrap();
        for run in [run().env("NCCL_PROFILER_PLUGIN", &v4), run().env("NCCL_CONF_FILE", &settings)] {
            let traced = run.traced().succeed();
            assert_eq!(lines(&traced), lines(&untraced));
            assert_rounds(&traced, 4);
        }
    });
}

/// No package has an RCCL whose newest interface is version 3, so this one's adapter stands in. It leaves
/// the communicator's hash 0.
#[test]
fn version_3_of_the_plugin_tells_all_but_the_communicators_size() {
    Rccl::test(|rccl| {
        let run = rccl.opened("collectives").arg("devices").env("ROCM_OTEL_RCCL_PLUGIN", "false");
        let run = run.env("NCCL_PROFILER_PLUGIN", plugin(rccl, &["-DVERSION=3", "-DRELAY"]));
        let telemetry = assert_rounds(&run.traced().succeed(), 4);
        assert!(telemetry.spans.iter().all(|span| span.get("rocm.communicator.size").is_none()));
    });
}
