//! Stacks of each release of CPython, which launches through ctypes.

use rocm_otel_harness::{Hip, Release, Run, available};
use rocm_otel_runtimes::{Python, workspace};

use super::{beside_control, folded, locations, plugin, samples, set, stacks};

/// Gives `body` a function that describes a run of a scenario of `stacks.py`.
fn on_python(version: &str, body: impl FnOnce(&dyn Fn(&str) -> Run)) {
    let Some(python) = available(Python::interpreter(version)) else { return };
    Hip::test(Release::Conda, |hip| {
        let (programs, plugin) = (workspace::root().join("tests/programs"), plugin(hip, &[]));
        let run = Run::command_line(hip.runtime.command_line(&python, &[])).arg(programs.join("stacks.py"));
        body(&|scenario| run.clone().arg(scenario).arg(hip.library()).arg(&plugin));
    });
}

macro_rules! on_each_python {
    ($($name:ident = $version:literal),*) => {$(
        #[test]
        fn $name() {
            on_python($version, |scenario| {
                each_kind_of_frame_has_its_line(scenario, $version);
                mixed_frames_are_in_their_true_order(scenario);
                a_deep_stack_keeps_its_innermost_frames(scenario);
                code_at_the_address_of_freed_code_has_its_own_name(scenario);
                daemon_threads_outlive_the_interpreter(scenario);
            });
        }
    )*};
}

on_each_python!(
    python_3_10 = "3.10",
    python_3_11 = "3.11",
    python_3_12 = "3.12",
    python_3_13 = "3.13",
    python_3_13_free_threaded = "3.13t",
    python_3_14 = "3.14",
    python_3_14_free_threaded = "3.14t",
    python_3_15 = "3.15"
);

fn each_kind_of_frame_has_its_line(scenario: &dyn Fn(&str) -> Run, version: &str) {
    let class = if version == "3.10" { "" } else { "Model." };
    let (init, forward) = (format!("{class}__init__"), format!("{class}forward"));
    let functions = [&init, &forward, "generator", "coroutine", "größe_数", "kinds"];
    let telemetry = beside_control(scenario("kinds")).telemetry();
    assert_eq!(locations(&telemetry), functions.map(|it| format!("{it} stacks.py")).into());
    assert!(stacks(&telemetry).contains(&format!("<module>;kinds;{init};gemm")), "{:#?}", stacks(&telemetry));
}

fn mixed_frames_are_in_their_true_order(scenario: &dyn Fn(&str) -> Run) {
    let trace = |kind| scenario("mixed").launched(&["--stacks", kind]).succeed().telemetry();
    let mixed = trace("auto");
    assert_eq!(locations(&mixed), set(["first stacks_plugin.c"]));
    let expected =
        "<module>;mixed;through_c;call_back;middle;through_c;call_back;innermost;run_plugin;first;gemm";
    assert_eq!(stacks(&mixed), set([expected]));
    assert_eq!(stacks(&trace("python")), set(["<module>;mixed;through_c;middle;through_c;innermost;gemm"]));
}

fn a_deep_stack_keeps_its_innermost_frames(scenario: &dyn Fn(&str) -> Run) {
    let telemetry = scenario("recursion").traced().succeed().telemetry();
    assert_eq!(locations(&telemetry), set(["descend stacks.py"]));
    let whole = [0, 50, 100].map(|depth| format!("<module>;recursion;{}gemm", "descend;".repeat(depth + 1)));
    let cut = format!("[truncated];{}gemm", "descend;".repeat(128));
    assert_eq!(stacks(&telemetry), whole.into_iter().chain([cut]).collect());
}

fn code_at_the_address_of_freed_code_has_its_own_name(scenario: &dyn Fn(&str) -> Run) {
    let telemetry = scenario("generated").traced().succeed().telemetry();
    assert_eq!(locations(&telemetry).len(), 15);
    let kernels = telemetry.of_type("kernel");
    let found =
        kernels.iter().map(|it| format!("{} {}", it.text("code.function.name"), it.text("code.file.path")));
    assert!(found.eq((1..300).map(|number| format!("made_{} made_{}.py", number % 5, number % 3))));
}

fn daemon_threads_outlive_the_interpreter(scenario: &dyn Fn(&str) -> Run) {
    let telemetry = scenario("shutdown").detail("all").traced().succeed().telemetry();
    let at_exit = |stack: &String| stack.ends_with("__init__;gemm") && !stack.contains("<module>");
    assert!(stacks(&telemetry).iter().any(at_exit), "{:#?}", stacks(&telemetry));
}

#[test]
fn an_unknown_interpreter_gets_native_stacks_and_one_line() {
    on_python("3.9", |scenario| {
        for kind in ["auto", "python"] {
            let finished = scenario("mixed").env("ROCM_OTEL_STACKS", kind).traced().succeed();
            let [message] = finished.messages()[..] else { panic!("{}", finished.stderr) };
            assert!(message.contains("Python 3.9.") && message.contains("only native frames"), "{message}");
            let telemetry = finished.telemetry();
            assert_eq!(locations(&telemetry), set(["first stacks_plugin.c"]));
            let stack = folded(samples(&telemetry).next().unwrap());
            assert!(stack.contains(";_PyEval_EvalFrameDefault;") && !stack.contains("innermost"), "{stack}");
        }
    });
}
