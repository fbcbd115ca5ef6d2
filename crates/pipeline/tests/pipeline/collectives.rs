//! Collectives and their launches, whose records come in any order or not at all.

use rocm_otel_model::{
    Annotation, AnnotationKind, Arguments, Blocked, Call, Collective, CollectiveGroup, CollectiveRecord,
    Communicator, Data, ExecutedBy, Export, Number, Outcome, Pattern, Payload, ProgressEvent, Record, SECOND,
    SpanData, SpanType, Symbol,
};
use rocm_otel_pipeline::*;

use crate::rig::{Rig, STREAM, kernel, number, total};

const COMMUNICATOR: Communicator = Communicator { id: 7, rank: 0, size: Some(4) };
const CHOSEN: Export = Export::Sampled { weight: 100.0, limited: true };
const TIMEOUT: u64 = 60 * SECOND;

/// An all-reduce of 4,000 bytes in a unit that is not exported, and its launch on `thread`.
fn all_reduce(rig: &mut Rig, sequence: u64, export: Export, thread: u32) -> (Collective, Call) {
    let id = rig.call(1, Arguments::None, 0, Export::No).id;
    let launch = Call { export: Export::No, thread, ..rig.launch(Symbol::new("ncclDevKernel")) };
    let mut call =
        Collective::new(id, Symbol::new("ncclAllReduce"), Pattern::AllReduce, (launch.start, launch.end));
    (call.position.communicator, call.position.sequence) = (Some(COMMUNICATOR), sequence.try_into().ok());
    call.payload = Some(Payload { data_type: "float32", element_bytes: 4, elements: 1_000 });
    (
        Collective {
            executed_by: ExecutedBy::Launch(launch.id),
            export,
            common: export != Export::No,
            ..call
        },
        launch,
    )
}

fn group(head: Collective) -> Record {
    let group = CollectiveGroup { thread: 1, head, members: Vec::new(), opens_unit: false };
    Record::Collective(CollectiveRecord::Returned(Box::new(group)))
}

fn launched(launch: Call) -> Record {
    Record::Collective(CollectiveRecord::Launch(Box::new(launch)))
}

fn ran(launch: &Call, nanoseconds: u64) -> Record {
    kernel(launch, Symbol::new("ncclDevKernel"), launch.end, launch.end + nanoseconds)
}

#[test]
fn each_collective_gets_its_own_kernels_time_however_the_threads_records_interleave() {
    for seed in 0..100 {
        let (mut rig, mut random) = (Rig::new(&[]), fastrand::Rng::with_seed(seed));
        let mut chosen = 0;
        for sequence in 1..=20 {
            let (export, is_promised) = (if random.bool() { CHOSEN } else { Export::No }, random.bool());
            chosen += usize::from(export == CHOSEN);
            let (call, launch) = all_reduce(&mut rig, sequence, export, 1 + u32::from(is_promised));
            let served =
                CollectiveRecord::LaunchedFor { communicator: COMMUNICATOR, launch: launch.id, method: None };
            let mut threads = match is_promised {
                true => vec![
                    vec![group(Collective { executed_by: ExecutedBy::Promised, ..call })],
                    vec![Record::Collective(served), launched(launch)],
                ],
                false => vec![vec![group(call), launched(launch)]],
            };
            threads.push(vec![ran(&launch, sequence * 1_000)]);
            while !threads.is_empty() {
                let thread = random.usize(..threads.len());
                rig.tick(random.u64(..SECOND / 10), threads[thread].pop());
                threads.retain(|records| !records.is_empty());
            }
        }
        let snapshot = rig.finish();
        let (spans, by_id) = (rig.of_type(SpanType::Collective), rig.by_id());
        assert_eq!((spans.len(), rig.of_type(SpanType::Kernel).len()), (chosen, chosen), "seed {seed}");
        for kernel in rig.of_type(SpanType::Kernel) {
            let above = |span: &Span| by_id[&(span.head().trace_id, span.head().parent.unwrap())];
            let call = above(above(kernel));
            let time = number(call, "rocm.collective.gpu_time").unwrap();
            assert_eq!(
                (time * 1e6).round(),
                number(call, "rocm.collective.sequence").unwrap(),
                "seed {seed}"
            );
            assert_eq!((number(call, "rocm.collective.bus_bandwidth").unwrap() * time).round(), 6_000.0);
        }
        let skipped = [SpanType::Collective, SpanType::Api, SpanType::Kernel]
            .map(|it| snapshot.record_counts[(it, Outcome::Skipped)]);
        assert_eq!(
            (skipped, snapshot.record_counts.total(Outcome::Lost)),
            ([20 - chosen as u64; 3], 0),
            "seed {seed}"
        );
        assert_eq!(total(&snapshot, "rocm.collective.io"), 80_000.0);
    }
}

