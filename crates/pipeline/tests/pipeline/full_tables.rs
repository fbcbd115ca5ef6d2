//! The tables of graphs, events, streams and communicators stay right when they fill, or count what they could not do.

use std::sync::Arc;

use rocm_otel_model::{
    Arguments, Awaited, Call, CollectiveRecord, Communicator, Data, Device, Export, GraphContents, GraphId,
    GraphPart, Number, Outcome, ProgressEvent, Record, SECOND, Snapshot, SpanData, SpanType, Stream, Symbol,
    Work,
};
use rocm_otel_pipeline::*;

use crate::rig::{Rig, STREAM, kernel, total};

/// The repairs in all, which must be of this kind.
fn repairs(snapshot: &Snapshot, kind: &str) -> f64 {
    let metric = snapshot.metrics.iter().find(|metric| metric.name == "rocm.otel.repairs");
    if let Some(Data::Counter(points)) = metric.map(|metric| &metric.data) {
        assert!(points.iter().all(|point| format!("{:?}", point.attributes).contains(kind)), "{points:?}");
    }
    total(snapshot, "rocm.otel.repairs")
}

fn replay(handle: u64, contents: &Arc<GraphContents>) -> Record {
    let (graph, contents) = (GraphId { handle, version: 0 }, Some(Arc::clone(contents)));
    Record::Replay { graph, contents, thread: 1, device: Device::Ordinal(0), exported: false }
}

#[test]
fn graphs_whose_packets_were_seen_are_counted_exactly_however_many_they_are() {
    const GRAPHS: u64 = 100_000;
    let part = GraphPart { work: Work::Kernel(Symbol::new("gemm")), device: Device::Node(1), count: 8 };
    let (mut rig, contents) = (
        Rig::new(&[]),
        Arc::new(GraphContents {
            parts: vec![part],
            is_complete: true,
            are_copies_counted: true,
            ..GraphContents::default()
        }),
    );
    for _ in 0..2 {
        rig.tick(SECOND, (0..GRAPHS).map(|handle| replay(handle, &contents)));
    }
    let snapshot = rig.finish();
    assert_eq!(total(&snapshot, "rocm.kernel.launches"), (2 * 8 * GRAPHS) as f64);
    assert_eq!(snapshot.record_counts[(SpanType::Kernel, Outcome::Skipped)], 2 * 8 * GRAPHS);
    assert_eq!(total(&snapshot, "rocm.otel.repairs"), 0.0);
}

#[test]
fn a_replay_of_a_graph_that_only_records_show_is_counted_or_said_to_be_uncounted() {
    for (graphs, is_exact) in [(20_000, true), (60_000, false)] {
        let (mut rig, name, contents) = (Rig::new(&[]), Symbol::new("gemm"), Arc::default());
        for handle in 0..graphs {
            let call = rig.call(1, Arguments::GraphLaunch(GraphId { handle, version: 0 }), 1, Export::No);
            let records =
                [replay(handle, &contents), Record::Call(call), kernel(&call, name, call.end, call.end)];
            records.into_iter().for_each(|record| rig.pipeline.accept(record));
        }
        rig.tick(61 * SECOND, []);
        rig.tick(SECOND, (0..graphs).map(|handle| replay(handle, &contents)));
        let snapshot = rig.finish();
        let missing = 2.0 * graphs as f64 - total(&snapshot, "rocm.kernel.launches");
        let uncounted = repairs(&snapshot, "uncounted_replay");
        assert!(0.0 <= missing && missing <= uncounted, "{missing} are missing, and {uncounted} said to be");
        assert_eq!(uncounted == 0.0, is_exact);
    }
}

#[test]
fn timed_work_that_outlasts_the_table_of_pending_calls_is_counted_as_missing() {
    const LAUNCHES: u32 = 230_000;
    let (mut rig, name) = (Rig::new(&[]), Symbol::new("gemm"));
    let calls: Vec<_> = (0..LAUNCHES).map(|_| Call { export: Export::No, ..rig.launch(name) }).collect();
    rig.tick(0, calls.iter().copied().map(Record::Call));
    rig.tick(SECOND, calls.iter().map(|call| kernel(call, name, call.end, call.end + 1_000)));
    let snapshot = rig.finish();
    let (timed, missing) = (total(&snapshot, "rocm.kernel.time") * 1e6, repairs(&snapshot, "missing_record"));
    assert!(missing > 0.0);
    assert_eq!(timed.round() + missing, f64::from(LAUNCHES));
}

