//! Every record has exactly one outcome, and every trace stays sound, however records come.

use std::collections::HashMap;

use rocm_otel_model::{
    Arguments, Call, Context, Device, Export, GraphId, Outcome, Record, SECOND, Scope, SpanData, SpanRef,
    SpanType, Symbol,
};
use rocm_otel_pipeline::*;

use crate::rig::{Rig, kernel, number};

const SAMPLED: Export = Export::Sampled { weight: 1.0, limited: false };

/// Checks the counts of `calls` and `kernels`, that no span lacks its parent, and the size of each trace.
fn check(mut rig: Rig, calls: u64, kernels: u64, foreign: &[SpanRef]) -> Rig {
    let record_counts = rig.finish().record_counts;
    for (span_type, issued) in [(SpanType::Api, calls), (SpanType::Kernel, kernels)] {
        let others: u64 = Outcome::ALL.iter().map(|outcome| record_counts[(span_type, *outcome)]).sum();
        assert_eq!(rig.of_type(span_type).len() as u64 + others, issued, "{span_type:?}: {record_counts:?}");
    }
    let in_summaries: f64 = rig.spans.iter().filter_map(|span| number(span, "rocm.summary.count")).sum();
    assert_eq!(in_summaries as u64, record_counts.total(Outcome::Folded));

    let (by_id, mut sizes) = (rig.by_id(), HashMap::new());
    assert_eq!(by_id.len(), rig.spans.len(), "span ids are unique");
    for head in rig.spans.iter().map(SpanData::head) {
        *sizes.entry(head.trace_id).or_insert(0) += 1;
        let parent = head.parent.map(|span_id| SpanRef { trace_id: head.trace_id, span_id });
        assert!(
            parent.is_none_or(|it| by_id.contains_key(&(it.trace_id, it.span_id)) || foreign.contains(&it)),
            "{head:?}"
        );
    }
    assert!(sizes.values().all(|spans| *spans <= 5_000), "{:?}", sizes.values().max());
    rig
}

#[test]
fn the_record_counts_balance_when_records_come_early_late_or_never() {
    let mut outcomes = [0; Outcome::ALL.len()];
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut rig, name) = (Rig::new(&[]), Symbol::new("gemm"));
        let requests: Vec<_> = (1..4).map(|byte| SpanRef::new([byte; 16], [byte; 8]).unwrap()).collect();
        let sizes = [3, 60, if seed % 3 == 0 { 7_000 } else { 400 }];
        let export = if seed % 2 == 0 { SAMPLED } else { Export::Forced };
        let (mut calls, mut kernels, mut late, mut learned) = (0, 0, Vec::new(), [false; 3]);
        for _ in 0..30 {
            let mut records = Vec::new();
            for _ in 0..random.usize(..300) {
                let thread = random.u32(1..4);
                if random.u8(..40) == 0 {
                    let context = |span| {
                        Scope::Span(Context { span, sampled: true, threshold: None, randomness: None })
                    };
                    let scope = requests.get(random.usize(..5)).copied().map_or(Scope::Process, context);
                    records.push(Record::Switch { thread, scope, time: rig.now });
                }
                let graph = Some(random.usize(..900)).filter(|graph| *graph < sizes.len());
                let id = graph.map(|graph| GraphId { handle: graph as u64, version: 0 });
                let size = graph.map_or(1, |graph| sizes[graph]);
                let is_first = graph.is_some_and(|graph| !std::mem::replace(&mut learned[graph], true));
                let exported = graph.is_none() || is_first || random.bool();
                kernels += u64::from(size);
                records.extend(id.map(|graph| Record::Replay {
                    graph,
                    contents: None,
                    thread,
                    device: Device::Ordinal(0),
                    exported,
                }));
                if !exported {
                    continue;
                }
                let arguments = id
                    .map_or(Arguments::Launch { kernel: Some(name), geometry: None }, Arguments::GraphLaunch);
                let call = rig.call(thread, arguments, size, export);
                let mut after = vec![Record::Call(call)];
                calls += 1;
                for _ in 0..size {
                    let record = kernel(&call, name, call.end, call.end + 500);
                    // A graph is known only by what a replay has shown, so its first is whole and in time.
                    match if is_first { 9 } else { random.u8(..10) } {
                        0 => {}
                        1 => records.push(record),
                        2 | 3 => late.push(record),
                        _ => after.push(record),
                    }
                }
                records.extend(after);
            }
            random.shuffle(&mut late);
            records.extend(late.drain(..random.usize(..=late.len())));
            rig.tick(random.u64(..3 * SECOND), records);
        }
        let record_counts = check(rig, calls, kernels, &requests).finish().record_counts;
        outcomes
            .iter_mut()
            .zip(Outcome::ALL)
            .for_each(|(seen, outcome)| *seen += record_counts.total(outcome));
    }
    assert!(
        outcomes[1..].iter().all(|seen| *seen > 0),
        "the seeds reach folding, skipping and loss: {outcomes:?}"
    );
}

#[test]
fn work_that_outlasts_the_table_of_pending_calls_is_lost_once() {
    const LAUNCHES: u64 = 230_000;
    let (mut rig, name) = (Rig::new(&[]), Symbol::new("gemm"));
    let calls: Vec<_> = (0..LAUNCHES).map(|_| rig.launch(name)).collect();
    rig.tick(0, calls.iter().copied().map(Record::Call));
    rig.tick(SECOND, calls.iter().map(|call| kernel(call, name, call.end, call.end + 500)));
    let exported = check(rig, LAUNCHES, LAUNCHES, &[]).of_type(SpanType::Kernel).len();
    assert!((150_000..=200_000).contains(&exported), "{exported}");
}

#[test]
fn records_and_spans_stay_small() {
    let (record, call, span) = (size_of::<Record>(), size_of::<Call>(), size_of::<Span>());
    assert!(record <= 128 && span <= 192, "a record has {record} bytes, a call {call} and a span {span}");
}
