//! The table of names belongs to the process, so the test that fills it has a process of its own.

#[allow(dead_code)]
#[path = "pipeline/rig.rs"]
mod rig;

use rocm_otel_model::{CounterKey, Data, Device, Number, Record, SECOND, Symbol, Value};

use rig::{Rig, total};

#[test]
fn launches_past_the_table_are_in_the_overflow_and_counted_and_other_names_still_fit() {
    let mut rig = Rig::new(&[("ROCM_OTEL_SERIES_LIMIT", "100000")]);
    let launch = |number| CounterKey::Launches(Symbol::new(&format!("k{number}")), Device::Node(1));
    rig.tick(SECOND, (0..700_000).map(|number| Record::Count(launch(number), 1)));
    rig.tick(SECOND, [Record::Count(launch(0), 1)]);
    assert_eq!(Symbol::essential("hipFree").as_str(), "hipFree");
    let snapshot = rig.finish();

    let unnamed = 700_000 - 65_536;
    assert_eq!(total(&snapshot, "rocm.kernel.launches"), 700_001.0);
    assert_eq!(total(&snapshot, "rocm.otel.repairs"), unnamed as f64);
    let launches = snapshot.metrics.iter().find(|metric| metric.name == "rocm.kernel.launches").unwrap();
    let Data::Counter(points) = &launches.data else { panic!("{launches:?}") };
    let overflow =
        points.iter().find(|it| it.attributes.get("otel.metric.overflow") == Some(Value::Bool(true)));
    assert_eq!((points.len(), overflow.unwrap().value), (65_537, Number::Int(unnamed)));

    // Nor does the reserve grow without bound.
    let call = |number| Record::Count(CounterKey::Calls(Symbol::essential(&format!("f{number}"))), 1);
    rig.tick(SECOND, (1..10_000).map(call));
    assert_eq!(total(&rig.finish(), "rocm.otel.repairs"), (unnamed + 10_000 - 8_192) as f64);
}
