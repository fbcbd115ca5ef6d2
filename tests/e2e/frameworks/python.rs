//! tinygrad, Triton, CuPy and JAX, as PyPI has them.

use std::collections::BTreeSet;
use std::{env, fs};

use rocm_otel_harness::{Hip, Release, Running, Runtime, available, on_each_hip};
use rocm_otel_runtimes::{Framework, workspace};

use super::installation::Installation;
use super::{Grids, assert_has_kernels, assert_traced_to_its_end, replays};
use crate::layout::with_fake_version;
use crate::python::python;

on_each_hip!(tinygrad_trains, triton_launches_and_replays);

fn tinygrad_trains(hip: &Hip) {
    run_tinygrad(&Installation::of(&hip.runtime), (hip.version.major, hip.version.minor));
}

#[test]
fn tinygrad_trains_on_a_hip_of_an_unknown_version() {
    Hip::test(Release::Experimental, |hip| {
        let (rocm, version) = (Installation::of(&hip.runtime), (hip.version.major, 42));
        fs::rename(with_fake_version(hip, rocm.root(), version), rocm.path("lib/libamdhip64.so")).unwrap();
        run_tinygrad(&rocm, version);
    });
}

/// The HIP of `rocm` must give this version as its own.
fn run_tinygrad(rocm: &Installation, (major, minor): (u32, u32)) {
    let Some(run) = rocm.script(Framework::Tinygrad, "tinygrad_model.py") else { return };
    // Its compiling processes would start on the machine's glibc, on which Debian's compiler can't be loaded.
    let run = run.env("DEV", "HIP").env("ROCM_PATH", rocm.root()).env("PARALLEL", "0");
    let telemetry = assert_traced_to_its_end(run, Grids::Fixed, |running| {
        let finished = running.succeed();
        assert_eq!(finished.stdout, format!("1500 steps on HIP {major}.{minor}\n"));
        finished
    });
    assert_has_kernels(&telemetry, &["E_", "r_"]);
}

fn triton_launches_and_replays(hip: &Hip) {
    let rocm = Installation::of(&hip.runtime);
    let Some(run) = rocm.script(Framework::Triton, "triton_kernels.py") else { return };
    let run = run.env("TRITON_LIBHIP_PATH", hip.library());
    let telemetry = assert_traced_to_its_end(run, Grids::Fixed, Running::succeed);
    assert_has_kernels(&telemetry, &["add_kernel", "softmax_kernel"]);
    assert_eq!(replays(&telemetry), 1_200);
}

#[test]
#[ignore = "takes 6 GB of disk: cargo xtask frameworks"]
fn cupy_computes_and_replays() {
    let Some(runtime) = available(Runtime::math_libraries()) else { return };
    let rocm = Installation::of(&runtime);
    rocm.add_stand_in("libroctracer64.so.4", &["roctracer.c", "-Wl,--version-script,roctracer.map"]);
    let Some(run) = rocm.script(Framework::CuPy, "cupy_arrays.py") else { return };
    let telemetry =
        assert_traced_to_its_end(run.env("PATH", rocm.add_hipcc()), Grids::Fixed, Running::succeed);
    assert_has_kernels(&telemetry, &["cupy_exp", "cupy_max"]);
    assert_eq!(replays(&telemetry), 1_000);
}

#[test]
#[ignore = "takes 6 GB of disk: cargo xtask frameworks"]
fn jax_trains() {
    let Some(runtime) = available(Runtime::math_libraries()) else { return };
    let rocm = Installation::of(&runtime);
    rocm.add_stand_in("librocprofiler-sdk.so.1", &["rocprofiler_sdk.c"]);
    rocm.link("rocm_smi64", "librocm_smi64.so.1");
    let Some(run) = rocm.script(Framework::Jax, "jax_model.py") else { return };
    let telemetry =
        assert_traced_to_its_end(run.env("JAX_PLATFORMS", "rocm"), Grids::Autotuned, Running::succeed);
    assert_has_kernels(&telemetry, &["loop_", "input_reduce_fusion"]);
    assert!(replays(&telemetry) >= 1_500, "{} replays", replays(&telemetry));
}

/// JAX computes on the CPU here, and its own threads launch the kernels.
#[test]
#[ignore = "run by `cargo xtask frameworks`"]
fn the_examples_for_jax_keep_its_threads_work_in_their_steps() {
    Hip::test(Release::Conda, |hip| {
        let rocm = Installation::of(&hip.runtime);
        let Some((run, python)) = rocm.script(Framework::JaxOnCpu, "jax_examples.py").zip(python()) else {
            return;
        };
        let path = env::join_paths([python.path.clone(), workspace::root().join("examples/python")]).unwrap();
        let run = run.arg(workspace::root().join("docs/jax.md")).env("PYTHONPATH", path);
        let finished = run.env("JAX_PLATFORMS", "cpu").traced().succeed();
        let telemetry = finished.telemetry();
        let steps_of = |kernel: &str, step: &str| -> Vec<_> {
            let step_of = |kernel| telemetry.ancestors(kernel).find(|it| it.name == step);
            let steps = telemetry.named(kernel).into_iter().map(step_of);
            steps.map(|step| step.map(|it| it.int("rocm.step.number"))).collect()
        };
        assert_eq!(steps_of("learn", "train"), Vec::from_iter((0..8).map(Some)));
        assert_eq!(steps_of("infer", "predict"), [0, 1, 2].map(Some));
        let summaries = telemetry.named("gpu predict");
        assert!(summaries.iter().all(|it| it.float("rocm.summary.gpu_time") > 0.0 && it.links.len() == 1));
        let traces: BTreeSet<_> = summaries.iter().map(|it| format!("{:032x}", it.trace_id)).collect();
        assert_eq!(traces, finished.stdout.lines().map(str::to_owned).collect());
    });
}
