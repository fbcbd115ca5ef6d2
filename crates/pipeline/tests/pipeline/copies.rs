//! The sizes of copies and the memory in use, with more of each than the tables hold.

use rocm_otel_model::{
    Allocation, Arguments, BatchItem, BatchKey, Call, Data, Device, Direction, Export, GraphId, Memory,
    Number, Operation, OperationDetails, Record, SECOND, Snapshot, SpanType, Work,
};

use crate::rig::{Rig, number, total};

fn level(snapshot: &Snapshot, name: &str) -> Option<i64> {
    let metric = snapshot.metrics.iter().find(|metric| metric.name == name)?;
    let Data::UpDownCounter(points) = &metric.data else { return None };
    points.iter().map(|point| if let Number::Int(bytes) = point.value { Some(bytes) } else { None }).sum()
}

fn allocated(address: u64, bytes: u64, time: u64) -> Record {
    Record::Allocated(Allocation { address, bytes, memory: Memory::Device, device: Device::Node(1), time })
}

fn copy(bytes: Option<u64>) -> Work {
    Work::Copy { bytes, direction: Some(Direction::HostToDevice) }
}

fn finished(call: &Call, work: Work) -> Record {
    let (device, details) = (Device::Node(1), OperationDetails::default());
    let (start, end) = (call.end, call.end + 10);
    Record::Operation(Operation { call: Some(call.id), work, device, queue: 0, start, end, details })
}

#[test]
fn allocations_past_the_limit_are_counted_and_their_frees_change_nothing() {
    let (mut rig, all) = (Rig::new(&[]), 1_000_000);
    let usage = |rig: &mut Rig| {
        let snapshot = rig.pipeline.snapshot();
        (level(&snapshot, "rocm.memory.usage"), total(&snapshot, "rocm.otel.repairs"))
    };
    rig.tick(1, (0..all).map(|address| allocated(address, 8, 1)));
    assert_eq!(usage(&mut rig), (Some(8 * 400_000), 600_000.0));
    rig.tick(1, (399_990..400_123).map(|address| Record::Freed(address, 2)).chain([allocated(all, 5, 3)]));
    assert_eq!(usage(&mut rig), (Some(8 * 399_990 + 5), 600_000.0));
}

#[test]
fn memory_from_before_a_pause_is_unverified_until_it_is_freed_or_replaced() {
    let mut rig = Rig::new(&[]);
    let levels = |rig: &mut Rig| {
        let snapshot = rig.pipeline.snapshot();
        ["rocm.memory.usage", "rocm.otel.unverified_memory"].map(|name| level(&snapshot, name))
    };
    rig.tick(10, [allocated(1, 1, 5), allocated(2, 20, 5)]);
    assert_eq!(levels(&mut rig), [Some(21), None]);
    rig.pipeline.note_pause();
    let later = rig.now + 1;
    // The first is from before the pause, and its record is late.
    rig.tick(10, [allocated(3, 300, 6), allocated(4, 4_000, later)]);
    assert_eq!(levels(&mut rig), [Some(4_321), Some(321)]);
    rig.tick(10, [Record::Freed(1, later), allocated(2, 50, later), Record::Freed(4, later + 1)]);
    assert_eq!(levels(&mut rig), [Some(350), Some(300)]);
}

#[test]
fn batches_past_the_limit_are_counted_and_their_room_comes_back() {
    let mut rig = Rig::new(&[]);
    let batch = |rig: &mut Rig, copies: u64| {
        let arguments = Arguments::Copy { bytes: None, direction: None, gpu: Some(0) };
        let call = rig.call(1, arguments, copies as u32, Export::Forced);
        let item = |bytes| BatchItem { work: copy(Some(bytes)), key: BatchKey::Device(Device::Node(1)) };
        (call, Record::Batch(call.id, (1..=copies).map(item).collect()))
    };
    // The records of these calls never come.
    let abandoned: Vec<_> = (0..200).map(|_| batch(&mut rig, 10_000).1).collect();
    rig.tick(1, abandoned);
    assert_eq!(total(&rig.pipeline.snapshot(), "rocm.otel.repairs"), 180.0);
    rig.tick(20 * SECOND, []);
    let (call, items) = batch(&mut rig, 3);
    rig.tick(100, [items, Record::Call(call)].into_iter().chain((0..3).map(|_| finished(&call, copy(None)))));
    assert_eq!(total(&rig.finish(), "rocm.otel.repairs"), 180.0);
    let sizes: Vec<_> =
        rig.of_type(SpanType::Copy).iter().map(|span| number(span, "rocm.copy.bytes")).collect();
    assert_eq!(sizes, [1.0, 2.0, 3.0].map(Some));
}

#[test]
fn a_graphs_copy_of_unknown_size_is_counted_as_missing() {
    let (mut rig, graph) = (Rig::new(&[]), GraphId { handle: 1, version: 0 });
    let call = rig.call(1, Arguments::GraphLaunch(graph), 2, Export::Forced);
    let replay =
        |exported| Record::Replay { graph, contents: None, thread: 1, device: Device::Node(1), exported };
    let work = [finished(&call, copy(None)), finished(&call, copy(Some(100)))];
    rig.tick(100, [replay(true), Record::Call(call), replay(false), replay(false)].into_iter().chain(work));
    let snapshot = rig.finish();
    assert_eq!(["rocm.copy.io", "rocm.otel.repairs"].map(|name| total(&snapshot, name)), [300.0, 3.0]);
}
