//! Ranges, links, hangs, counters and traces, driven far past their limits. What does not fit is counted.

use std::collections::HashSet;

use rocm_otel_model::{
    Annotation, AnnotationKind, Arguments, Awaited, Blocked, Call, CounterRecord, Device, Export,
    ProgressEvent, Record, SECOND, SpanData, SpanType, Stream, Symbol,
};

use crate::rig::{Rig, STREAM, kernel, total};

fn repairs(rig: &mut Rig) -> usize {
    total(&rig.finish(), "rocm.otel.repairs") as usize
}

fn annotation(rig: &mut Rig, kind: AnnotationKind) -> Record {
    let Call { id, start: time, .. } = rig.call(1, Arguments::None, 0, Export::Forced);
    let (text, export) = ("text".into(), Export::Forced);
    Record::Annotation(Annotation { id, kind, text, thread: 1, time, export, opens_unit: false })
}

fn links(rig: &Rig) -> usize {
    let calls = rig.spans.iter().filter(|span| span.span_type() == SpanType::Api);
    calls.map(|span| span.head().links.len()).sum()
}

#[test]
fn started_ranges_past_the_limit_end_at_once_and_are_counted() {
    let (mut rig, all) = (Rig::new(&[]), 163_840);
    let starts: Vec<_> = (0..all).map(|key| annotation(&mut rig, AnnotationKind::Start(key))).collect();
    rig.tick(100, starts);
    let time = rig.now;
    rig.tick(100, (0..all).map(|key| Record::Stopped { key, time }));
    assert_eq!(repairs(&mut rig), 163_840 - 16_384);
}

#[test]
fn marks_past_the_limit_of_a_range_are_counted() {
    let mut rig = Rig::new(&[]);
    let kinds = [AnnotationKind::Push].into_iter().chain([AnnotationKind::Mark; 1_280]);
    let records: Vec<_> = kinds.map(|kind| annotation(&mut rig, kind)).collect();
    rig.tick(100, records);
    assert_eq!(repairs(&mut rig), 1_280 - 128);
}

#[test]
fn a_wait_for_more_streams_than_it_can_link_to_counts_the_rest() {
    let (mut rig, name) = (Rig::new(&[]), Symbol::new("gemm"));
    for id in 1..=160 {
        let call = Call { stream: Some(Stream { id, ..STREAM }), ..rig.launch(name) };
        rig.tick(100, [kernel(&call, name, call.end, call.end + 10), Record::Call(call)]);
    }
    let wait = rig.call(1, Arguments::Synchronize(Awaited::Device(0)), 0, Export::Forced);
    rig.tick(100, [Record::Call(wait)]);
    assert_eq!((repairs(&mut rig), links(&rig)), (160 - 16, 16));
}

#[test]
fn hangs_past_the_limit_are_counted_once() {
    let mut rig = Rig::new(&[]);
    let (function, since) = (Symbol::new("hipStreamSynchronize"), rig.now);
    for _ in 0..3 {
        let blocked = (1..=640).map(|thread| {
            let stream = Some(Stream { id: thread, ..STREAM });
            Record::Progress(ProgressEvent::Blocked(Box::new(Blocked {
                thread,
                function,
                since,
                stream,
                collective: None,
            })))
        });
        rig.tick(10 * SECOND, blocked);
        rig.pipeline.check_hangs(Some(SECOND));
    }
    assert_eq!(repairs(&mut rig), 640 - 64);
}

#[test]
fn counters_past_the_limit_are_counted() {
    let mut rig = Rig::new(&[]);
    for batch in 0..205 {
        let values = (0..100).map(|number| (Symbol::new(&format!("C{batch}_{number}")), 1.0)).collect();
        let (kernel, device) = (Symbol::new("gemm"), Device::Node(1));
        rig.tick(100, [Record::Counter(CounterRecord::Kernel { dispatch: None, kernel, device, values })]);
    }
    assert_eq!(repairs(&mut rig), 20_500 - 2_048);
}

#[test]
fn kernels_past_the_limit_go_without_their_counters_and_are_counted() {
    let (mut rig, name, all) = (Rig::new(&[]), Symbol::new("gemm"), 70_000);
    for dispatches in (1..=all).collect::<Vec<u64>>().chunks(1_000) {
        let mut records = Vec::new();
        for &dispatch in dispatches {
            let call = rig.launch(name);
            let Record::Operation(mut operation) = kernel(&call, name, call.end, call.end + 10) else {
                unreachable!()
            };
            operation.details.counted = dispatch.try_into().ok();
            records.extend([Record::Call(call), Record::Operation(operation)]);
        }
        rig.tick(100, records);
    }
    assert_eq!(rig.of_type(SpanType::Kernel).len(), 70_000 - 65_536);
    assert_eq!((repairs(&mut rig), rig.of_type(SpanType::Kernel).len()), (70_000, 70_000));
}

#[test]
fn every_span_has_its_parent_with_more_threads_and_traces_than_are_remembered() {
    let (mut rig, name) = (Rig::new(&[]), Symbol::new("gemm"));
    for threads in (1..=45_000).collect::<Vec<u32>>().chunks(1_000) {
        let calls: Vec<_> = threads.iter().map(|&thread| Call { thread, ..rig.launch(name) }).collect();
        let records =
            calls.into_iter().map(|call| [kernel(&call, name, call.end, call.end + 10), Record::Call(call)]);
        rig.tick(SECOND, records.flatten());
    }
    assert_eq!((repairs(&mut rig), rig.of_type(SpanType::Kernel).len()), (0, 45_000));
    let ids: HashSet<_> = rig.by_id().into_keys().collect();
    let mut parents =
        rig.spans.iter().map(|span| span.head()).filter_map(|it| Some((it.trace_id, it.parent?)));
    assert!(parents.all(|parent| ids.contains(&parent)));
}
