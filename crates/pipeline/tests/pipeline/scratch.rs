//! Scratch events, as spans and as memory held.

use rocm_otel_model::{
    Call, Data, Device, Export, Number, Record, SECOND, Scratch, ScratchEvent, SpanData, SpanType, Symbol,
};

use crate::rig::{Rig, kernel, number};

fn event(event: ScratchEvent, call: Option<&Call>, queue: u64, bytes: Option<u64>) -> Record {
    Record::Scratch(Scratch {
        event,
        call: call.map(|call| call.id),
        thread: 9,
        device: Device::Node(1),
        queue,
        alternate: false,
        use_once: false,
        bytes,
        start: SECOND + 2_000,
        end: SECOND + 3_000,
        export: Export::Forced,
    })
}

#[test]
fn an_event_hangs_under_its_launch_whichever_comes_first() {
    for order in [[0, 1], [1, 0]] {
        let mut rig = Rig::new(&[]);
        let call = rig.launch(Symbol::new("spills"));
        let records = [Record::Call(call), event(ScratchEvent::Allocate, Some(&call), 1, Some(64))];
        order.into_iter().for_each(|place| rig.tick(10_000, [records[place].clone()]));
        let (scratch, launch) =
            (rig.of_type(SpanType::Scratch)[0].head(), rig.of_type(SpanType::Api)[0].head());
        assert_eq!((scratch.name, scratch.parent), ("scratch allocate", Some(launch.span_id)));
    }
}

#[test]
fn an_event_finds_a_launch_whose_kernel_has_already_come() {
    let (mut rig, name) = (Rig::new(&[]), Symbol::new("spills"));
    let call = rig.launch(name);
    rig.tick(10_000, [Record::Call(call), kernel(&call, name, call.end, call.end + 10)]);
    rig.tick(10_000, [event(ScratchEvent::Free, Some(&call), 1, None)]);
    let (scratch, launch) = (rig.of_type(SpanType::Scratch)[0].head(), rig.of_type(SpanType::Api)[0].head());
    assert_eq!(scratch.parent, Some(launch.span_id));
}

#[test]
fn a_block_is_not_held_if_its_allocation_arrives_after_its_queues_end() {
    let mut rig = Rig::new(&[]);
    let Record::Scratch(allocation) = event(ScratchEvent::Allocate, None, 1, Some(64)) else {
        unreachable!()
    };
    let end = Scratch { event: ScratchEvent::QueueDestroyed, end: allocation.end + 1, ..allocation };
    rig.tick(10_000, [end, allocation].map(Record::Scratch));
    let snapshot = rig.finish();
    let usage = snapshot.metrics.iter().find(|metric| metric.name == "rocm.scratch.usage").unwrap();
    assert!(matches!(&usage.data, Data::UpDownCounter(points) if points[0].value == Number::Int(0)));
}

#[test]
fn usage_follows_each_queue() {
    let mut rig = Rig::new(&[]);
    let allocate = |queue, bytes| event(ScratchEvent::Allocate, None, queue, Some(bytes));
    rig.tick(10_000, [allocate(1, 100), allocate(1, 200), allocate(2, 30), allocate(3, 4)]);
    rig.tick(
        10,
        [event(ScratchEvent::Free, None, 2, None), event(ScratchEvent::QueueDestroyed, None, 3, None)],
    );
    let snapshot = rig.finish();
    let usage = snapshot.metrics.iter().find(|metric| metric.name == "rocm.scratch.usage").unwrap();
    assert!(matches!(&usage.data, Data::UpDownCounter(points) if points[0].value == Number::Int(200)));
    let sizes: Vec<_> =
        rig.of_type(SpanType::Scratch).iter().filter_map(|span| number(span, "rocm.scratch.bytes")).collect();
    assert_eq!(sizes, [100.0, 200.0, 30.0, 4.0, 30.0]);
}
