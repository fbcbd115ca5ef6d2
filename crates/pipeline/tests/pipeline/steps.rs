//! Steps and summaries at their edges.

use rocm_otel_model::{
    Arguments, Call, Context, Export, GraphId, Record, Request, SECOND, Scope, SpanData, SpanRef, SpanType,
    Step, StepInterval, Symbol, Usage,
};

use crate::rig::{Rig, kernel, number};

fn request() -> Context {
    Context { span: SpanRef::new([7; 16], [7; 8]).unwrap(), sampled: true, threshold: None, randomness: None }
}

/// An unsampled step that ends now, and has served [`request`].
fn step(rig: &Rig, serial: u32, start: u64) -> Record {
    let (name, requests) = ("batch".to_owned(), vec![Request::new(request())]);
    Record::Step(Box::new(Step { serial, name, start, end: rig.now, requests, ..Step::default() }))
}

fn switch(rig: &Rig, scope: Scope) -> Record {
    Record::Switch { thread: 1, scope, time: rig.now }
}

#[test]
fn a_slow_call_that_outlasts_a_skipped_step_has_its_parent() {
    let mut rig = Rig::new(&[]);
    rig.tick(0, [switch(&rig, Scope::Step(1)), step(&rig, 1, rig.now)]);
    rig.tick(SECOND / 10, []);
    let slow = rig.call(1, Arguments::None, 0, Export::Slow);
    rig.tick(SECOND, [Record::Call(slow)]);
    rig.finish();
    let head = rig.of_type(SpanType::Api)[0].head();
    assert_eq!(rig.by_id()[&(head.trace_id, head.parent.unwrap())].span_type(), SpanType::Activity);
}

#[test]
fn overlapping_kernels_of_an_unsampled_step_count_once() {
    let (mut rig, name) = (Rig::new(&[]), Symbol::new("gemm"));
    let (start, mut records) = (rig.now, vec![switch(&rig, Scope::Step(1))]);
    for _ in 0..2 {
        let call = Call { export: Export::No, ..rig.launch(name) };
        records.extend([Record::Call(call), kernel(&call, name, start + 10_000, start + 60_000)]);
    }
    records.extend([
        Record::UsageAtSwitch(1, Usage { calls: 2, kernels: 2, last_end: rig.now, ..Usage::default() }),
        switch(&rig, Scope::Process),
        step(&rig, 1, start),
    ]);
    rig.tick(SECOND, records);
    rig.finish();
    assert_eq!(number(rig.of_type(SpanType::Summary)[0], "rocm.summary.gpu_time"), Some(50e-6));
}

#[test]
fn a_request_of_long_steps_has_one_summary() {
    let mut rig = Rig::new(&[]);
    for serial in 1..=3 {
        let start = rig.now;
        (0..15).for_each(|_| rig.tick(SECOND, []));
        rig.tick(0, [step(&rig, serial, start)]);
    }
    rig.finish();
    let steps: Vec<_> =
        rig.of_type(SpanType::Summary).iter().map(|span| number(span, "rocm.summary.steps")).collect();
    assert_eq!(steps, [Some(3.0)]);
}

#[test]
fn summaries_alone_do_not_overfill_a_trace() {
    let mut rig = Rig::new(&[]);
    for number in 1..=8_000u64 {
        let span = SpanRef::new([7; 16], number.to_be_bytes()).unwrap();
        let usage = |calls| Usage { calls, last_end: rig.now, ..Usage::default() };
        let records = [
            Record::UsageAtSwitch(1, usage(number - 1)),
            switch(&rig, Scope::Span(Context { span, ..request() })),
            Record::UsageAtSwitch(1, usage(number)),
            switch(&rig, Scope::Process),
            Record::SpanEnded(span),
        ];
        rig.tick(SECOND / 50, records);
    }
    rig.finish();
    assert!((2_000..=5_000).contains(&rig.of_type(SpanType::Summary).len()));
}

#[test]
fn the_gaps_between_a_replays_kernels_are_time_in_the_queue() {
    let (mut rig, name) = (Rig::new(&[]), Symbol::new("gemm"));
    let mut records = vec![switch(&rig, Scope::Span(request()))];
    let graph = Arguments::GraphLaunch(GraphId { handle: 1, version: 0 });
    // The first of its 200 kernels begins 300 ns into the launch, and the second before that has returned too.
    let call = rig.call(1, graph, 200, Export::Forced);
    records.push(Record::Call(call));
    records.extend(
        (0..200).map(|it| call.start + 300 + 500 * it).map(|start| kernel(&call, name, start, start + 200)),
    );
    records.extend([
        Record::UsageAtSwitch(1, Usage { calls: 1, last_end: call.end, ..Usage::default() }),
        switch(&rig, Scope::Process),
    ]);
    rig.tick(SECOND, records);
    rig.finish();
    let time =
        |part| number(rig.of_type(SpanType::Summary)[0], &format!("rocm.summary.{part}_time")).unwrap();
    assert_eq!(
        ["kernel", "queue", "idle"].map(|part| (time(part) * 1e9).round() as u64),
        [40_000, 59_700, 300]
    );
}

fn numbered(number: u64) -> Request {
    let span = SpanRef::new(u128::from(number).to_be_bytes(), [7; 8]).unwrap();
    Request::new(Context { span, ..request() })
}

