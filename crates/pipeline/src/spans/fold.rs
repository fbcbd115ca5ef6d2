//! Summary spans in place of the records that their trace has no room for.

use rocm_otel_kernel_name::KernelName;
use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, SECOND, SpanType, TraceId};
use rustc_hash::FxHashMap;

use super::{buffer::SpanBuffer, place::Place, ranking::Ranking, span::Body, traces::Traces};
use crate::clock::seconds;
use crate::gpus::Gpu;
use crate::size::SPAN_BYTES;

/// A summary is exported once nothing has joined it for this long.
const QUIET: u64 = SECOND;
/// In a trace that has no room even for summaries, one gathers records until the trace seems over.
const MAX_QUIET: u64 = 60 * SECOND;

/// The GPU and any kernel of a folded record. That of a call has none.
pub(crate) type GpuWork = Option<(Gpu, Option<&'static KernelName>)>;

struct Fold {
    /// That of its first record.
    place: Place,
    extent: (u64, u64),
    count: i64,
    busy: u64,
    kernels: Ranking,
    touched: u64,
}

/// One summary for each trace and resource.
#[derive(Default)]
pub(crate) struct Folds(FxHashMap<(TraceId, Option<Gpu>), Fold>);

impl Folds {
    pub(crate) fn add(&mut self, place: &Place, work: GpuWork, (start, end): (u64, u64), now: u64) {
        let (gpu, kernel) = work.unzip();
        let new = || Fold {
            place: place.clone(),
            extent: (start, end),
            count: 0,
            busy: 0,
            kernels: Ranking::default(),
            touched: now,
        };
        let fold = self.0.entry((place.trace_id, gpu)).or_insert_with(new);
        fold.extent = (fold.extent.0.min(start), fold.extent.1.max(end));
        fold.count += 1;
        fold.busy += end - start;
        fold.touched = now;
        if let Some(Some(kernel)) = kernel {
            fold.kernels.add(&kernel.short, end - start);
        }
    }

    /// Exports the summaries that records have stopped joining, or `all` of them.
    pub(crate) fn close(&mut self, now: u64, all: bool, traces: &mut Traces, spans: &mut SpanBuffer) {
        let due = |(trace_id, _): &(TraceId, _), fold: &mut Fold| {
            let quiet = now.saturating_sub(fold.touched);
            all || quiet >= MAX_QUIET
                || (quiet >= QUIET && traces.spend_on_summary(*trace_id, 2 * SPAN_BYTES, now))
        };
        for ((_, gpu), fold) in self.0.extract_if(due).collect::<Vec<_>>() {
            let mut attributes = Attributes::default()
                .with(attr::SUMMARY_COUNT, fold.count)
                .with(attr::SUMMARY_TIME, seconds(fold.busy));
            fold.kernels.describe(&mut attributes, attr::SUMMARY_TOP_KERNEL, attr::SUMMARY_TOP_KERNELS);
            let name = if gpu.is_some() { "folded gpu work" } else { "folded calls" };
            let body = Body::described(SpanType::Summary, name, attributes);
            spans.push(gpu, fold.place.span(traces.ids.span(), fold.extent, body));
        }
    }
}
