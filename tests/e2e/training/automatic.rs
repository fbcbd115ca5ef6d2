//! Programs that know nothing of rocm-otel's steps.

use std::fs;

use rocm_otel_harness::{Finished, Span};

use super::{outline, stdout, trace, with_pytorch};

#[test]
#[ignore = "fetches PyTorch: cargo xtask frameworks"]
fn accumulated_passes_are_one_step_and_evaluation_is_in_none() {
    with_pytorch(&["python", "epochs.py"], |run| {
        insta::assert_snapshot!("epochs", outline(&trace(run, stdout), |_| true));
    });
}

#[test]
#[ignore = "fetches PyTorch: cargo xtask frameworks"]
fn each_way_to_use_optimizers_gives_one_step_for_an_iteration() {
    with_pytorch(&["python", "optimizers.py"], |run| {
        insta::assert_snapshot!("optimizers", outline(&trace(run, stdout), |_| true));
    });
}

#[test]
#[ignore = "fetches PyTorch: cargo xtask frameworks"]
fn torch_compile_makes_the_same_graphs_as_untraced() {
    with_pytorch(&["python", "compiled.py", "aot_eager"], |run| {
        insta::assert_snapshot!("compiled", outline(&trace(run, stdout), |_| true));
    });
}

#[test]
#[ignore = "fetches PyTorch: cargo xtask frameworks"]
fn a_model_that_ran_before_the_first_optimizer_is_not_compiled_again() {
    with_pytorch(&["python", "compiled_early.py"], |run| {
        insta::assert_snapshot!("compiled_early", outline(&trace(run, stdout), |_| true));
    });
}

#[test]
#[ignore = "fetches PyTorch: cargo xtask frameworks"]
fn under_torchrun_both_ranks_number_their_steps_alike() {
    // The ranks meet through files, so that nothing listens beyond loopback.
    let words = "torchrun --nproc-per-node 2 --local-addr 127.0.0.1 --rdzv-backend c10d --rdzv-endpoint meeting \
                 --rdzv-conf store_type=file distributed.py";
    with_pytorch(&words.split(' ').collect::<Vec<_>>(), |run| {
        let printed = |finished: &Finished| {
            let of = |rank| fs::read_to_string(finished.work_dir().join(format!("printed-{rank}"))).unwrap();
            of(0) + &of(1)
        };
        let telemetry = trace(run.env("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1"), printed);
        let [first, second] =
            [0, 1].map(|rank| outline(&telemetry, |span: &Span| span.resource.int("rocm.rank") == rank));
        assert_eq!(first.replace("evaluate [no step], ", ""), second);
        insta::assert_snapshot!("distributed", first);
    });
}

#[test]
#[ignore = "fetches PyTorch: cargo xtask frameworks"]
fn work_on_autograds_own_thread_is_under_a_backward_range() {
    with_pytorch(&["python", "device_thread.py"], |run| {
        let telemetry = trace(run, stdout);
        insta::assert_snapshot!("device_thread", outline(&telemetry, |_| true));
        // Only the range of the pass that failed outlasts its step's time on the host.
        let is_late = |range: &&Span| telemetry.parent(range).is_some_and(|step| range.end > step.end);
        assert_eq!(telemetry.named("backward").into_iter().filter(is_late).count(), 1);
    });
}
