//! ROCm as AMD's wheels have it: no installation, each library one file that is opened late by its path, and
//! PyTorch's profiler in the process. The wheel is made of the real HIP and ROCTx, and the stand-in SDK.

use std::fs;
use std::path::PathBuf;

use rocm_otel_harness::{Finished, NativeLibrary, Run, Sdk, Telemetry, artifacts, available, rocprofiler};
use rocm_otel_runtimes::Python;
use tempfile::TempDir;

use crate::doctor::{doctor, finding};
use crate::layout::{patched, with_fake_version};
use crate::trace::checks::{assert_consistent, parent, program_kernels};

const SDK_FILE: &str = "librocprofiler-sdk.so.1";
/// The SDKs of ROCm 7.2 and of ROCm 10. Only the second takes a tool once it has started.
const OLD: &str = "10100";
const NEW: &str = "10305";

struct Wheel<'a> {
    sdk: &'a Sdk<'a>,
    site: TempDir,
}

impl Wheel<'_> {
    fn test(body: impl FnOnce(&Wheel)) {
        Sdk::test_stand_in("1", |sdk| {
            let wheel = Wheel { sdk, site: TempDir::new().unwrap() };
            let [core, devel] = ["core", "devel"].map(|part| wheel.folder(part));
            [&core, &devel].map(fs::create_dir_all).into_iter().for_each(Result::unwrap);
            with_fake_version(sdk.hip, &core, (7, 15));
            fs::copy(&sdk.library, core.join(SDK_FILE)).unwrap();
            fs::hard_link(core.join(SDK_FILE), devel.join(SDK_FILE)).unwrap();
            body(&wheel);
        });
    }

    fn folder(&self, part: &str) -> PathBuf {
        self.site.path().join(format!("_rocm_sdk_{part}/lib"))
    }

    /// A process and its child, which launch a kernel each. The variables are those of vLLM's image.
    fn host(&self, scope: &str, sdk_version: &str) -> Run {
        let run = self.sdk.hip.unlinked_program("wheel_host").run().arg(scope).arg(self.folder("core"));
        run.preload(rocprofiler::register("1"))
            .env("ROCM_PATH", self.folder("devel").parent().unwrap())
            .env("STAND_IN_VERSION", sdk_version)
            .env("ROCM_OTEL_EXIT_TIMEOUT", "60s")
            .kernel_time(1_000, 1_000)
    }

    /// The same with PyTorch's profiler, which starts the SDK or is found by it.
    fn with_profiler(&self, is_eager: bool, sdk_version: &str) -> Run {
        let run = self.host(if is_eager { "local" } else { "global" }, sdk_version);
        let run = run.arg(rocprofiler::kineto()).env("KINETO_SDK", self.folder("core").join(SDK_FILE));
        if is_eager { run.env("KINETO_EAGER", "1") } else { run }
    }

    /// Renames HIP's operations, so that the layout measurement can't find any function's arguments.
    fn make_hip_unmeasurable(&self) {
        let hip = self.folder("core").join("libamdhip64.so.7");
        let mut bytes = fs::read(&hip).unwrap();
        // The first is the symbol's name.
        let places: Vec<_> = memchr::memmem::find_iter(&bytes, b"\0hipGraphExecDestroy\0").skip(1).collect();
        assert!(!places.is_empty());
        places.into_iter().for_each(|place| bytes[place + 1] = b'H');
        fs::write(hip, bytes).unwrap();
    }
}

#[track_caller]
fn assert_both_traced(run: &Finished) {
    assert_eq!(run.messages(), [""; 0]);
    let telemetry = run.telemetry();
    let kernels = telemetry.of_type("kernel");
    assert_eq!((kernels.len(), program_kernels(&run.ledger()).len()), (2, 2));
    assert!(kernels.iter().all(|it| parent(&telemetry, it).int("rocm.kernel.grid_size") == 1_001 * 64));
    assert_consistent(&telemetry);
}

