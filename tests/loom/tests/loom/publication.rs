//! What a thread writes without a lock reaches the worker whole, once, and in order.

use std::sync::Arc;

use rocm_otel_model::{CounterKey, Device, ProgressEvent, Record, Stream, Symbol, Usage};

use crate::channel::{Channel, Consumer, Producer, pack};
use crate::{channel, model, spawn};

const STREAM: Stream = Stream { device: 1, id: 2 };

/// Does `work` while the worker drains `ticks` times, and then drains once more. Returns the records of each drain.
/// The work is on the thread that loom runs first, so that each read has every earlier write to choose from.
fn beside_the_worker(
    (channel, mut consumer): (Arc<Channel>, Consumer),
    ticks: usize,
    work: impl FnOnce(&mut Producer),
) -> Vec<Vec<Record>> {
    let mut producer = Producer::new(&channel);
    let tick = |consumer: &mut Consumer| {
        let mut records = Vec::new();
        consumer.drain(&mut |record| records.push(record));
        records
    };
    // This drain registers the producer.
    tick(&mut consumer);
    let worker = spawn(move || ((0..ticks).map(|_| tick(&mut consumer)).collect::<Vec<_>>(), consumer));
    work(&mut producer);
    let (mut seen, mut consumer) = worker.join().unwrap();
    drop(producer);
    seen.push(tick(&mut consumer));
    seen
}

#[test]
fn each_record_and_count_arrives_once_and_an_ended_thread_gives_its_ring_back() {
    model(2, || {
        let (channel, consumer) = channel::new(1_000);
        let calls = CounterKey::Calls(Symbol::new("call"));
        let counter = channel.counter(calls);
        let ticks = beside_the_worker((Arc::clone(&channel), consumer), 1, move |producer| {
            for address in 1..=2 {
                producer.count(counter, 1);
                assert!(producer.send(Record::Freed(address, 0)));
            }
        });
        let (mut freed, mut counted) = (Vec::new(), 0);
        for record in ticks.into_iter().flatten() {
            match record {
                Record::Freed(address, _) => freed.push(address),
                Record::Count(what, amount) if what == calls => counted += amount,
                other => panic!("{other:?}"),
            }
        }
        assert_eq!((freed, counted, channel.spare_capacity()), (vec![1, 2], 2, 1_000));
    });
}

#[test]
fn totals_come_after_the_records_before_them_and_cover_every_call_up_to_their_time() {
    model(2, || {
        let ticks = beside_the_worker(channel::new(1_000), 1, |producer| {
            producer.send(Record::Freed(1, 0));
            producer.usage().add(Usage { calls: 1, kernels: 1, last_end: 9, ..Usage::default() });
        });
        let records: Vec<_> = ticks.into_iter().flatten().collect();
        assert!(matches!(records[..], [Record::Freed(..), .., Record::Usage { .. }]), "{records:?}");
        for record in records {
            if let Record::Usage { usage: usage @ Usage { last_end: 9, .. }, .. } = record {
                assert_eq!((usage.calls, usage.kernels), (1, 1));
            }
        }
    });
}

#[test]
fn each_launch_is_seen_once_with_its_own_name() {
    model(2, || {
        let (channel, consumer) = channel::new(1_000);
        let names = ["first", "second"].map(Symbol::new);
        let counters = names.map(|name| channel.counter(CounterKey::Launches(name, Device::Ordinal(1))));
        let ticks = beside_the_worker((channel, consumer), 1, move |producer| {
            counters.into_iter().for_each(|counter| producer.heartbeat().queue(pack(counter, Some(STREAM))));
        });
        let launch = |record| match record {
            Record::Progress(ProgressEvent::Queued { stream: STREAM, kernel, .. }) => kernel,
            other => panic!("{other:?}"),
        };
        assert_eq!(ticks.into_iter().flatten().map(launch).collect::<Vec<_>>(), names.map(Some));
    });
}

#[test]
fn a_call_that_blocks_is_seen_with_its_name_and_stream() {
    model(2, || {
        let (channel, consumer) = channel::new(1_000);
        let function = Symbol::new("wait");
        let call = pack(channel.counter(CounterKey::Calls(function)), Some(STREAM));
        let earlier = pack(channel.counter(CounterKey::Calls(Symbol::new("earlier"))), None);
        let ticks = beside_the_worker((channel, consumer), 2, |producer| {
            producer.heartbeat().enter(earlier, 0);
            producer.heartbeat().enter(call, 5);
        });
        for record in ticks.into_iter().flatten() {
            let Record::Progress(ProgressEvent::Blocked(blocked)) = record else { panic!("{record:?}") };
            assert_eq!((blocked.function, blocked.stream, blocked.since), (function, Some(STREAM), 5));
        }
    });
}
