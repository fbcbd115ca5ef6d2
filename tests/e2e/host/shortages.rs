//! A process that runs out of memory, threads or descriptors carries on, and so does its tracing.

use rocm_otel_harness::{Finished, Hip, Mode, Receiver, Release, Span, Telemetry, Transport, on_each_hip};

use super::{assert_complete, compare_with_control, compare_with_control_driven, scenario, traced};
use crate::trace::checks::program_kernels;

on_each_hip!(threads_that_launch_while_the_library_gets_no_memory_lose_nothing);

#[track_caller]
fn assert_counts_exact(run: &Finished, telemetry: &Telemetry) {
    assert!(run.status.success(), "{}: {}", run.status, run.stderr);
    let launches = telemetry.total("rocm.kernel.launches", &[("rocm.kernel.short_name", "gemm")]);
    assert_eq!(launches, program_kernels(&run.ledger()).len() as f64);
}

#[test]
fn a_process_without_address_space_carries_on_under_each_detail_and_exporter() {
    Hip::test(Release::Conda, |hip| {
        let run = scenario(hip, "host_memory", "exhausted").env("OTEL_METRIC_EXPORT_INTERVAL", "100");
        let finished = compare_with_control(run.clone());
        assert_eq!(finished.stdout, "carried on\n");
        assert_complete(&finished, &finished.telemetry());
        // One step before the shortage, and twelve in it.
        assert_eq!(finished.telemetry().named("step").len(), 13);

        for (detail, transport) in
            [("all", Transport::Grpc), ("metrics", Transport::HttpProtobuf), ("auto", Transport::HttpJson)]
        {
            let receiver = Receiver::start();
            let run = run.clone().detail(detail).env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
            let finished = traced(run.export_to(&receiver, transport)).succeed();
            assert_eq!(finished.messages(), [""; 0]);
            assert_counts_exact(&finished, &receiver.telemetry());
            assert_eq!(receiver.telemetry().record_counts().total("lost"), 0);
        }
        traced(run.detail("off")).succeed();
    });
}

#[test]
fn hip_is_not_asked_for_its_records_while_it_could_get_no_memory() {
    Hip::test(Release::Conda, |hip| {
        let finished = compare_with_control_driven(
            scenario(hip, "host_memory", "with_pending_records"),
            |running, is_traced| {
                for (line, kernels) in [("launched one", 1), ("carried on", 11)] {
                    running.expect_line(line);
                    if is_traced {
                        running.wait_until(|telemetry| telemetry.of_type("kernel").len() == kernels);
                    }
                    running.send_line("");
                }
            },
        );
        assert_complete(&finished, &finished.telemetry());
    });
}

#[test]
fn a_shortage_before_hip_starts_or_at_the_exit_loses_nothing() {
    Hip::test(Release::Conda, |hip| {
        let finished = compare_with_control(scenario(hip, "host_memory", "at_both_ends"));
        assert_complete(&finished, &finished.telemetry());
    });
}

fn threads_that_launch_while_the_library_gets_no_memory_lose_nothing(hip: &Hip) {
    let finished = compare_with_control(scenario(hip, "host_memory", "busy").detail("all"));
    assert_complete(&finished, &finished.telemetry());
}

#[test]
fn threads_that_could_not_be_started_are_started_later() {
    Hip::test(Release::Conda, |hip| {
        let finished =
            compare_with_control(scenario(hip, "host_memory", "busy").arg("no threads").detail("all"));
        assert_counts_exact(&finished, &finished.telemetry());
        assert_eq!(finished.telemetry().of_type("kernel").len(), 2100);
        let messages = finished.messages();
        assert!(!messages.is_empty() && messages.iter().all(|it| it.contains("for now")), "{messages:?}");
    });
}

#[test]
fn a_shortage_that_outlasts_the_reserve_holds_no_thread_up_and_what_it_costs_is_counted() {
    Hip::test(Release::Conda, |hip| {
        let receiver = Receiver::start();
        let run = scenario(hip, "host_memory", "beyond_reserve")
            .detail("all")
            .export_to(&receiver, Transport::Grpc);
        let finished = compare_with_control_driven(run, |running, _| {
            running.expect_line("running");
            receiver.set_mode(Mode::Refuse);
            running.send_line("");
            running.expect_line("recovered");
            receiver.set_mode(Mode::Accept);
            running.send_line("");
        });
        let telemetry = receiver.telemetry();
        assert_counts_exact(&finished, &telemetry);
        let calls = |name| telemetry.total("rocm.api.calls", &[("rocm.api.name", name)]);
        assert_eq!(calls("hipMemsetAsync"), 300_000.0);
        let record_counts = telemetry.record_counts();
        assert!(record_counts.get("api", "lost") > 0, "{record_counts:?}");
        assert_eq!(
            record_counts.outcomes("api").iter().sum::<u64>() as f64,
            telemetry.total("rocm.api.calls", &[])
        );
        // No counters could be allocated for the last threads.
        let dropped = telemetry.total("rocm.otel.repairs", &[("rocm.otel.repair", "dropped_record")]);
        assert!(calls("hipSetDevice") < 1500.0 && calls("hipSetDevice") + dropped >= 1500.0);
        let is_later = |kernel: &&Span| kernel.int("rocm.kernel.grid_size") == 1003 * 64;
        assert_eq!(telemetry.of_type("kernel").into_iter().filter(is_later).count(), 100);
    });
}

#[test]
fn files_are_written_once_there_are_descriptors_again() {
    Hip::test(Release::Conda, |hip| {
        let run = scenario(hip, "host_state", "out_of_descriptors").env("OTEL_BSP_SCHEDULE_DELAY", "100");
        let telemetry = compare_with_control(run).telemetry();
        assert_eq!((telemetry.of_type("kernel").len(), telemetry.record_counts().total("lost")), (3, 0));
        for kernel in telemetry.of_type("kernel") {
            assert!(kernel.resource.text("hw.id").starts_with("GPU-"), "{:?}", kernel.resource);
        }
    });
}
