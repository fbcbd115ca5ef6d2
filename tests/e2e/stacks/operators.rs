//! PyTorch's operators, on its CPU build with matrix products that launch real HIP kernels.

use std::collections::BTreeSet;

use rocm_otel_harness::{Hip, Release, Run, Span, Telemetry};

use super::{beside_control, plugin, set, stacks};
use crate::training::with_pytorch;

fn with_scenario(arguments: &[&str], body: impl FnOnce(Run)) {
    Hip::test(Release::Conda, |hip| {
        with_pytorch(&["python", "operators.py"], |run| {
            body(run.arg(hip.library()).arg(plugin(hip, &[])).args(arguments))
        });
    });
}

/// Each kernel's operator, and the function that called it.
fn operators<'a>(kernels: impl IntoIterator<Item = &'a Span>) -> BTreeSet<String> {
    let describe = |kernel: &Span| {
        assert_eq!(kernel.text("code.file.path"), "operators.py");
        format!("{} in {}", kernel.text("rocm.operator"), kernel.text("code.function.name"))
    };
    kernels.into_iter().map(describe).collect()
}

fn of_all(telemetry: &Telemetry) -> BTreeSet<String> {
    operators(telemetry.of_type("kernel"))
}

const EAGER: [&str; 4] = [
    "aten::linear in Model.forward",
    "aten::matmul in Model.forward",
    "AddmmBackward0 in step",
    "MmBackward0 in step",
];

#[test]
#[ignore = "fetches PyTorch: cargo xtask frameworks"]
fn forward_and_backward_launches_have_their_operator_and_the_models_line() {
    with_scenario(&["eager"], |run| {
        let telemetry = beside_control(run).telemetry();
        assert_eq!(of_all(&telemetry), set(EAGER));
        assert_eq!(operators(telemetry.named("hipModuleLaunchKernel")), set(EAGER));
        let in_order = |stack: &String, frames: &[&str]| {
            let mut rest = stack.split(';');
            frames.iter().all(|frame| rest.any(|it| it == *frame))
        };
        let frames = [
            "step",
            "Model.forward",
            "Linear.forward",
            "aten::linear",
            "at::native::linear",
            "aten::addmm",
            "gemm",
        ];
        let stacks = stacks(&telemetry);
        assert!(stacks.iter().any(|it| in_order(it, &frames)), "{stacks:#?}");
    });
}

#[test]
#[ignore = "fetches PyTorch: cargo xtask frameworks"]
fn replayed_kernels_have_the_operator_of_their_capture() {
    with_scenario(&["captured"], |run| assert_eq!(of_all(&beside_control(run).telemetry()), set(EAGER)));
}

#[test]
#[ignore = "fetches PyTorch: cargo xtask frameworks"]
fn torch_compile_makes_the_same_graphs_and_its_launches_have_operators() {
    for backend in ["aot_eager", "inductor"] {
        with_scenario(&["compiled", backend], |run| {
            let finished = beside_control(run);
            assert!(finished.stdout.contains("'unique_graphs': 1"), "{}", finished.stdout);
            assert_eq!(
                of_all(&finished.telemetry()),
                set(["aten::addmm in Model.forward", "aten::mm in Model.forward", "aten::mm in step"]),
                "{backend}"
            );
        });
    }
}

#[test]
#[ignore = "fetches PyTorch: cargo xtask frameworks"]
fn once_tracking_has_stopped_known_stacks_keep_their_operators_and_a_new_one_starts_it_again() {
    with_scenario(&["long"], |run| {
        let finished = run.env("ROCM_OTEL_SPAN_BUDGET", "100000").traced().succeed();
        assert!(finished.stdout.starts_with("tracked\nuntracked\ntracked\n"), "{}", finished.stdout);
        let telemetry = finished.telemetry();
        let (new, known): (Vec<_>, _) =
            telemetry.of_type("kernel").into_iter().partition(|it| it.is("code.function.name", "long"));
        assert_eq!(operators(known), set(EAGER));
        assert_eq!(operators(new.last().copied()), set(["aten::mm in long"]));
    });
}
