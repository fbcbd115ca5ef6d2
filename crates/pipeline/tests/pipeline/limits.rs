//! The tables of requests, steps, summaries and traces, far past their usual load. Each stays right, or
//! says what it could not do.

use rocm_otel_model::{
    Arguments, Call, Context, Device, Export, GraphId, Outcome, Record, Request, SECOND, Scope, Snapshot,
    SpanData, SpanRef, SpanType, Step, Symbol, Usage,
};
use rocm_otel_pipeline::*;

use crate::rig::{Rig, kernel, number, total};

/// Enough for every summary.
const AMPLE: &[(&str, &str)] = &[("ROCM_OTEL_SPAN_BUDGET", "1000000")];
const TICK: u64 = SECOND / 100;

fn request(number: u64) -> Context {
    let span = SpanRef::new(u128::from(number + 1).to_be_bytes(), [7; 8]).unwrap();
    Context { span, sampled: true, threshold: None, randomness: None }
}

fn is_partial(span: &Span) -> bool {
    let mut found = false;
    span.attributes(&mut |name, _| found |= name == "rocm.summary.partial");
    found
}

fn repairs(snapshot: &Snapshot) -> usize {
    total(snapshot, "rocm.otel.repairs") as usize
}

/// The first thread, as it launches kernels for one owner after another.
#[derive(Default)]
struct Thread {
    usage: Usage,
    records: Vec<Record>,
}

impl Thread {
    fn switch(&mut self, rig: &Rig, scope: Scope) {
        self.records.extend([
            Record::UsageAtSwitch(1, self.usage),
            Record::Switch { thread: 1, scope, time: rig.now },
        ]);
    }

    /// The kernel's own record is left to the caller.
    fn launch(&mut self, rig: &mut Rig, export: Export) -> Call {
        let call = Call { export, ..rig.launch(Symbol::new("gemm")) };
        let Usage { calls, kernels, .. } = self.usage;
        self.usage = Usage { calls: calls + 1, kernels: kernels + 1, last_end: call.end, ..self.usage };
        if export != Export::No {
            self.records.push(Record::Call(call));
        }
        call
    }

    fn end_step(&mut self, rig: &Rig, serial: u32, name: &str, requests: Vec<Request>) {
        self.switch(rig, Scope::Process);
        self.records.push(Record::Step(Box::new(Step {
            serial,
            name: name.to_owned(),
            number: serial.into(),
            start: rig.now - 1_000,
            end: rig.now,
            export: Export::Forced,
            requests,
            phases: vec![name.to_owned()],
            ..Step::default()
        })));
    }

    fn tick(&mut self, rig: &mut Rig, elapsed: u64) {
        self.switch(rig, Scope::Process);
        rig.tick(elapsed, self.records.drain(..));
    }
}

fn ran(call: &Call, start: u64, end: u64) -> Record {
    kernel(call, Symbol::new("gemm"), start, end)
}

/// Keeps so many requests open, each with a kernel in each of two rounds.
fn open_requests(variables: &[(&str, &str)], count: u64) -> (Rig, Snapshot) {
    let (mut rig, mut thread) = (Rig::new(variables), Thread::default());
    for (round, number) in (0..2).flat_map(|round| (0..count).map(move |number| (round, number))) {
        thread.switch(&rig, Scope::Span(request(number)));
        thread.launch(&mut rig, Export::No);
        thread.records.extend((round == 1).then_some(Record::SpanEnded(request(number).span)));
        if number % 2_000 == 1_999 {
            thread.tick(&mut rig, TICK);
        }
    }
    let snapshot = rig.finish();
    (rig, snapshot)
}

#[test]
fn sixty_thousand_open_requests_get_one_whole_summary_each() {
    let (rig, snapshot) = open_requests(AMPLE, 60_000);
    assert!(rig.spans.iter().all(|it| number(it, "rocm.summary.kernels") == Some(2.0) && !is_partial(it)));
    assert_eq!((rig.spans.len(), repairs(&snapshot)), (60_000, 0));
}

#[test]
fn past_that_a_summary_is_whole_or_says_that_it_is_not_and_is_exported_or_counted() {
    let (rig, snapshot) = open_requests(&[], 70_000);
    assert!(rig.spans.iter().all(|it| number(it, "rocm.summary.kernels") == Some(2.0) || is_partial(it)));
    let summaries = rig.spans.len() + snapshot.record_counts[(SpanType::Summary, Outcome::Skipped)] as usize;
    assert!(summaries > 70_000 && repairs(&snapshot) >= 2 * (summaries - 70_000), "{summaries}");
}