#[track_caller]
fn assert_both_warned(run: &Finished, parts: &[&str]) {
    let is_it = |message: &&str| parts.iter().all(|part| message.contains(part));
    assert!(run.messages().len() == 2 && run.messages().iter().all(is_it), "{}", run.stderr);
    assert_eq!(program_kernels(&run.ledger()).len(), 2);
}

#[test]
fn either_source_traces_a_wheel_and_its_ranges_in_either_scope() {
    Wheel::test(|wheel| {
        let Some(roctx) = available(NativeLibrary::roctx()) else { return };
        fs::copy(&roctx.files[0], wheel.folder("core").join("libroctx64.so.4")).unwrap();
        for (scope, flags) in [
            ("local", &[][..]),
            ("global", &[]),
            ("local", &["--source", "sdk"]),
            ("global", &["--source", "sdk"]),
        ] {
            println!("{scope} {flags:?}");
            let run = wheel.host(scope, NEW).launched(flags).succeed();
            assert_both_traced(&run);
            assert_eq!(run.telemetry().named("forward").len(), 2);
        }
    });
}

#[test]
fn the_wheels_sdk_is_found_although_nothing_names_or_loads_it() {
    Wheel::test(|wheel| {
        let host = wheel.host("local", NEW).env("ROCM_PATH", "").env("WHEEL_SDK", "unloaded");
        let run = host.clone().launched(&["--source", "sdk"]).succeed();
        assert_both_traced(&run);
        assert_eq!(run.telemetry().named("hipInit").len(), 2);
        let run = host.clone().launched(&["--counters", "SQ_WAVES"]).succeed();
        assert_both_traced(&run);
        assert!(run.telemetry().total("rocm.counter.SQ_WAVES", &[]) >= 2_002.0);

        fs::remove_file(wheel.folder("core").join(SDK_FILE)).unwrap();
        assert_both_warned(&host.launched(&["--source", "sdk"]).succeed(), &["there is no rocprofiler-sdk"]);
    });
}

#[test]
fn pytorchs_profiler_works_under_each_source_in_the_process_and_its_child() {
    Wheel::test(|wheel| {
        for (is_eager, version) in [(true, OLD), (false, OLD), (true, NEW)] {
            let host = wheel.with_profiler(is_eager, version);
            // The SDK's own variables reach the child, and there start it before the profiler is loaded.
            let untraced = host.clone().succeed().stdout;
            assert_eq!(untraced, "profiled 1\nprofiled 0\n");
            for flags in [&[][..], &["--source", "sdk"], &["--counters", "SQ_WAVES"]] {
                println!("{is_eager} {version} {flags:?}");
                let run = host.clone().launched(flags).succeed();
                let is_started_by_bridge = !is_eager && !flags.is_empty();
                assert_eq!(
                    run.stdout,
                    if is_started_by_bridge { "profiled 1\nprofiled 1\n" } else { &untraced }
                );
                assert_eq!(run.telemetry().of_type("kernel").len(), 2);
            }
        }
    });
}

#[test]
fn rocrs_calls_are_traced_although_the_profilers_sdk_has_it_skip_its_tools() {
    Wheel::test(|wheel| {
        // This ROCr is built without rocprofiler-register, and skips only a library that is no tool.
        let copy = wheel.site.path().join("librocm_otel.so");
        let bridge = patched(&artifacts::bridge(), copy, b"HSA_AMD_TOOL_PRIORITY", b"HSA_AMD_TOOL_PRIORITX");
        let output = wheel.site.path().join("output");
        let calls = |run: Run| {
            let _ = fs::remove_dir_all(&output);
            let run = run.preload(&bridge).env("ROCM_OTEL_OUTPUT", &output).env("IS_CHILD", "1");
            run.detail("all").env("ROCM_OTEL_HSA_CALLS", "true").succeed();
            Telemetry::read_folder(&output).named("hsa_executable_freeze").len()
        };
        assert_eq!(calls(wheel.host("local", NEW)), 0);
        let with_tools = wheel.host("local", NEW).traced().detail("all").env("IS_CHILD", "1");
        let expected = with_tools.env("ROCM_OTEL_HSA_CALLS", "true").succeed().telemetry();
        let expected = expected.named("hsa_executable_freeze").len();
        assert!(expected > 0);
        assert_eq!(calls(wheel.with_profiler(true, NEW)), expected);
    });
}

