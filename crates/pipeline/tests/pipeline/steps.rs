//! Steps and summaries at their edges.

use rocm_otel_model::{
    Arguments, Call, Context, Export, GraphId, Record, Request, SECOND, Scope, SpanData, SpanRef, SpanType,
    Step, Symbol, Usage,
};

use crate::rig::{Rig, kernel, number};

fn request() -> Context {
    Context { span: SpanRef::new([7; 16], [7; 8]).unwrap(), sampled: true, threshold: None, randomness: None }
}

/// An unsampled step that ends now, and has served [`request`].
fn step(rig: &Rig, serial: u32, start: u64) -> Record {
    let requests = vec![Request { context: request(), phase: None, weight: 1.0 }];
    let (name, number) = ("batch".to_owned(), serial.into());
    Record::Step(Box::new(Step {
        serial,
        name,
        number,
        start,
        end: rig.now,
        export: Export::No,
        enclosing: None,
        requests,
        phases: Vec::new(),
    }))
}

fn switch(rig: &Rig, scope: Scope, usage: Usage) -> Record {
    Record::Switch { thread: 1, scope, time: rig.now, usage }
}

#[test]
fn a_slow_call_that_outlasts_a_skipped_step_has_its_parent() {
    let mut rig = Rig::new(&[]);
    rig.tick(0, [switch(&rig, Scope::Step(1), Usage::default()), step(&rig, 1, rig.now)]);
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
    let (start, mut records) = (rig.now, vec![switch(&rig, Scope::Step(1), Usage::default())]);
    for _ in 0..2 {
        let call = Call { export: Export::No, ..rig.launch(name) };
        records.extend([Record::Call(call), kernel(&call, name, start + 10_000, start + 60_000)]);
    }
    records.extend([
        switch(&rig, Scope::Process, Usage { calls: 2, kernels: 2, last_end: rig.now, ..Usage::default() }),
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
            switch(&rig, Scope::Span(Context { span, ..request() }), usage(number - 1)),
            switch(&rig, Scope::Process, usage(number)),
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
    let mut records = vec![switch(&rig, Scope::Span(request()), Usage::default())];
    let graph = Arguments::GraphLaunch(GraphId { handle: 1, version: 0 });
    // The first of its 200 kernels begins 300 ns into the launch, and the second before that has returned too.
    let call = rig.call(1, graph, 200, Export::Forced);
    records.push(Record::Call(call));
    records.extend(
        (0..200).map(|it| call.start + 300 + 500 * it).map(|start| kernel(&call, name, start, start + 200)),
    );
    records.push(switch(&rig, Scope::Process, Usage { calls: 1, last_end: call.end, ..Usage::default() }));
    rig.tick(SECOND, records);
    rig.finish();
    let time =
        |part| number(rig.of_type(SpanType::Summary)[0], &format!("rocm.summary.{part}_time")).unwrap();
    assert_eq!(
        ["kernel", "queue", "idle"].map(|part| (time(part) * 1e9).round() as u64),
        [40_000, 59_700, 300]
    );
}