#[test]
fn a_launch_that_nothing_claims_is_still_measured_and_a_kernel_that_never_ends_keeps_no_span_back() {
    let mut rig = Rig::new(&[]);
    let (_, unclaimed) = all_reduce(&mut rig, 1, CHOSEN, 1);
    rig.tick(1_000, [launched(unclaimed), ran(&unclaimed, 500)]);
    rig.tick(SECOND, []);
    assert_eq!(total(&rig.pipeline.snapshot(), "rocm.kernel.time"), 500e-9);

    let (call, launch) = all_reduce(&mut rig, 2, CHOSEN, 1);
    rig.tick(1_000, [launched(launch), group(call)]);
    assert!(rig.of_type(SpanType::Collective).is_empty());
    assert_eq!(rig.finish().record_counts[(SpanType::Kernel, Outcome::Lost)], 1);
    assert_eq!(number(rig.of_type(SpanType::Collective)[0], "rocm.collective.gpu_time"), None);
}

#[test]
fn a_collective_hangs_in_the_first_tick_after_its_stream_has_stood_still_for_the_timeout() {
    let mut rig = Rig::new(&[]);
    let ((first, ahead), (second, behind)) =
        (all_reduce(&mut rig, 1, CHOSEN, 1), all_reduce(&mut rig, 2, CHOSEN, 1));
    let queued = Record::Progress(ProgressEvent::Queued { thread: 1, stream: STREAM, kernel: None });
    rig.tick(0, [launched(ahead), group(first), launched(behind), group(second), queued]);
    let mut after = |seconds: u64, record: Option<Record>| {
        rig.tick(seconds * SECOND, record);
        (
            rig.pipeline.check_hangs(Some(TIMEOUT)).has_changed,
            rig.pipeline.hangs().first().and_then(|hang| hang.sequence),
        )
    };
    assert_eq!(after(50, Some(ran(&ahead, 50 * SECOND))), (false, None));
    assert_eq!(after(59, None), (false, None), "it has only been queued behind work that moved");
    assert_eq!(after(1, None), (true, Some(2)));
    assert_eq!(after(59, None), (false, Some(2)));
    assert_eq!(after(2, None), (true, Some(2)));
    assert_eq!(after(1, Some(Record::Collective(CollectiveRecord::Closed(COMMUNICATOR)))), (true, None));

    // The series of an aborted communicator and of its hang are sent for a while, and then no more.
    let mut has_series = |seconds: u64| {
        rig.tick(seconds * SECOND, []);
        let metrics = rig.pipeline.snapshot().metrics;
        ["rocm.collective.", "rocm.hang."]
            .map(|prefix| metrics.iter().any(|metric| metric.name.starts_with(prefix)))
    };
    assert_eq!([1, 360, 1].map(&mut has_series), [[true; 2], [true; 2], [false; 2]]);
}

fn blocked_in(call: &Collective) -> Record {
    let (function, since, collective) = (call.function, call.start, Some(call.position));
    Record::Progress(ProgressEvent::Blocked(Box::new(Blocked {
        thread: 1,
        function,
        since,
        stream: None,
        collective,
    })))
}

/// The sequence numbers enqueued and completed.
fn reached(rig: &mut Rig) -> [f64; 2] {
    rig.pipeline.check_hangs(Some(TIMEOUT));
    let snapshot = rig.pipeline.snapshot();
    ["enqueued", "completed"].map(|it| total(&snapshot, &format!("rocm.collective.sequence.{it}")))
}

#[test]
fn a_launch_waits_for_its_claim_as_long_as_its_call_has_not_returned() {
    let mut rig = Rig::new(&[]);
    let (call, launch) = all_reduce(&mut rig, 1, CHOSEN, 1);
    rig.tick(0, [launched(launch)]);
    for _ in 0..3 {
        rig.tick(SECOND, [blocked_in(&call)]);
        assert_eq!(reached(&mut rig), [1.0, 0.0]);
    }
    rig.tick(SECOND, []);
    rig.tick(SECOND, [group(call)]);
    assert_eq!(reached(&mut rig), [1.0, 0.0]);
    rig.tick(SECOND, [ran(&launch, 1_000)]);
    assert_eq!(reached(&mut rig), [1.0, 1.0]);
    assert_eq!(number(rig.of_type(SpanType::Collective)[0], "rocm.collective.gpu_time"), Some(1e-6));
}