/// A step of 5 ms on the GPU that ends now, with the requests that it prefills and those that it decodes.
fn batch(rig: &Rig, serial: u32, prefills: &[Request], decodes: &[Request]) -> [Record; 2] {
    let (start, end) = (rig.now - SECOND / 200, rig.now);
    let in_phase = |phase| move |request: &Request| Request { phase: Some(phase), ..*request };
    let requests = prefills.iter().map(in_phase(0)).chain(decodes.iter().map(in_phase(1))).collect();
    let phases = Step::TOKEN_PHASES.map(str::to_owned).to_vec();
    [
        Record::Step(Box::new(Step { serial, start, end, requests, phases, ..Step::default() })),
        Record::StepInterval(StepInterval { serial, queue: 0, times: Some((start, end)), uncertain: 0 }),
    ]
}

#[test]
fn at_200_requests_a_second_each_keeps_both_summaries_and_the_steps_that_they_link_to() {
    let (mut rig, count) = (Rig::new(&[]), 200 * 120);
    for number in 1..=count {
        let (prefill, decode) = ([numbered(number + 1)], [numbered(number)]);
        let ended = Record::SpanEnded(decode[0].context.span);
        rig.tick(SECOND / 200, batch(&rig, number as u32, &prefill, &decode).into_iter().chain([ended]));
    }
    rig.finish();
    assert_eq!(rig.pipeline.take_step_spans().exported, count, "the steps count against their budget");
    let (summaries, spans) = (rig.of_type(SpanType::Summary), rig.by_id());
    assert_eq!(summaries.len() as u64, 2 * count);
    for summary in summaries {
        assert!(matches!(summary.head().links, [link] if spans.contains_key(&(link.trace_id, link.span_id))));
    }
}

#[test]
fn requests_that_share_a_span_count_a_step_once_and_add_their_shares() {
    let mut rig = Rig::new(&[]);
    rig.tick(SECOND, batch(&rig, 1, &[numbered(1), numbered(1), numbered(1), numbered(2)], &[]));
    rig.finish();
    let first = rig.of_type(SpanType::Summary).into_iter().find(|it| it.head().trace_id.0[15] == 1).unwrap();
    let microseconds = |key| (number(first, &format!("rocm.summary.{key}")).unwrap() * 1e6).round();
    assert_eq!(["step_time", "gpu_time", "contention_time"].map(microseconds), [5_000.0, 3_750.0, 1_250.0]);
}

#[test]
fn a_request_that_is_preempted_for_minutes_has_one_root_and_one_summary() {
    let mut rig = Rig::new(&[]);
    let request = Request { arrival: rig.offset.try_into().ok(), is_root: true, ..numbered(1) };
    rig.tick(SECOND, batch(&rig, 1, &[], &[request]));
    (0..300).for_each(|_| rig.tick(SECOND, []));
    rig.tick(SECOND, batch(&rig, 2, &[numbered(2)], &[]));
    rig.tick(SECOND, batch(&rig, 3, &[], &[Request { preemptions: 1, ..request }]));
    rig.finish();
    let decodes = rig.spans.iter().filter(|span| number(span, "rocm.summary.steps") == Some(2.0));
    let figures = decodes
        .map(|it| ["preemptions", "contention_time"].map(|key| number(it, &format!("rocm.summary.{key}"))));
    assert_eq!(Vec::from_iter(figures), [[Some(1.0), Some(0.0)]]);
    assert_eq!(rig.of_type(SpanType::Activity).len(), 1);
}

#[test]
fn a_step_that_a_failed_exec_has_ended_is_partial() {
    let mut rig = Rig::new(&[]);
    let step = Step { serial: 1, export: Export::Forced, is_interrupted: true, ..Step::default() };
    rig.tick(0, [Record::Step(Box::new(step))]);
    rig.finish();
    let mut is_partial = false;
    rig.of_type(SpanType::Step)[0].attributes(&mut |key, _| is_partial |= key == "rocm.summary.partial");
    assert!(is_partial);
}

#[test]
fn a_pause_in_a_workers_first_request_does_not_end_it() {
    let mut rig = Rig::new(&[]);
    let request = Request { arrival: rig.offset.try_into().ok(), is_root: true, ..numbered(1) };
    for serial in 1..=2 {
        rig.tick(SECOND, batch(&rig, serial, &[], &[request]));
        rig.tick(SECOND, []);
        rig.pipeline.note_idle();
        rig.tick(SECOND, []);
    }
    rig.finish();
    assert_eq!([SpanType::Activity, SpanType::Summary].map(|it| rig.of_type(it).len()), [1, 2]);
}

#[test]
fn a_request_that_leaves_long_after_its_span_has_ended_was_in_the_queue_once() {
    let mut rig = Rig::new(&[]);
    let request = Request { arrival: rig.offset.try_into().ok(), is_root: true, ..numbered(1) };
    let ended = Record::SpanEnded(request.context.span);
    rig.tick(SECOND, batch(&rig, 1, &[], &[request]).into_iter().chain([ended.clone()]));
    (0..5).for_each(|_| rig.tick(SECOND, []));
    let counts = |rig: &Rig| [SpanType::Activity, SpanType::Summary].map(|it| rig.of_type(it).len());
    assert_eq!(counts(&rig), [1, 2]);
    rig.tick(SECOND, [Record::RequestLeft(Box::new(request), rig.now), ended]);
    rig.finish();
    assert_eq!(counts(&rig), [1, 2]);
}