#[test]
fn requests_that_are_over_make_room_first() {
    let (mut rig, mut thread) = (Rig::new(AMPLE), Thread::default());
    for number in (0..70_000).chain([0]) {
        thread.switch(&rig, Scope::Span(request(number)));
        thread.launch(&mut rig, Export::No);
        thread.records.extend((number > 0).then_some(Record::SpanEnded(request(number).span)));
    }
    thread.tick(&mut rig, TICK);
    assert_eq!(repairs(&rig.finish()), 0);
    let first = rig.spans.iter().find(|it| it.head().trace_id == request(0).span.trace_id).unwrap();
    assert_eq!(number(first, "rocm.summary.kernels"), Some(2.0));
}

#[test]
fn rest_stands_in_for_ends_only_where_none_is_reported() {
    for (reports_ends, summaries) in [(false, 1), (true, 0)] {
        let (mut rig, mut thread) = (Rig::new(&[]), Thread::default());
        thread.switch(&rig, Scope::Span(request(0)));
        thread.launch(&mut rig, Export::No);
        thread.records.extend(reports_ends.then_some(Record::SpanEnded(request(1).span)));
        thread.tick(&mut rig, TICK);
        rig.pipeline.note_idle();
        thread.tick(&mut rig, 2 * SECOND);
        assert_eq!(rig.spans.len(), summaries);
    }
}

#[test]
fn links_past_the_limit_are_counted() {
    let mut rig = Rig::new(&[]);
    rig.tick(TICK, (0..170_000).map(|number| Record::Links(request(number).span, vec![request(0).span])));
    assert_eq!(repairs(&rig.finish()), 170_000 - 16_384);
}

#[test]
fn a_request_that_steps_had_no_room_for_is_counted_and_then_partial() {
    let (mut rig, mut thread) = (Rig::new(&[]), Thread::default());
    let batch =
        |first: u64| (first..first + 1_000).map(|it| Request { phase: Some(0), ..Request::new(request(it)) });
    for (serial, first) in (1..).zip((0..330_000).step_by(1_000)) {
        thread.end_step(&rig, serial, "decode", batch(first).collect());
    }
    thread.records.extend((0..2_000).map(|number| Record::SpanEnded(request(number).span)));
    (0..3).for_each(|_| thread.tick(&mut rig, TICK));
    thread.end_step(&rig, 331, "decode", batch(329_000).collect());
    thread.tick(&mut rig, TICK);
    assert_eq!(repairs(&rig.finish()), 330_000 - 32_768);
    let summaries = rig.of_type(SpanType::Summary);
    assert_eq!((summaries.len(), summaries.iter().filter(|it| is_partial(it)).count()), (33_768, 1_000));
}

#[test]
fn names_and_phases_past_their_limits_share_one_and_no_step_is_lost() {
    let (mut rig, mut thread) = (Rig::new(&[]), Thread::default());
    for serial in 1..=3_000 {
        let served = Request { phase: Some(0), ..Request::new(request(0)) };
        thread.end_step(&rig, serial, &format!("phase {serial}"), vec![served]);
    }
    thread.tick(&mut rig, TICK);
    let snapshot = rig.finish();
    let summaries = rig.of_type(SpanType::Summary);
    let steps: Vec<_> = summaries.iter().map(|it| number(it, "rocm.summary.steps").unwrap() as u32).collect();
    assert_eq!((steps, summaries[8].head().name), ([vec![1; 8], vec![2_992]].concat(), "gpu other"));
    let durations = snapshot.metrics.iter().find(|it| it.name == "rocm.step.duration").unwrap();
    let rocm_otel_model::Data::Histogram(points) = &durations.data else { panic!("no histogram") };
    assert_eq!((points.len(), points.iter().map(|it| it.value.count).sum::<u64>()), (65, 3_000));
}

#[test]
fn steps_that_had_no_room_to_wait_for_their_work_are_partial_and_counted() {
    let (mut rig, mut thread, mut work) = (Rig::new(&[]), Thread::default(), Vec::new());
    for serial in 1..=50_000 {
        thread.switch(&rig, Scope::Step(serial));
        let call = thread.launch(&mut rig, Export::Forced);
        work.push(ran(&call, call.end, call.end + 500));
        thread.end_step(&rig, serial, "batch", Vec::new());
    }
    thread.tick(&mut rig, TICK);
    rig.tick(TICK, work);
    let snapshot = rig.finish();
    let (partial, whole): (Vec<_>, Vec<_>) =
        rig.of_type(SpanType::Step).into_iter().partition(|it| is_partial(it));
    assert_eq!((partial.len() + whole.len(), partial.len()), (50_000, repairs(&snapshot)));
    assert!(
        whole.len() > 12_000 && whole.iter().all(|it| number(it, "rocm.summary.kernel_time") == Some(500e-9))
    );
}

