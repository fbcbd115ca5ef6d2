//! Times that are impossible or out of order, and clocks that step.

use rocm_otel_model::{Arguments, Awaited, Call, Export, Record, SECOND, SpanData, SpanType, Symbol};

use crate::rig::{EPOCH, Rig, kernel, total};

#[test]
fn impossible_times_are_repaired_and_counted() {
    let (mut rig, name) = (Rig::new(&[]), Symbol::new("gemm"));
    let calls = [(); 5].map(|()| rig.launch(name));
    let now = rig.now;
    let times =
        [(0, 0), (now + 900, now + 100), (now, u64::MAX), (now - 9_000, now - 8_300), (now, now + 300)];
    let kernels = calls.iter().zip(times).map(|(call, (start, end))| kernel(call, name, start, end));
    rig.tick(SECOND, calls.map(Record::Call).into_iter().chain(kernels));
    let snapshot = rig.finish();

    let spans = rig.of_type(SpanType::Kernel);
    assert_eq!(
        spans.iter().map(|span| span.head().end_unix_ns - span.head().start_unix_ns).collect::<Vec<_>>(),
        [0, 0, 0, 700, 300]
    );
    assert!(spans.iter().zip(calls).all(|(span, call)| span.head().start_unix_ns >= EPOCH + call.start));
    assert_eq!(total(&snapshot, "rocm.otel.repairs"), 4.0);
    assert!((total(&snapshot, "rocm.kernel.time") - 1e-6).abs() < 1e-12);
}

#[test]
fn a_step_back_of_the_clock_puts_no_kernel_before_its_launch() {
    let (mut rig, name) = (Rig::new(&[]), Symbol::new("gemm"));
    let before = rig.launch(name);
    rig.tick(1_000, [Record::Call(before)]);
    rig.offset -= 3_600 * SECOND;
    rig.tick(SECOND / 10, []);
    let after = rig.launch(name);
    rig.tick(
        1_000,
        [
            Record::Call(after),
            kernel(&before, name, after.end, after.end + 40),
            kernel(&after, name, after.end + 40, after.end + 90),
        ],
    );
    rig.finish();

    let times: Vec<_> = rig
        .of_type(SpanType::Kernel)
        .iter()
        .map(|span| (span.head().start_unix_ns, span.head().end_unix_ns))
        .collect();
    assert_eq!(
        times,
        [
            (EPOCH + after.end, EPOCH + after.end + 40),
            (rig.offset + after.end + 40, rig.offset + after.end + 90)
        ]
    );
    let roots = rig.of_type(SpanType::Activity);
    assert!(
        roots.len() == 2
            && roots.iter().all(|root| root.head().end_unix_ns - root.head().start_unix_ns < SECOND)
    );
}

#[test]
fn an_inherited_trace_takes_work_for_ten_minutes_and_the_next_links_to_it() {
    let mut rig = Rig::new(&[("TRACEPARENT", &format!("00-{}-00f067aa0ba902b7-01", "07".repeat(16)))]);
    let name = Symbol::new("gemm");
    for _ in 0..12 {
        let call = rig.launch(name);
        rig.tick(1_000, [Record::Call(call), kernel(&call, name, call.end, call.end + 40)]);
        rig.tick(60 * SECOND, []);
    }
    rig.finish();

    let kernels = rig.of_type(SpanType::Kernel);
    let inherited = kernels.iter().filter(|span| span.head().trace_id.0 == [7; 16]);
    assert_eq!((kernels.len(), inherited.count()), (12, 10));
    assert_eq!(rig.of_type(SpanType::Activity)[0].head().links[0].trace_id.0, [7; 16]);
}

#[test]
fn a_wait_links_to_the_work_before_it_though_another_threads_later_launch_is_read_first() {
    let (mut rig, name) = (Rig::new(&[]), Symbol::new("gemm"));
    let first = rig.launch(name);
    let wait = rig.call(1, Arguments::Synchronize(Awaited::Stream), 0, Export::Forced);
    let later = Call { thread: 2, ..rig.launch(name) };
    let ran = kernel(&first, name, first.end, first.end + 100);
    rig.tick(1_000, [first, later, wait].map(Record::Call).into_iter().chain([ran]));
    let links: Vec<_> =
        rig.of_type(SpanType::Api).iter().flat_map(|span| span.head().links).map(|it| it.span_id).collect();
    assert_eq!(links, [rig.of_type(SpanType::Kernel)[0].head().span_id]);
}
