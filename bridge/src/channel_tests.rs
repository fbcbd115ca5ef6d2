//! Tests the channel on real threads. They are not in `channel/`, which `tests/loom` compiles with loom's atomics.

use std::sync::Arc;

use rocm_otel_model::{CounterKey, Record, Symbol};

use crate::channel::{Producer, new};

#[test]
fn every_record_arrives_in_order_or_is_counted_while_rings_grow_and_run_out() {
    const THREADS: u64 = 4;
    const EACH: u64 = 50_000;
    const SMALL: usize = 4_000;
    let (channel, mut consumer) = new(SMALL);
    let calls = CounterKey::Calls(Symbol::new("call"));
    let threads: Vec<_> = (0..THREADS)
        .map(|thread| {
            let channel = Arc::clone(&channel);
            std::thread::spawn(move || {
                let (mut producer, counter) = (Producer::new(&channel), channel.counter(calls));
                for number in 1..=EACH {
                    producer.count(counter, 1);
                    producer.send(Record::Freed(thread << 32 | number, 0));
                }
            })
        })
        .collect();
    let (mut last, mut arrived, mut dropped, mut counted) = ([0; THREADS as usize], 0, 0, 0);
    let mut take = |record| match record {
        Record::Freed(mark, _) => {
            assert!(std::mem::replace(&mut last[(mark >> 32) as usize], mark) < mark);
            arrived += 1;
        }
        Record::Count(CounterKey::Dropped, amount) => dropped += amount,
        Record::Count(what, amount) if what == calls => counted += amount,
        other => panic!("{other:?}"),
    };
    while !threads.iter().all(|thread| thread.is_finished()) {
        consumer.drain(&mut take);
        consumer.read_counts(&mut take);
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    consumer.drain(&mut take);
    assert_eq!((arrived + dropped, counted), (THREADS * EACH, THREADS * EACH));
    assert_eq!(channel.spare_capacity(), SMALL, "ended threads give their rings back");
}