#[test]
fn a_long_requests_time_is_exact_unless_work_comes_after_its_time_was_settled() {
    for is_late in [false, true] {
        let (mut rig, mut thread) = (Rig::new(&[]), Thread::default());
        thread.switch(&rig, Scope::Span(request(0)));
        let first = thread.launch(&mut rig, Export::Forced);
        for _ in 1..90_000 {
            let call = thread.launch(&mut rig, Export::Forced);
            thread.records.push(ran(&call, call.end + 100, call.end + 600));
        }
        let place = if is_late { thread.records.len() } else { 2 };
        thread.records.insert(place, ran(&first, first.end + 100, first.end + 600));
        thread.tick(&mut rig, TICK);
        let snapshot = rig.finish();
        let summary = rig.of_type(SpanType::Summary)[0];
        assert_eq!((is_partial(summary), repairs(&snapshot)), (is_late, is_late.into()));
        assert_eq!(number(summary, "rocm.summary.kernel_time") == Some(0.045), !is_late);
    }
}

#[test]
fn a_full_trace_is_remembered_among_any_number_of_small_ones() {
    let (mut rig, mut thread) = (Rig::new(&[]), Thread::default());
    for small in [70_000, 0] {
        thread.switch(&rig, Scope::Span(request(0)));
        for _ in 0..4_000 {
            let call = thread.launch(&mut rig, Export::Forced);
            thread.records.push(ran(&call, call.end, call.end + 500));
        }
        for number in 1..=small {
            thread.switch(&rig, Scope::Span(request(number)));
            thread.launch(&mut rig, Export::No);
            thread.records.push(Record::SpanEnded(request(number).span));
            if number % 10_000 == 0 {
                thread.tick(&mut rig, SECOND);
            }
        }
        thread.tick(&mut rig, SECOND);
    }
    rig.finish();
    let in_first = rig.spans.iter().filter(|it| it.head().trace_id == request(0).span.trace_id).count();
    assert!((2_000..=5_000).contains(&in_first), "{in_first}");
    assert_eq!(rig.of_type(SpanType::Kernel).len(), 8_000);
}

#[test]
fn a_request_that_replays_thousands_of_graphs_counts_their_kernels_or_is_partial() {
    for is_late in [false, true] {
        let (mut rig, mut thread, mut late) = (Rig::new(&[]), Thread::default(), Vec::new());
        thread.switch(&rig, Scope::Span(request(0)));
        for graph in (1..=2_560).map(|handle| GraphId { handle, version: 0 }) {
            let call = rig.call(
                1,
                Arguments::GraphLaunch(graph),
                1,
                Export::Sampled { weight: 1.0, limited: false },
            );
            let replay =
                Record::Replay { graph, contents: None, thread: 1, device: Device::Node(1), exported: true };
            thread.usage.calls += 1;
            thread.records.extend([replay, Record::Call(call)]);
            if is_late { &mut late } else { &mut thread.records }.push(ran(&call, call.end, call.end + 10));
        }
        thread.records.extend(late);
        thread.tick(&mut rig, TICK);
        let snapshot = rig.finish();
        let summary = rig.spans.iter().find(|it| it.head().name == "gpu summary").unwrap();
        assert_eq!(number(summary, "rocm.summary.kernels") == Some(2_560.0), !is_late);
        assert_eq!((is_partial(summary), repairs(&snapshot)), (is_late, is_late.into()));
    }
}

#[test]
fn requests_that_go_on_after_the_process_seemed_to_end_get_partial_summaries() {
    let (mut rig, mut thread) = (Rig::new(&[]), Thread::default());
    let mut work = |serial, direct, served| {
        thread.switch(&rig, Scope::Span(request(direct)));
        thread.launch(&mut rig, Export::No);
        thread.end_step(&rig, serial, "decode", vec![Request::new(request(served))]);
        thread.tick(&mut rig, TICK);
        rig.spans.clear();
        assert_eq!(repairs(&rig.finish()), 0);
        rig.of_type(SpanType::Summary).into_iter().map(is_partial).collect::<Vec<_>>()
    };
    assert_eq!([work(1, 0, 1), work(2, 0, 1), work(3, 2, 3)], [[false; 2], [true; 2], [false; 2]]);
}
