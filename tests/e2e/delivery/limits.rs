//! What back ends limit: the size of a trace and of a request, and the number of series.

use std::collections::{HashMap, HashSet};

use opentelemetry_proto::tonic::trace::v1::TracesData;
use prost::Message;
use rocm_otel_harness::{Hip, Mode, Receiver, Run, Signal, Transport, on_each_hip};

use super::{assert_kernels_balance, messages_with};
use crate::trace::checks::{largest_trace, program_kernels};
use crate::traceparent::{TRACE, under_parent};
use crate::workload::{with_long_timeouts, workload};

on_each_hip!(
    a_loop_under_one_parent_becomes_linked_traces_of_bounded_size,
    ten_thousand_long_names_fit_the_requests_and_the_series,
    a_rejected_request_is_counted_and_not_resent,
);

/// Launches a hundred kernels with long names for each of `copies`, on two GPUs.
fn many_names(hip: &Hip, copies: u32) -> Run {
    let run = hip.program("many_names").run().arg(hip.kernels_of("long_names"));
    with_long_timeouts(run).args([copies.to_string(), "2".into()]).gpus(2).kernel_time(1_000, 1).traced()
}

fn a_loop_under_one_parent_becomes_linked_traces_of_bounded_size(hip: &Hip) {
    // The first case reaches a trace's limit on spans, and the second its limit on bytes.
    for run in [workload(hip, &["units 300 20"]), many_names(hip, 40)] {
        let receiver = Receiver::start();
        let run = under_parent(run, true);
        run.export_to(&receiver, Transport::HttpProtobuf).succeed();

        let mut bytes = HashMap::<_, usize>::new();
        for request in receiver.requests().into_iter().filter(|request| request.signal == Signal::Traces) {
            let groups = TracesData::decode(request.body).unwrap().resource_spans.into_iter();
            for span in groups.flat_map(|group| group.scope_spans).flat_map(|scope| scope.spans) {
                *bytes.entry(span.trace_id.clone()).or_default() += span.encoded_len();
            }
        }
        let telemetry = receiver.telemetry();
        assert!(bytes.len() >= 3 && bytes.values().all(|&size| size <= 3_000_000), "{:?}", bytes.values());
        assert!(largest_trace(&telemetry) <= 5_000);
        let mut reached = HashSet::from([TRACE]);
        for root in telemetry.of_type("activity") {
            assert!(root.links.iter().any(|(trace, _)| reached.contains(trace)), "{root:?} is not linked");
            reached.insert(root.trace_id);
        }
        assert_eq!(reached.len(), bytes.len());
    }
}

fn ten_thousand_long_names_fit_the_requests_and_the_series(hip: &Hip) {
    const GRPC_LIMIT: usize = 4 << 20;
    let receiver = Receiver::start();
    // Compressed, it would all fit in one request, which the receiver would refuse as it inflates it.
    let run = many_names(hip, 100).detail("all").env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
    let finished = run.export_to(&receiver, Transport::Grpc).succeed();
    assert_eq!(finished.messages(), [""; 0]);

    let (telemetry, requests, ledger) = (receiver.telemetry(), receiver.requests(), finished.ledger());
    let names: HashSet<_> =
        telemetry.of_type("kernel").iter().map(|it| it.text("rocm.kernel.name")).collect();
    assert_eq!((names.len(), program_kernels(&ledger).len()), (10_000, 10_000));
    assert!(requests.iter().all(|request| request.body.len() < 1 << 20), "{requests:?}");
    assert!(requests.iter().all(|request| request.headers["grpc-encoding"] == "gzip"));
    assert!(requests.iter().map(|request| request.body.len()).sum::<usize>() > GRPC_LIMIT);

    let gpus: HashMap<_, _> =
        telemetry.of_type("kernel").iter().map(|it| (it.gpu().unwrap(), it.resource.text("hw.id"))).collect();
    assert_eq!(gpus.len(), 2);
    for (metric, most) in
        [("rocm.kernel.launches", 1_402), ("rocm.kernel.time", 1_402), ("rocm.kernel.duration", 42)]
    {
        let series = telemetry.latest(metric);
        assert!((most * 3 / 4..=most).contains(&series.len()), "{metric} has {} series", series.len());
        assert_eq!(series.iter().filter(|point| point.get("otel.metric.overflow").is_some()).count(), 2);
    }
    for (gpu, id) in gpus {
        let mut executed = program_kernels(&ledger);
        executed.retain(|kernel| kernel.gpu == gpu);
        assert_eq!(telemetry.total("rocm.kernel.launches", &[("hw.id", id)]), executed.len() as f64);
        let time = telemetry.total("rocm.kernel.time", &[("hw.id", id)]);
        crate::workload::assert_close(time, crate::workload::seconds(&executed), 0.01);
    }
}

fn a_rejected_request_is_counted_and_not_resent(hip: &Hip) {
    for transport in [Transport::Grpc, Transport::HttpJson] {
        let receiver = Receiver::start_in(Mode::RejectSpans);
        let finished = workload(hip, &["mixed 3000"]).export_to(&receiver, transport).succeed();
        let telemetry = receiver.telemetry();
        assert_kernels_balance(&telemetry, &finished);
        let sent: Vec<_> = receiver.requests().iter().flat_map(|request| request.telemetry().spans).collect();
        assert_eq!(sent.iter().map(|span| span.id).collect::<HashSet<_>>().len(), sent.len());
        assert_eq!(telemetry.record_counts().total("lost"), sent.len() as u64);
        assert_eq!(telemetry.record_counts().get("kernel", "lost"), 3000);
        assert_eq!(messages_with(&finished, &format!("lost {} spans", sent.len())).len(), 1);
    }
}
