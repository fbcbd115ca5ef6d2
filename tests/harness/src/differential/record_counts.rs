//! Each call and each kernel has one outcome in the record counts, and none is lost.

use std::collections::BTreeMap;

use crate::Telemetry;

/// Describes what does not balance, in a run that should have counted this many `kernels`.
pub fn imbalance(telemetry: &Telemetry, kernels: u64) -> Option<String> {
    let record_counts = telemetry.record_counts();
    let outcomes = |span_type| record_counts.outcomes(span_type).iter().sum::<u64>();
    let uncounted = telemetry.total("rocm.otel.repairs", &[("rocm.otel.repair", "uncounted_replay")]);
    let mut pairs = vec![
        ("outcomes of kernels".into(), outcomes("kernel"), kernels),
        ("outcomes of calls".into(), outcomes("api"), telemetry.total("rocm.api.calls", &[]) as u64),
        ("lost records".into(), record_counts.total("lost"), 0),
        ("uncounted replays".into(), uncounted as u64, 0),
    ];
    let mut spans: BTreeMap<_, u64> =
        record_counts.0.keys().map(|(span_type, _)| (span_type.as_str(), 0)).collect();
    for span in &telemetry.spans {
        *spans.entry(span.span_type()).or_default() += 1;
    }
    for (span_type, spans) in spans {
        pairs.push((format!("exported of {span_type}"), record_counts.get(span_type, "exported"), spans));
    }
    let (what, got, wanted): (String, _, _) = pairs.into_iter().find(|(_, got, wanted)| got != wanted)?;
    Some(format!("{got} {what} for {wanted}, in {record_counts:?}"))
}
