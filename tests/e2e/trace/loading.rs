//! However HIP is loaded, its first call and first kernel are recorded.

use std::fs;
use std::path::Path;

use rocm_otel_harness::{Finished, Hip, Run, on_each_hip};
use tempfile::TempDir;

use super::checks::assert_launches_match;
use super::{fully_traced, scenario};
use crate::layout::patched;

on_each_hip!(
    a_hip_that_is_opened_late_is_traced_in_any_scope,
    a_private_copy_is_traced_and_no_second_runtime_is_loaded,
    a_constructor_can_be_the_first_to_use_hip,
    a_process_that_makes_no_call_gets_no_thread_file_or_output,
    a_machine_without_a_gpu_fails_the_program_as_it_would_untraced,
);

fn host(hip: &Hip, scope: &str, library: &Path) -> Run {
    fully_traced(hip.unlinked_program("plugin_host").run().arg(scope).arg(library))
}

#[track_caller]
fn assert_traced_from_the_start(run: &Finished) {
    let telemetry = run.telemetry();
    assert_launches_match(&telemetry, &run.ledger());
    assert_eq!(telemetry.of_type("api")[0].name, "hipModuleLoadData");
    assert_eq!(run.stdout.lines().count(), 1, "the runtimes that are loaded: {}", run.stdout);
    assert_eq!(run.messages(), [""; 0]);
}

fn a_hip_that_is_opened_late_is_traced_in_any_scope(hip: &Hip) {
    for scope in ["local", "global", "deep"] {
        println!("with {scope} scope");
        assert_traced_from_the_start(&host(hip, scope, &hip.library()).succeed());
    }
}

fn a_private_copy_is_traced_and_no_second_runtime_is_loaded(hip: &Hip) {
    let folder = TempDir::new().unwrap();
    // As in a wheel, its soname is its own too, and the system's copy is still on the search path.
    let copy =
        patched(&hip.library(), folder.path().join("libamdhip-a.so"), b"libamdhip64.so", b"libamdhip-a.so");
    for scope in ["local", "deep"] {
        let run = host(hip, scope, &copy).succeed();
        assert_traced_from_the_start(&run);
        assert_eq!(Path::new(run.stdout.trim()), copy);
    }
}

fn a_constructor_can_be_the_first_to_use_hip(hip: &Hip) {
    let plugin = hip.plugin("eager_plugin");
    for scope in ["local", "deep"] {
        assert_traced_from_the_start(&host(hip, scope, &plugin).succeed());
    }
    // Preloaded ahead of the bridge, it also runs before `main`.
    let before_main =
        fully_traced(hip.program("lifetime_scenarios").run().arg("no_call").preload(plugin)).succeed();
    assert_launches_match(&before_main.telemetry(), &before_main.ledger());
}

fn a_process_that_makes_no_call_gets_no_thread_file_or_output(hip: &Hip) {
    let untraced = hip.program("lifetime_scenarios").run().arg("no_call").succeed();
    // Such a process must not even get a warning about a bad setting.
    let linked =
        scenario(hip, "lifetime_scenarios", "no_call").env("ROCM_OTEL_SPAN_BUDGET", "many").succeed();
    assert_eq!(linked.stdout, untraced.stdout);
    let shell = Run::new("sh").args(["-c", "ls /proc/$$/task | wc -l"]).without_gpu().traced().succeed();
    assert_eq!(shell.stdout, "1\n");
    for run in [linked, shell] {
        assert_eq!(run.stderr, "");
        assert!(!run.output_dir().exists() && fs::read_dir(run.work_dir()).unwrap().next().is_none());
    }
}

fn a_machine_without_a_gpu_fails_the_program_as_it_would_untraced(hip: &Hip) {
    let run = || hip.program("call_scenarios").run().arg("every_kind").gpus(0);
    let (untraced, traced) = (run().finish(), run().traced().finish());
    assert_eq!(untraced.status.code(), Some(1));
    assert_eq!((traced.status, &traced.stderr), (untraced.status, &untraced.stderr));
}
