//! llama.cpp as Debian ships it: it opens HIP late and replays a graph for each token.
//!
//! It takes 6 GB of disk, so only `cargo xtask llama` runs these tests.

use std::collections::{BTreeSet, HashSet};

use rocm_otel_harness::{Finished, Ledger, Run, Runtime, Span, Telemetry, available, llama};

const TOKENS: usize = 64;
/// Long enough that a kernel's midpoint distinguishes it from its neighbours, despite the error between the
/// two clocks.
const KERNEL_NS: u64 = 200_000;

fn llama_bench(trace: impl FnOnce(Run) -> Run) -> Option<Finished> {
    let (runtime, model) = (available(Runtime::llama_cpp())?, llama::model());
    let run = llama::bench(&[], &runtime, model.path(), TOKENS as u32, 1).kernel_time(KERNEL_NS, 100);
    Some(trace(run).succeed())
}

#[test]
#[ignore = "takes 6 GB of disk: cargo xtask llama"]
fn it_runs_on_the_virtual_gpu_untraced() {
    let Some(run) = llama_bench(|run| run) else { return };
    assert!(run.stdout.contains("ROCm"), "it used no GPU:\n{}", run.stdout);
    let kernels = run.ledger().kernels.len();
    assert!(kernels > TOKENS * llama::LAYERS as usize, "only {kernels} kernels ran");
}

#[test]
#[ignore = "takes 6 GB of disk: cargo xtask llama"]
fn the_report_finds_a_step_for_each_token() {
    let Some(run) = llama_bench(|run| run.launched(&[])) else { return };
    let steps = &crate::command::report(&run.output_dir())["inferred_steps"];
    let found = steps[0]["calls"].as_u64().unwrap_or(0) as usize;
    assert!((TOKENS * 3 / 4..=TOKENS + 2).contains(&found), "{steps}");
}

#[test]
#[ignore = "takes 6 GB of disk: cargo xtask llama"]
fn every_kernel_of_every_replay_is_a_readable_span_under_its_own_launch() {
    let Some(run) = llama_bench(|run| run.launched(&["--detail", "all"])) else { return };
    let (telemetry, ledger) = (run.telemetry(), run.ledger());
    let record_counts = telemetry.record_counts();
    assert_eq!(
        ["lost", "skipped", "folded"].map(|outcome| record_counts.total(outcome)),
        [0; 3],
        "{record_counts:?}"
    );
    assert_eq!(record_counts.get("kernel", "exported"), telemetry.of_type("kernel").len() as u64);

    let launches = telemetry.named("hipGraphLaunch");
    assert!(launches.len() > TOKENS / 2, "only {} replays for {TOKENS} tokens", launches.len());
    let mut replayed = 0;
    for kernel in spans_of_the_ledger(&telemetry, &ledger, launches[0].start) {
        let parent = telemetry.parent(kernel).unwrap_or_else(|| panic!("no parent: {kernel:?}"));
        if parent.name == "hipGraphLaunch" {
            // llama.cpp waits for each token, so a kernel belongs to the last replay that began before it.
            let own = launches[launches.partition_point(|launch| launch.start <= kernel.start) - 1];
            assert_eq!(parent.id, own.id, "under another replay: {kernel:?}");
            replayed += 1;
        } else {
            assert!(parent.name.contains("Launch") && telemetry.children(parent).len() == 1, "{parent:?}");
        }
    }
    for launch in &launches {
        assert!(
            telemetry.children(launch).len() > llama::LAYERS as usize,
            "too few kernels under {launch:?}"
        );
    }

    let names: BTreeSet<_> = telemetry.of_type("kernel").into_iter().map(|kernel| &kernel.name).collect();
    for name in &names {
        assert!(!name.is_empty() && !name.starts_with("_Z") && name.chars().count() <= 64, "{name}");
    }
    assert!(names.iter().any(|name| name.starts_with("rms_norm")), "{names:?}");
    println!("{replayed} kernels in {} replays, named {names:?}", launches.len());
}

/// Checks that the ledger's kernels from `since` on and the kernel spans are the same, one for one, except
/// for HIP's own kernels, which lie within a copy or fill. Returns those kernel spans.
fn spans_of_the_ledger<'a>(telemetry: &'a Telemetry, ledger: &Ledger, since: u64) -> Vec<&'a Span> {
    let mut kernels = telemetry.of_type("kernel");
    kernels.retain(|kernel| kernel.start >= since);
    let transfers = [telemetry.of_type("copy"), telemetry.of_type("fill")].concat();
    let boot = Ledger::boot_time();
    let mut matched = HashSet::new();
    for executed in ledger.kernels.iter().filter(|executed| boot + executed.begin >= since) {
        let middle = boot + executed.begin.midpoint(executed.end);
        let covers = |span: &&&Span| (span.start..span.end).contains(&middle);
        match kernels[..kernels.partition_point(|kernel| kernel.start <= middle)].last().filter(covers) {
            Some(kernel) => {
                assert!(matched.insert(kernel.id), "two kernels share {kernel:?}");
                assert!(
                    kernel.duration().abs_diff(executed.duration()) < 1000,
                    "{kernel:?} is not {executed:?}"
                );
            }
            None => assert!(transfers.iter().any(|span| covers(&span)), "no span for {executed:?}"),
        }
    }
    assert_eq!(matched.len(), kernels.len(), "some kernel spans are not in the ledger");
    kernels
}