#[test]
fn a_call_that_blocked_and_then_got_no_number_does_not_count_as_enqueued() {
    let mut rig = Rig::new(&[]);
    let (mut call, _) = all_reduce(&mut rig, 1, CHOSEN, 1);
    rig.tick(SECOND, [blocked_in(&call)]);
    assert_eq!(reached(&mut rig), [1.0, 0.0]);
    (call.position.sequence, call.executed_by) = (None, ExecutedBy::Graph);
    rig.tick(SECOND, [group(call)]);
    assert_eq!(reached(&mut rig), [0.0, 0.0]);
}

#[test]
fn a_promised_call_that_was_carried_out_unseen_is_no_hang() {
    for (reported, captured) in [(false, false), (true, false), (true, true)] {
        let mut rig = Rig::new(&[]);
        let (call, _) = all_reduce(&mut rig, 1, CHOSEN, 1);
        let unseen = CollectiveRecord::Unseen { communicator: COMMUNICATOR, time: rig.now, captured };
        rig.tick(0, reported.then_some(Record::Collective(unseen)));
        rig.tick(0, [group(Collective { executed_by: ExecutedBy::Promised, ..call })]);
        rig.tick(TIMEOUT, []);
        assert_eq!(rig.pipeline.check_hangs(Some(TIMEOUT)).has_changed, !reported);
        assert_eq!(
            total(&rig.pipeline.snapshot(), "rocm.collective.calls"),
            f64::from(reported && !captured)
        );
    }
}

#[test]
fn a_common_collective_keeps_its_span_when_its_range_is_full() {
    let mut rig = Rig::new(&[]);
    let id = rig.call(1, Arguments::None, 0, CHOSEN).id;
    let (kind, text, time) = (AnnotationKind::Push, "epoch".to_owned(), rig.now);
    let range = Annotation { id, kind, text, thread: 1, time, export: CHOSEN, opens_unit: true };
    let calls: Vec<_> = (0..6_000).map(|_| Record::Call(rig.call(1, Arguments::None, 0, CHOSEN))).collect();
    rig.tick(0, [Record::Annotation(range)].into_iter().chain(calls));
    let (call, launch) = all_reduce(&mut rig, 1, CHOSEN, 1);
    rig.tick(0, [launched(launch), group(call), ran(&launch, 1_000)]);
    assert!(rig.finish().record_counts[(SpanType::Api, Outcome::Folded)] > 1_000);

    let [collective, kernel, range] =
        [SpanType::Collective, SpanType::Kernel, SpanType::Range].map(|it| rig.of_type(it)[0].head());
    assert_eq!(kernel.trace_id, collective.trace_id);
    let root = rig.by_id()[&(collective.trace_id, collective.parent.unwrap())];
    assert!(root.head().links.iter().any(|link| link.trace_id == range.trace_id));
}

#[test]
fn a_hang_whose_cause_changes_ends_its_first_series() {
    let mut rig = Rig::new(&[]);
    let (call, launch) = all_reduce(&mut rig, 1, CHOSEN, 1);
    let (function, since, stream) = (Symbol::new("wait"), rig.now, Some(STREAM));
    let waits = || {
        Record::Progress(ProgressEvent::Blocked(Box::new(Blocked {
            thread: 1,
            function,
            since,
            stream,
            collective: None,
        })))
    };
    rig.tick(0, [launched(launch), group(call)]);
    let mut series = |records: Vec<Record>| {
        rig.tick(TIMEOUT, records);
        rig.pipeline.check_hangs(Some(TIMEOUT));
        let metrics = rig.pipeline.snapshot().metrics;
        metrics.iter().find(|metric| metric.name == "rocm.hang.duration").map(|metric| match &metric.data {
            Data::Gauge(points) => points.iter().map(|it| it.value != Number::Float(0.0)).collect(),
            _ => Vec::new(),
        })
    };
    assert_eq!(series(vec![waits()]), Some(vec![true]));
    assert_eq!(series(vec![waits(), ran(&launch, 1_000)]), Some(vec![true, false]));
}

#[test]
fn launches_that_are_too_many_to_hold_for_their_calls_are_measured_and_counted() {
    let mut rig = Rig::new(&[]);
    let launches: Vec<_> = (1..=10_241).map(|sequence| all_reduce(&mut rig, sequence, CHOSEN, 1).1).collect();
    rig.tick(1_000, launches.iter().flat_map(|launch| [launched(*launch), ran(launch, 1_000)]));
    let snapshot = rig.finish();
    assert_eq!((total(&snapshot, "rocm.kernel.time") * 1e6).round(), 10_241.0);
    assert_eq!(total(&snapshot, "rocm.otel.repairs"), 10_240.0);
}
