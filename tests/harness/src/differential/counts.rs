//! How often each kernel ran on each GPU: by the ledger, by the metrics and by the spans.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Ledger, Operation, Telemetry};

/// The short names of the kernels, in the order of `hip_kernels.h`.
const KERNELS: [&str; 5] =
    ["scale", "softmax", "gemm", "flash_attention_fwd", "vectorized_elementwise_kernel"];
/// HIP runs a graph's copies and fills as kernels of its own, which the ledger can't tell apart.
const OWN_KERNELS_OF_HIP: &str = "__amd_rocclr_";

/// The program's kernel that ran, if it was one. `kernel_of` in `differential_launches.h` gives each grids of its own.
pub fn kernel_name(kernel: &Operation) -> Option<&'static str> {
    let blocks = kernel.size as usize / 64;
    (kernel.size % 128 == 64 && (1001..1081).contains(&blocks))
        .then(|| KERNELS[(blocks - 1001) / 2 % KERNELS.len()])
}

/// By kernel and GPU.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Counts(BTreeMap<(String, Option<u32>), u64>);

impl Counts {
    pub fn of_ledger(ledger: &Ledger) -> Self {
        let mut counts = BTreeMap::<_, u64>::new();
        for kernel in &ledger.kernels {
            if let Some(name) = kernel_name(kernel) {
                *counts.entry((name, kernel.gpu)).or_default() += 1;
            }
        }
        Self::of(counts.into_iter().map(|((name, gpu), count)| (name, Some(gpu), count)))
    }

    pub fn of_metrics(telemetry: &Telemetry) -> Self {
        Self::of(
            telemetry
                .latest("rocm.kernel.launches")
                .into_iter()
                .map(|point| (point.text("rocm.kernel.short_name"), point.gpu(), point.number() as u64)),
        )
    }

    pub fn of_spans(telemetry: &Telemetry) -> Self {
        Self::of(telemetry.of_type("kernel").into_iter().map(|span| (span.name.as_str(), span.gpu(), 1)))
    }

    fn of<'a>(items: impl Iterator<Item = (&'a str, Option<u32>, u64)>) -> Self {
        let mut counts = Self::default();
        for (name, gpu, count) in
            items.filter(|(name, _, count)| *count > 0 && !name.starts_with(OWN_KERNELS_OF_HIP))
        {
            let without_template = name.split('<').next().unwrap_or(name);
            *counts.0.entry((without_template.into(), gpu)).or_default() += count;
        }
        counts
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// Describes how these differ from the wanted counts.
    pub fn difference(&self, wanted: &Self) -> Option<String> {
        let keys: BTreeSet<_> = self.0.keys().chain(wanted.0.keys()).collect();
        let differing = keys.into_iter().filter(|key| self.0.get(key) != wanted.0.get(key)).map(|key| {
            let [got, wanted] = [self, wanted].map(|counts| counts.0.get(key).unwrap_or(&0));
            let gpu = key.1.map_or("no GPU".into(), |gpu| format!("GPU {gpu}"));
            format!("{:?} on {gpu}: {got} for {wanted}", key.0)
        });
        Some(differing.collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty())
    }
}
