//! The limits on series, each under many times its usual load, and when series start.

use rocm_otel_model::{
    Call, CollectiveRecord, Communicator, CounterKey, CounterRecord, Data, Device, Export, ForEndpoint,
    Histogram, Metric, Point, Record, SECOND, Step, Symbol, Value,
};

use crate::rig::{EPOCH, Rig, kernel, total};

const BOTH: &[(&str, &str)] =
    &[("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1"), ("ROCM_OTEL_OUTPUT", "out")];

fn run(rig: &mut Rig, name: &str, nanoseconds: u64) -> [Record; 3] {
    let name = Symbol::new(name);
    let call = Call { export: Export::No, ..rig.launch(name) };
    let counted = Record::Count(CounterKey::Launches(name, Device::Node(1)), 1);
    [Record::Call(call), kernel(&call, name, call.end, call.end + nanoseconds), counted]
}

fn data<'a>(metrics: &'a [Metric], name: &str) -> &'a Data {
    &metrics.iter().find(|metric| metric.name == name).unwrap().data
}

fn histograms<'a>(metrics: &'a [Metric], name: &str) -> &'a [Point<Histogram>] {
    let Data::Histogram(points) = data(metrics, name) else { panic!("{name} is no histogram") };
    points
}

fn series(metrics: &[Metric], name: &str) -> usize {
    match data(metrics, name) {
        Data::Counter(points) | Data::UpDownCounter(points) | Data::Gauge(points) => points.len(),
        Data::Histogram(points) => points.len(),
    }
}

fn has_histogram(metrics: &[Metric], kernel: &str) -> bool {
    let mut points = histograms(metrics, "rocm.kernel.duration").iter();
    points.any(|point| point.attributes.get("rocm.kernel.short_name") == Some(Value::Str(kernel)))
}

#[test]
fn twenty_thousand_kernels_keep_their_totals_for_each_reader_and_a_late_costly_one_gets_its_series() {
    let mut rig = Rig::new(BOTH);
    for round in 0..10 {
        let records: Vec<_> =
            (0..2_000).flat_map(|n| run(&mut rig, &format!("k{round}_{n}"), 1_000)).collect();
        rig.tick(SECOND, records);
        let _ = if round % 3 == 0 { rig.pipeline.snapshot() } else { rig.pipeline.snapshot_for_files() };
    }
    let costly = run(&mut rig, "costly", SECOND / 2);
    rig.tick(SECOND, costly);
    let for_files = rig.pipeline.snapshot();
    let mut for_endpoint = for_files.clone();
    let ForEndpoint::Instead(metrics) = for_files.for_endpoint.clone() else { panic!("one view for both") };
    for_endpoint.metrics = metrics;
    for (snapshot, expected) in [(for_files, [1_502, 1_502]), (for_endpoint, [527, 17])] {
        let metrics = &snapshot.metrics;
        assert_eq!(
            ["rocm.kernel.launches", "rocm.kernel.duration"].map(|name| series(metrics, name)),
            expected
        );
        assert_eq!(total(&snapshot, "rocm.kernel.launches"), 20_001.0);
        assert!((total(&snapshot, "rocm.kernel.time") - 0.52).abs() < 1e-9);
        assert_eq!(
            histograms(metrics, "rocm.kernel.duration").iter().map(|it| it.value.count).sum::<u64>(),
            20_001
        );
        assert!(has_histogram(metrics, "costly"));
    }
}

#[test]
fn kernels_that_have_fallen_idle_give_up_their_histograms_and_keep_their_counters() {
    let mut rig = Rig::new(&BOTH[..1]);
    for phase in 0..15 {
        rig.tick(301 * SECOND, []);
        rig.tick(SECOND, []);
        let records: Vec<_> =
            (0..20).flat_map(|n| run(&mut rig, &format!("phase{phase}_{n}"), 1_000)).collect();
        rig.tick(SECOND, records);
        let snapshot = rig.pipeline.snapshot();
        assert!(
            (0..20).all(|n| has_histogram(&snapshot.metrics, &format!("phase{phase}_{n}"))),
            "phase {phase}"
        );
        assert_eq!(series(&snapshot.metrics, "rocm.kernel.duration"), 20);
        assert_eq!(series(&snapshot.metrics, "rocm.kernel.launches"), 20 * (phase + 1));
    }
}