#[test]
fn a_hip_that_is_refused_falls_back_to_the_sdk_by_itself() {
    Wheel::test(|wheel| {
        wheel.make_hip_unmeasurable();
        for version in [OLD, NEW] {
            let run = wheel.host("local", version).env("WHEEL_SDK", "unloaded").launched(&[]);
            assert_both_traced(&run.succeed());
        }
        let run =
            wheel.with_profiler(true, NEW).env("IS_CHILD", "1").launched(&[]).env("OTEL_LOG_LEVEL", "debug");
        let run = run.succeed();
        assert!(run.stderr.contains("the source is rocprofiler-sdk, because"), "{}", run.stderr);
        assert_eq!((&*run.stdout, run.telemetry().of_type("kernel").len()), ("profiled 1\n", 1));
    });
}

#[test]
fn after_a_fallback_the_last_export_precedes_the_sdks_wait_for_a_hung_kernel() {
    Wheel::test(|wheel| {
        wheel.make_hip_unmeasurable();
        let run = wheel.host("local", NEW).env("WHEEL_SDK", "unloaded").env("WHEEL_EXITS_EARLY", "1");
        let run = run.env("ROCM_OTEL_EXIT_TIMEOUT", "2s").env("OTEL_BSP_SCHEDULE_DELAY", "3600000");
        // With these settings, the only export is the one at exit.
        let run = run.env("OTEL_METRIC_EXPORT_INTERVAL", "3600000").env("ROCM_OTEL_HANG_TIMEOUT", "off");
        let running = run.stall(1_001).launched(&[]).spawn();
        running.wait_until(|telemetry| !telemetry.named("hipModuleLaunchKernel").is_empty());
        running.release();
        running.succeed();
    });
}

#[test]
fn an_impossible_fallback_is_explained_in_one_line_and_its_remedy_works() {
    Wheel::test(|wheel| {
        wheel.make_hip_unmeasurable();
        let host = wheel.with_profiler(true, OLD);
        let run = host.clone().launched(&[]).succeed();
        assert_both_warned(
            &run,
            &["HIP 7.15.7", "hipGraphExecDestroy", "takes no more tools", "--source sdk"],
        );
        assert_eq!(host.launched(&["--source", "sdk"]).succeed().telemetry().of_type("kernel").len(), 2);

        let host = wheel.host("local", NEW);
        assert_both_warned(&host.clone().launched(&["--source", "hip"]).succeed(), &["`--source auto`"]);
        fs::remove_file(wheel.folder("core").join(SDK_FILE)).unwrap();
        assert_both_warned(&host.launched(&[]).succeed(), &["there is no rocprofiler-sdk"]);
    });
}

#[test]
fn doctor_and_counters_find_the_wheel_of_the_default_python() {
    Wheel::test(|wheel| {
        let Some(python) = available(Python::provide()) else { return };
        let path = python.tool("python").parent().unwrap().to_owned();
        let in_site = |run: Run| run.env("PYTHONPATH", wheel.site.path()).env("PATH", &path);
        // This HIP needs the C library that it came with, so the command is one that has its loader.
        let command = wheel.sdk.hip.unlinked_program("wheel_host").path;
        let run = in_site(doctor()).args(["--source", "sdk", "--"]).arg(command);
        let run = run.env("LD_LIBRARY_PATH", "").finish();
        assert!(finding(&run, "HIP 7.15.7 sees 1 GPU").contains("_rocm_sdk_core"));
        assert!(finding(&run, "The layout").starts_with("ok"));
        assert!(finding(&run, "newer than any").starts_with("note"));
        assert!(finding(&run, "rocprofiler-sdk 1.0.0").contains("_rocm_sdk_core"));
        assert!(finding(&run, "The source is sdk").starts_with("ok"));
        assert!(in_site(Run::rocm_otel()).arg("counters").succeed().stdout.contains("SQ_WAVES"));
    });
}
