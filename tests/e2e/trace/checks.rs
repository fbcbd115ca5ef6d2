//! Compares what was exported with the ledger, and with what must hold of any trace.

use std::collections::HashMap;

use rocm_otel_harness::{Ledger, Operation, Span, Telemetry};

/// `BLOCK_SIZE` in `hip_kernels.h`.
pub const BLOCK_SIZE: u64 = 64;
/// The device's clock ticks every 10 ns, and ROCr rounds each end as it converts it.
const DURATION_ERROR_NS: u64 = 20;
/// The bridge and the test each compare the wall clock with the device's, at different moments.
const START_ERROR_NS: u64 = 1_000_000;

/// The kernels that the program launched. Those that HIP launches for itself are smaller.
pub fn program_kernels(ledger: &Ledger) -> Vec<&Operation> {
    ledger.kernels.iter().filter(|kernel| kernel.size > 1000 * BLOCK_SIZE).collect()
}

#[track_caller]
pub fn parent<'a>(telemetry: &'a Telemetry, span: &Span) -> &'a Span {
    telemetry.parent(span).unwrap_or_else(|| panic!("no parent was exported for {span:?}"))
}

#[track_caller]
pub fn assert_same_length(span: &Span, executed: &Operation) {
    assert!(
        span.duration().abs_diff(executed.duration()) <= DURATION_ERROR_NS,
        "{span:?} is not {executed:?}"
    );
}

#[track_caller]
fn assert_same(span: &Span, executed: &Operation, boot: u64) {
    assert_same_length(span, executed);
    assert_eq!(span.gpu(), Some(executed.gpu), "{span:?}");
    assert_eq!(span.resource.int("process.pid"), i64::from(executed.pid));
    assert!(span.start.abs_diff(boot + executed.begin) < START_ERROR_NS, "{span:?} is not {executed:?}");
}

/// For programs in which each launch has a unique grid. Checks that each kernel in the ledger has exactly one
/// span, under the call that launched that grid, and that there are no other kernel spans.
#[track_caller]
pub fn assert_launches_match(telemetry: &Telemetry, ledger: &Ledger) {
    let (own, kernels, boot) = (program_kernels(ledger), telemetry.of_type("kernel"), Ledger::boot_time());
    assert!(!own.is_empty());
    assert_eq!(kernels.len(), own.len(), "kernel spans against the ledger: {:?}", telemetry.record_counts());
    let mut by_grid: HashMap<_, _> = own.iter().map(|kernel| (kernel.size as i64, kernel)).collect();
    for kernel in kernels {
        let launch = parent(telemetry, kernel);
        let executed = by_grid.remove(&launch.int("rocm.kernel.grid_size"));
        assert_same(kernel, executed.unwrap_or_else(|| panic!("not in the ledger: {kernel:?}")), boot);
        assert_eq!(launch.text("rocm.kernel.short_name"), kernel.name);
        for key in ["rocm.correlation_id", "rocm.stream.id", "rocm.kernel.grid_size"] {
            assert_eq!(launch.int(key), kernel.int(key), "{key}");
        }
    }
    assert_consistent(telemetry);
}

/// For graphs, whose kernel spans have no grid. Checks that the spans match the ledger's kernels in order.
#[track_caller]
pub fn assert_sequence_matches(telemetry: &Telemetry, ledger: &Ledger) {
    let (mut own, kernels, boot) =
        (program_kernels(ledger), telemetry.of_type("kernel"), Ledger::boot_time());
    assert_eq!(kernels.len(), own.len(), "kernel spans against the ledger: {:?}", telemetry.record_counts());
    for kernel in kernels {
        // Branches can begin together, and then only their lengths tell them apart.
        let alike =
            |executed: &&Operation| kernel.duration().abs_diff(executed.duration()) <= DURATION_ERROR_NS;
        let next = own.iter().position(alike).unwrap_or_else(|| panic!("not in the ledger: {kernel:?}"));
        assert_same(kernel, own.remove(next), boot);
    }
    assert_consistent(telemetry);
}

/// Checks that nothing was lost, and that the record counts equal the spans that arrived.
#[track_caller]
pub fn assert_record_counts_match(telemetry: &Telemetry) {
    let record_counts = telemetry.record_counts();
    assert_eq!(record_counts.total("lost"), 0, "{record_counts:?}");
    for span_type in ["api", "kernel", "copy", "fill", "activity", "summary"] {
        let spans = telemetry.of_type(span_type).len() as u64;
        assert_eq!(record_counts.get(span_type, "exported"), spans, "{span_type} in {record_counts:?}");
    }
}

/// Checks that the record counts match, that no span begins before its parent, and that no times were
/// repaired.
#[track_caller]
pub fn assert_consistent(telemetry: &Telemetry) {
    assert_record_counts_match(telemetry);
    for span in &telemetry.spans {
        assert!(span.kind == 1 && span.start <= span.end, "{span:?}");
        assert!(telemetry.parent(span).is_none_or(|parent| parent.start <= span.start), "{span:?}");
    }
    assert_eq!(telemetry.total("rocm.otel.repairs", &[]), 0.0, "times were repaired");
}

/// The number of spans in the largest trace.
pub fn largest_trace(telemetry: &Telemetry) -> usize {
    let mut sizes = HashMap::new();
    for span in &telemetry.spans {
        *sizes.entry(span.trace_id).or_default() += 1;
    }
    sizes.into_values().max().unwrap_or(0)
}

/// hipcc's start-up and exit code is traced on some releases only.
pub fn is_the_programs(span: &Span) -> bool {
    !span.name.starts_with("__hip")
}
