//! The `inference` example, untraced, does on the device what it says. The demo relies on that.

use rocm_otel_harness::{Hip, Run, artifacts, on_each_hip};

/// One pass through the model: the embedding, twelve kernels for each of four layers, and three to sample.
const KERNELS_PER_TOKEN: usize = 52;
/// The work-items of the last `gemv` of a pass: a workgroup of 64 for each token of the vocabulary.
const LOGITS_GRID: u64 = 4096 * 64;

on_each_hip!(inference_shares_its_requests_among_up_to_two_gpus);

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
