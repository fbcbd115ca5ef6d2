//! The untraced run, which also tells how many of the ledger's kernels are not the framework's.
//!
//! The ledger has no names, and a framework's grids can be those of HIP's own kernels. So HIP logs its dispatches.

use std::collections::BTreeMap;

use rocm_otel_harness::{Finished, Ledger, Run, Running};

/// `LOG_AQL` for grids, and for names `LOG_KERN` on HIP 6 and `LOG_KERN2` on HIP 7.2.
const LOG_MASK: u32 = 0x8 | 0x80 | 0x20_0000;
/// The grid of the kernel with which ROCr copies: 256 work-items for each of the device's compute units.
const ROCR_COPY_GRID: u64 = 256 * 104;

pub struct Control {
    pub stdout: String,
    pub kernels_by_grid: BTreeMap<u64, usize>,
    /// How many of those kernels HIP and ROCr launched for themselves: at start-up, and for fills and copies.
    pub hips_own: usize,
}

impl Control {
    pub fn of(run: Run, drive: impl Fn(Running) -> Finished) -> Self {
        let finished = drive(run.env("AMD_LOG_LEVEL", "5").env("AMD_LOG_MASK", LOG_MASK.to_string()).spawn());
        let kernels_by_grid = kernels_by_grid(&finished.ledger());
        let logged = |texts: &[&str]| {
            finished.stderr.lines().filter(|line| texts.iter().all(|text| line.contains(text))).count()
        };
        // ROCr's are those of that grid that HIP did not dispatch. Where ROCr logs them too, it names no `SWq`.
        let through_hip = logged(&["SWq=", &format!("grid=[{ROCR_COPY_GRID},")]);
        let rocrs = kernels_by_grid.get(&ROCR_COPY_GRID).unwrap_or(&0) - through_hip;
        let hips_own = logged(&["ShaderName : __amd_rocclr_"]) + rocrs;
        Self { stdout: finished.stdout, kernels_by_grid, hips_own }
    }
}

pub fn kernels_by_grid(ledger: &Ledger) -> BTreeMap<u64, usize> {
    let mut counts = BTreeMap::new();
    ledger.kernels.iter().for_each(|kernel| *counts.entry(kernel.size).or_default() += 1);
    counts
}
