//! Each kernel's span has the times of a kernel in the ledger, unless a repair counts it as imprecise.

use std::collections::{BTreeMap, VecDeque};

use super::counts::kernel_name;
use crate::{Ledger, Telemetry};

/// The device's clock ticks every 10 ns, and ROCr rounds each end as it converts it.
const DURATION_ERROR_NS: u64 = 20;
/// The bridge and the test each compare the wall clock with the device's, at different moments.
const START_ERROR_NS: u64 = 1_000_000;

/// Says where the times that were exported under `detail` are not the ledger's.
pub fn difference(telemetry: &Telemetry, ledger: &Ledger, detail: &str) -> Option<String> {
    let (mut executed, boot) = (BTreeMap::<_, VecDeque<_>>::new(), Ledger::boot_time());
    for (name, kernel) in ledger.kernels.iter().filter_map(|kernel| Some((kernel_name(kernel)?, kernel))) {
        executed.entry((Some(kernel.gpu), name)).or_default().push_back(kernel);
    }
    let mut spans = telemetry.of_type("kernel");
    spans.sort_by_key(|span| span.start);
    let total: u64 = spans.iter().map(|span| span.duration()).sum();
    let mut unmatched = spans;
    unmatched.retain(|span| {
        // On HIP 6, a graph's kernel that another branch waits for has HIP's record, which tells no grid.
        let grid = span.get("rocm.kernel.grid_size").map(|_| span.int("rocm.kernel.grid_size") as u64);
        let alike =
            executed.entry((span.gpu(), span.name.split('<').next().unwrap_or_default())).or_default();
        alike.drain(..alike.partition_point(|kernel| boot + kernel.begin + START_ERROR_NS < span.start));
        let mut near = alike.iter().take_while(|kernel| boot + kernel.begin <= span.start + START_ERROR_NS);
        let place = near.position(|kernel| {
            grid.is_none_or(|grid| grid == kernel.size)
                && kernel.duration().abs_diff(span.duration()) <= DURATION_ERROR_NS
        });
        place.and_then(|place| alike.remove(place)).is_none()
    });
    let imprecise = telemetry.total("rocm.otel.repairs", &[("rocm.otel.repair", "imprecise_time")]) as usize;
    if unmatched.len() > imprecise {
        let (count, first) = (unmatched.len(), unmatched[0]);
        let call = telemetry.parent(first).map(|call| &call.name);
        return Some(format!(
            "{count} spans are not in the ledger, for {imprecise} repairs. The first is {first:?} under {call:?}"
        ));
    }
    let metric = (telemetry.total("rocm.kernel.time", &[]) * 1e9).round() as u64;
    (detail == "all" && metric.abs_diff(total) > 1 + total / 1_000_000)
        .then(|| format!("rocm.kernel.time is {metric} ns, and the spans have {total} ns"))
}
