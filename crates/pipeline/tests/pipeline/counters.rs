//! Hardware counters, in metrics and on kernels.

use rocm_otel_model::{Call, CounterRecord, Data, Device, Number, Record, SECOND, SpanType, Symbol};

use crate::rig::{Rig, kernel, number, total};

fn values(dispatch: u64, kernel: &str, values: &[(&str, f64)]) -> Record {
    Record::Counter(CounterRecord::Kernel {
        dispatch: dispatch.try_into().ok(),
        kernel: Symbol::new(kernel),
        device: Device::Node(1),
        values: values.iter().map(|&(name, value)| (Symbol::new(name), value)).collect(),
    })
}

/// The kernel of `call`, as dispatch 1.
fn counted(call: &Call, name: Symbol) -> Record {
    let Record::Operation(mut operation) = kernel(call, name, call.end, call.end + 10) else {
        unreachable!()
    };
    operation.details.counted = 1.try_into().ok();
    Record::Operation(operation)
}

#[test]
fn values_reach_the_span_in_any_order_and_spelling() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let (mut rig, name) = (Rig::new(&[]), Symbol::new("gemm(int)"));
        let call = rig.launch(name);
        let records = [
            Record::Call(call),
            counted(&call, name),
            values(1, "_Z4gemmi.kd", &[("SQ_WAVES", 3.0), ("SQ_WAVES", 4.0)]),
        ];
        order.into_iter().for_each(|place| rig.tick(SECOND, [records[place].clone()]));
        assert_eq!(number(rig.of_type(SpanType::Kernel)[0], "rocm.counter.SQ_WAVES"), Some(7.0), "{order:?}");
        assert_eq!(total(&rig.finish(), "rocm.counter.SQ_WAVES"), 7.0);
    }
}

#[test]
fn a_span_whose_values_never_come_is_exported_and_counted() {
    let (mut rig, name) = (Rig::new(&[]), Symbol::new("gemm(int)"));
    let call = rig.launch(name);
    rig.tick(100, [Record::Call(call), counted(&call, name)]);
    assert!(rig.of_type(SpanType::Kernel).is_empty());
    rig.tick(31 * SECOND, []);
    assert_eq!(rig.of_type(SpanType::Kernel).len(), 1);
    assert_eq!(total(&rig.finish(), "rocm.otel.repairs"), 1.0);
}

#[test]
fn events_add_up_and_ratios_are_averaged() {
    let mut rig = Rig::new(&[]);
    let read = |dispatch: u64, value| {
        let counters = [("TCC_HIT[1]", value), ("GPUBusy", value), ("FETCH_SIZE", f64::NAN)];
        values(dispatch, "k", &counters)
    };
    rig.tick(100, [read(1, 20.0), read(2, 40.0)]);
    let snapshot = rig.finish();
    assert_eq!(total(&snapshot, "rocm.counter.TCC_HIT_1"), 60.0);
    let busy = snapshot.metrics.iter().find(|metric| metric.name == "rocm.counter.GPUBusy").unwrap();
    assert!(matches!(&busy.data, Data::Gauge(points) if points[0].value == Number::Float(30.0)));
    assert_eq!(total(&snapshot, "rocm.otel.repairs"), 2.0);
}
