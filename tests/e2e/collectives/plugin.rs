//! RCCL loads only one profiler plugin. The user's own plugin keeps working beside the library's.

use std::fs;
use std::path::PathBuf;

use rocm_otel_harness::{Finished, Hip, Rccl};

use super::spans::assert_rounds;

pub fn plugin(hip: &Hip, flags: &[&str]) -> PathBuf {
    let flags: Vec<_> = ["-shared", "-fPIC"].iter().chain(flags).map(|flag| flag.to_string()).collect();
    hip.program_with("rccl_profiler", &flags).path
}

fn lines(finished: &Finished) -> Vec<&str> {
    finished.stdout.lines().collect()
}

#[test]
fn the_users_plugin_gets_the_same_events_as_untraced() {
    Rccl::test(|rccl| {
        let run = || rccl.opened("collectives").arg("devices");
        let (v3, v4) = (plugin(&rccl.hip, &["-DVERSION=3"]), plugin(&rccl.hip, &["-DVERSION=4"]));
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
fn version_3_of_the_plugin_reports_all_but_the_communicators_size() {
    Rccl::test(|rccl| {
        let run = rccl.opened("collectives").arg("devices").env("ROCM_OTEL_RCCL_PLUGIN", "false");
        let run = run.env("NCCL_PROFILER_PLUGIN", plugin(&rccl.hip, &["-DVERSION=3", "-DFORWARD_TO_BRIDGE"]));
        let telemetry = assert_rounds(&run.traced().succeed(), 4);
        assert!(telemetry.spans.iter().all(|span| span.get("rocm.communicator.size").is_none()));
    });
}

#[test]
fn the_plugin_works_in_the_layout_of_amds_wheels() {
    Rccl::test(|rccl| {
        // In a wheel, each library is a single file that is named by its soname.
        let packages = tempfile::tempdir().unwrap();
        let install = |file: PathBuf, place: &str| {
            let (file, path) = (file.canonicalize().unwrap(), packages.path().join(place));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::hard_link(&file, &path).or_else(|_| fs::copy(&file, &path).map(drop)).unwrap();
            path
        };
        let hip = install(rccl.hip.library(), "_rocm_sdk_core/lib/libamdhip64.so.7");
        let library = install(rccl.library(), "_rocm_sdk_libraries/lib/librccl.so.1");
        for scope in ["RTLD_GLOBAL", "RTLD_LOCAL"] {
            let Some(run) = rccl.script("rccl_ctypes") else { return };
            let run = run.env("HIP_LIBRARY", &hip).env("RCCL_LIBRARY", &library).env("SCOPE", scope);
            let telemetry = assert_rounds(&run.args(["devices", "3"]).launched(&[]).succeed(), 3);
            assert!(
                telemetry
                    .named("ncclAllReduce")
                    .iter()
                    .all(|it| it.get("rocm.collective.algorithm").is_some())
            );
        }
    });
}