#[test]
fn the_latest_events_keep_their_links_and_the_others_are_counted() {
    const EVENTS: u64 = 163_840;
    let mut rig = Rig::new(&[]);
    let mut records = vec![Record::Call(rig.launch(Symbol::new("gemm")))];
    let recorded = (0..EVENTS).map(Arguments::RecordEvent);
    let awaited = (0..EVENTS).map(|event| Arguments::Synchronize(Awaited::Event(event)));
    records.extend(recorded.chain(awaited).map(|it| Record::Call(rig.call(1, it, 0, Export::Forced))));
    rig.tick(0, records);
    let unlinked = repairs(&rig.finish(), "link_overflow");
    let calls = rig.of_type(SpanType::Api);
    let is_linked = |span: &&&Span| !span.head().links.is_empty();
    assert!(calls.iter().rev().take(10_000).all(|span| is_linked(&span)));
    assert_eq!(calls.iter().filter(is_linked).count() as f64 + unlinked, EVENTS as f64);
    assert_eq!(unlinked, (EVENTS - 16_384) as f64, "the oldest quarter is evicted each time");

    // Old events expire, so a new one evicts nothing.
    rig.tick(61 * SECOND, []);
    let launch = rig.launch(Symbol::new("gemm"));
    let calls = [Arguments::RecordEvent(EVENTS), Arguments::Synchronize(Awaited::Event(EVENTS))]
        .map(|it| rig.call(1, it, 0, Export::Forced));
    rig.tick(0, [launch].into_iter().chain(calls).map(Record::Call));
    assert_eq!(repairs(&rig.finish(), "link_overflow"), unlinked);
    assert_eq!(rig.of_type(SpanType::Api).last().unwrap().head().links.len(), 1);
}

#[test]
fn a_stalled_stream_outlasts_any_number_of_others() {
    let mut rig = Rig::new(&[]);
    let queued = |stream| Record::Progress(ProgressEvent::Queued { thread: 1, stream, kernel: None });
    rig.tick(
        0,
        [
            queued(STREAM),
            Record::Progress(ProgressEvent::Probed { stream: STREAM, busy: true, time: rig.now }),
        ],
    );
    rig.tick(SECOND, (2..50_000).map(|id| queued(Stream { device: 0, id })));
    rig.tick(60 * SECOND, [Record::Progress(ProgressEvent::Polled)]);
    rig.pipeline.check_hangs(Some(60 * SECOND));
    assert_eq!((rig.pipeline.hangs().len(), total(&rig.finish(), "rocm.otel.repairs")), (1, 0.0));
}

#[test]
fn destroyed_communicators_make_room_and_open_ones_that_find_none_are_counted() {
    let mut rig = Rig::new(&[]);
    let communicator = |id| Communicator { id, rank: 0, size: Some(2) };
    let (opened, closed) = (CollectiveRecord::Opened, CollectiveRecord::Closed);
    let brief = (0..40_000).map(communicator).flat_map(|it| [opened(it), closed(it)]);
    rig.tick(0, brief.map(Record::Collective));
    assert_eq!(total(&rig.pipeline.snapshot(), "rocm.otel.repairs"), 0.0);

    rig.tick(0, (40_000..80_000).map(|id| Record::Collective(opened(communicator(id)))));
    let snapshot = rig.finish();
    let metric = snapshot.metrics.iter().find(|metric| metric.name == "rocm.collective.sequence.enqueued");
    let Some(Data::Gauge(points)) = metric.map(|metric| &metric.data) else { panic!("no gauge") };
    assert!(points.iter().all(|point| point.value == Number::Int(0)));
    assert_eq!((points.len(), repairs(&snapshot, "communicator_overflow")), (4_096, 40_000.0 - 4_096.0));
}
