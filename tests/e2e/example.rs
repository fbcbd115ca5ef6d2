//! The `inference` example does on the device what it says, and its slow step is explained. The demo relies on both.

use rocm_otel_harness::{Hip, Run, artifacts, on_each_hip};

use crate::command::report;

/// One pass through the model: the embedding, twelve kernels for each of four layers, and three to sample.
const KERNELS_PER_TOKEN: usize = 52;
/// The work-items of the last `gemv` of a pass: a workgroup of 64 for each token of the vocabulary.
const LOGITS_GRID: u64 = 4096 * 64;

on_each_hip!(
    inference_shares_its_requests_among_up_to_two_gpus,
    the_report_explains_the_slow_step_of_inference
);

fn inference_shares_its_requests_among_up_to_two_gpus(hip: &Hip) {
    for (gpus, tokens) in [(1, vec![192]), (3, vec![96, 96, 0])] {
        let command_line = hip.runtime.command_line(&artifacts::example("inference"), &[]);
        let ledger = Run::command_line(command_line).gpus(gpus).succeed().ledger();
        for (gpu, tokens) in (0..).zip(tokens) {
            let grids: Vec<_> =
                ledger.kernels.iter().filter(|kernel| kernel.gpu == gpu).map(|kernel| kernel.size).collect();
            // A pass ends with a norm, the logits and the sampling, the first and last of one workgroup.
            let passes = grids.windows(3).filter(|grids| grids == &[64, LOGITS_GRID, 64]).count();
            assert_eq!(passes, tokens, "GPU {gpu} of {gpus}");
            assert!(grids.len() >= tokens * KERNELS_PER_TOKEN, "{} kernels on GPU {gpu}", grids.len());
        }
    }
}

fn the_report_explains_the_slow_step_of_inference(hip: &Hip) {
    let command_line = hip.runtime.command_line(&artifacts::example("inference"), &[]);
    // Kernels of 1 ms keep the usual steps alike on a busy machine.
    let run = Run::command_line(command_line).gpus(2).kernel_time(1_000_000, 0);
    let finished = run.traced().detail("all").succeed();
    let telemetry = finished.telemetry();
    let steps = |name| telemetry.of_type("step").into_iter().filter(|step| step.name == name).count();
    assert_eq!(["prefill", "decode"].map(steps), [6, 90]);
    let report = report(&finished.output_dir());
    // On a busy machine, other steps may be slow too.
    let slow = report["slowest"].as_array().unwrap().iter().find(|it| it["number"] == 41);
    let slow = slow.unwrap_or_else(|| panic!("{}", report["slowest"]));
    assert_eq!([&slow["name"], &slow["cause"]], ["decode", "host"], "{slow}");
}