#[test]
fn a_series_starts_in_the_tick_of_its_first_measurement() {
    let (mut rig, mut expected) = (Rig::new(&[]), Vec::new());
    for name in ["first", "second"] {
        rig.tick(SECOND, []);
        expected.push(Some(EPOCH + rig.now));
        let records = run(&mut rig, name, 1_000);
        rig.tick(
            SECOND / 10,
            records.into_iter().chain([Record::Count(CounterKey::Calls(Symbol::new(name)), 1)]),
        );
    }
    let metrics = rig.finish().metrics;
    for name in ["rocm.kernel.launches", "rocm.kernel.time", "rocm.kernel.duration", "rocm.api.calls"] {
        let mut starts: Vec<_> = match data(&metrics, name) {
            Data::Counter(points) => points.iter().map(|point| point.start_unix_ns).collect(),
            _ => histograms(&metrics, name).iter().map(|point| point.start_unix_ns).collect(),
        };
        starts.sort();
        assert_eq!(starts, expected, "{name}");
    }
}

#[test]
fn functions_and_errors_past_the_limit_are_in_the_overflow() {
    let mut rig = Rig::new(&[]);
    let names: Vec<_> = (0..5_000).map(|number| Symbol::new(&format!("function{number}"))).collect();
    let counts =
        names.iter().flat_map(|name| [CounterKey::Calls(*name), CounterKey::Errors(names[0], *name)]);
    rig.tick(SECOND, counts.map(|counted| Record::Count(counted, 2)));
    let snapshot = rig.finish();
    for name in ["rocm.api.calls", "rocm.api.errors"] {
        assert_eq!((series(&snapshot.metrics, name), total(&snapshot, name)), (2_000, 10_000.0));
    }
}

#[test]
fn steps_of_a_thousand_names_are_all_measured() {
    let mut rig = Rig::new(&[]);
    for serial in 1..=1_000 {
        let (name, start, end) = (format!("step{serial}"), rig.now, rig.now + 1_000);
        let step = Step { serial, name, number: serial.into(), start, end, ..Step::default() };
        rig.tick(SECOND / 10, [Record::Step(Box::new(step))]);
    }
    let metrics = rig.finish().metrics;
    let points = histograms(&metrics, "rocm.step.duration");
    assert_eq!((points.len(), points.iter().map(|point| point.value.count).sum::<u64>()), (65, 1_000));
}

#[test]
fn communicators_past_the_limit_are_counted_and_closed_ones_make_room() {
    let mut rig = Rig::new(&[]);
    let all = || (0..5_000).map(|id| Communicator { id, rank: 0, size: Some(2) });
    rig.tick(SECOND, all().map(|it| Record::Collective(CollectiveRecord::Opened(it))));
    let snapshot = rig.pipeline.snapshot();
    assert_eq!(series(&snapshot.metrics, "rocm.collective.sequence.enqueued"), 4_096);
    assert_eq!(total(&snapshot, "rocm.otel.repairs"), 904.0);

    rig.tick(SECOND, all().map(|it| Record::Collective(CollectiveRecord::Closed(it))));
    rig.tick(361 * SECOND, []);
    rig.pipeline.snapshot();
    rig.tick(SECOND, all().skip(4_990).map(|it| Record::Collective(CollectiveRecord::Opened(it))));
    assert_eq!(series(&rig.finish().metrics, "rocm.collective.sequence.enqueued"), 10);
}

#[test]
fn hardware_counters_past_the_limit_are_counted_and_kernels_past_it_are_in_the_overflow() {
    let mut rig = Rig::new(&[]);
    let measured = |kernel: &str, counter: &str| {
        let (kernel, values) = (Symbol::new(kernel), vec![(Symbol::new(counter), 1.0)]);
        Record::Counter(CounterRecord::Kernel { dispatch: None, kernel, device: Device::Node(1), values })
    };
    rig.tick(SECOND, (0..5_000).map(|number| measured(&format!("counted{number}"), "SQ_WAVES")));
    rig.tick(SECOND, (1..3_000).map(|number| measured("counted0", &format!("TCC_HIT[{number}]"))));
    let snapshot = rig.finish();
    let waves = "rocm.counter.SQ_WAVES";
    assert_eq!((series(&snapshot.metrics, waves), total(&snapshot, waves)), (2_000, 5_000.0));
    assert_eq!(snapshot.metrics.iter().filter(|it| it.name.starts_with("rocm.counter.")).count(), 2_048);
    assert_eq!(total(&snapshot, "rocm.otel.repairs"), 952.0);
}
