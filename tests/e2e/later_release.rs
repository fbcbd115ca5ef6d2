//! The behaviour that AMD's source shows for releases after 7.2, which are not available as packages. It is
//! tested on a stand-in, and on the real runtimes with their packets hidden.

use std::collections::BTreeSet;

use rocm_otel_harness::{Hip, Release, Span, Telemetry, on_each_hip};
use tempfile::TempDir;

use crate::layout::{USUAL, patched, with_fake_version};
use crate::trace::checks::{assert_sequence_matches, program_kernels};

on_each_hip!(graphs_are_safe_and_exact_whatever_the_version_says, hip_times_graphs_only_where_that_is_safe);

fn on_stand_in(detail: &str, check: impl FnOnce(&Telemetry)) {
    Hip::test(Release::Conda, |hip| {
        let run =
            hip.unlinked_program("later_release").run().arg(USUAL.build()).traced().detail(detail).succeed();
        assert_eq!(run.messages(), [""; 0]);
        check(&run.telemetry());
    });
}

#[test]
fn new_functions_have_their_streams_sizes_and_copies() {
    on_stand_in("all", |telemetry| {
        let stream = telemetry.only("hipExecutionCtxStreamCreate").int("rocm.stream.id");
        let copy = |call| -> &Span { telemetry.children(telemetry.only(call))[0] };
        for (call, bytes) in
            [("hipMemcpyWithAttributesAsync", 4_096), ("hipMemcpy3DWithAttributesAsync", 512)]
        {
            assert_eq!(
                (copy(call).int("rocm.copy.bytes"), copy(call).int("rocm.stream.id")),
                (bytes, stream)
            );
        }
        let batch = copy("hipExtMemcpyBatchAsync");
        assert_eq!((&*batch.name, batch.int("rocm.copy.bytes")), ("copy host_to_device", 300));
        assert!(stream > 0 && telemetry.only("hipExecutionCtxRecordEvent").get("rocm.event.id").is_some());
        assert_eq!(
            telemetry.latest("rocm.sync.duration")[0].text("rocm.api.name"),
            "hipExecutionCtxSynchronize"
        );
    });
}

#[test]
fn a_graphs_barriers_are_no_kernels_and_a_kernel_has_one_id_however_it_is_spelled() {
    for detail in ["all", "metrics"] {
        on_stand_in(detail, |telemetry| {
            let launches =
                |name| telemetry.total("rocm.kernel.launches", &[("rocm.kernel.short_name", name)]);
            assert_eq!((launches("gemm"), launches("unknown")), (1_001.0, 500.0), "{detail}");
            let series = telemetry.latest("rocm.kernel.launches");
            let ids: BTreeSet<_> = series.iter().map(|it| it.text("rocm.kernel.id")).collect();
            assert_eq!(ids.len(), 2, "{detail}");
        });
    }
}

#[test]
fn a_record_of_another_layout_ends_tracing_and_not_the_program() {
    Hip::test(Release::Conda, |hip| {
        for offset in ["0", "8", "16", "24", "32", "40", "48"] {
            let run = hip.unlinked_program("later_release").run().arg(USUAL.build());
            let run = run.env("RECORD_GAINS_WORD_AT", offset).traced().detail("all").succeed();
            assert!(
                matches!(run.messages()[..], [it] if it.contains("unknown layout")),
                "{offset}: {}",
                run.stderr
            );
        }
    });
}

#[test]
fn a_release_with_a_timing_query_for_every_batch_times_its_graphs_itself_after_the_first_replay() {
    Hip::test(Release::Experimental, |hip| {
        let folder = TempDir::new().unwrap();
        let run = hip.program("graph_scenarios").run().arg("alternating").kernel_time(1_000, 1_000);
        let run = run.preload(hip.plugin("batch_timing_queries")).preload(with_fake_version(
            hip,
            folder.path(),
            (7, 42),
        ));
        let run = run.env("ROCM_OTEL_EXIT_TIMEOUT", "60s").traced().succeed();
        let telemetry = run.telemetry();
        assert_sequence_matches(&telemetry, &run.ledger());
        assert_eq!((run.stdout.trim(), telemetry.total("rocm.kernel.launches", &[])), ("19", 50.0));
        assert_eq!(telemetry.record_counts().total("lost"), 0);
    });
}

fn graphs_are_safe_and_exact_whatever_the_version_says(hip: &Hip) {
    let folder = TempDir::new().unwrap();
    let library = with_fake_version(hip, folder.path(), (7, 42));
    let run = hip.program("graph_scenarios").run().arg("destroyed_in_flight").preload(library);
    let run = run.env("MALLOC_PERTURB_", "165").env("ROCM_OTEL_EXIT_TIMEOUT", "60s").traced().succeed();
    assert_eq!(
        run.telemetry().total("rocm.kernel.launches", &[]),
        program_kernels(&run.ledger()).len() as f64
    );
}

fn hip_times_graphs_only_where_that_is_safe(hip: &Hip) {
    let folder = TempDir::new().unwrap();
    let [seen, unseen] =
        [b"hsa_queue_add_write_index_screlease\0", b"hsa_queue_add_write_index_relaxed\0\0\0"];
    let library = patched(&hip.library(), folder.path().join("libamdhip64.so"), seen, unseen);
    let run =
        hip.program("graph_scenarios").run().arg("alternating").preload(library).kernel_time(1_000, 1_000);
    let run = run.env("ROCM_OTEL_EXIT_TIMEOUT", "60s").traced().succeed();
    if hip.is_before(7, 0) {
        assert!(
            matches!(run.messages()[..], [it] if it.contains("graphs are not counted")),
            "{}",
            run.stderr
        );
        assert_eq!(run.telemetry().total("rocm.graph.launches", &[]), 20.0);
    } else {
        assert_sequence_matches(&run.telemetry(), &run.ledger());
    }
}
