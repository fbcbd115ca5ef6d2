//! Random programs behave as they do untraced, and their counts equal the ledger's.

use std::time::Duration;

use rocm_otel_harness::differential::{Fault, Runner, Script, Summary, generate, shrink};
use rocm_otel_harness::{Hip, Release, Run, on_each_hip};

/// On HIP 6.4, two untraced runs of seed 2 differ in a capture's status, so it has no control there.
fn seeds(hip: &Hip) -> [u64; 3] {
    if hip.is_before(7, 0) && !hip.is_before(6, 4) { [1, 3, 4] } else { [1, 2, 3] }
}

on_each_hip!(
    random_programs_behave_as_untraced_and_are_counted_exactly,
    rows_between_pageable_and_managed_memory_stay_on_the_streams_gpu
);

fn random_programs_behave_as_untraced_and_are_counted_exactly(hip: &Hip) {
    let mut summary = Summary::default();
    for seed in seeds(hip) {
        summary.run(&Runner::new(hip), seed);
    }
    assert!(summary.findings.is_empty(), "{summary}");
    assert!(summary.sampled > 0, "{summary}");
}

fn assert_no_finding(hip: &Hip, script: &str) {
    let findings = Runner { details: vec!["all"], ..Runner::new(hip) }.run(&script.parse().unwrap()).findings;
    assert!(findings.is_empty(), "{findings:?}");
}

fn rows_between_pageable_and_managed_memory_stay_on_the_streams_gpu(hip: &Hip) {
    const SCRIPT: &str = "machine gpus=2 kernel_ns=1000
    thread {
        device gpu=1
        copy how=hipMemcpy3D from=pageable to=managed bytes=8 inferred=1
        copy how=hipMemcpy2DAsync from=managed to=pageable bytes=52 inferred=1
    }";
    assert_no_finding(hip, SCRIPT);
}

/// HIP 6.3 rejects the second capture's copy, and leaves the last error as it was.
#[test]
fn a_captured_copy_that_fails_is_not_counted() {
    const SCRIPT: &str = "thread {
        capture stream=1 mode=2 graph=1 source=cloned how=hipGraphInstantiate {
            fork {
                launch how=hipExtLaunchKernel kernel=2 size=7 events=1
            }
        }
        capture stream=2 graph=2 how=hipGraphInstantiateWithFlags {
            fork {
                copy how=hipMemcpyDtoDAsync from=device to=device bytes=4
            }
        }
    }";
    Hip::test(Release::Conda, |hip| assert_no_finding(hip, SCRIPT));
}

/// Each run has one fault injected, of a kind that a faulty tracer might cause. The launcher also loads the
/// injecting library, which must therefore be linked to a HIP that runs on the machine's glibc.
#[test]
fn each_kind_of_fault_is_found() {
    Hip::test(Release::Conda, |hip| {
        let script =
            "thread {\n launch how=hipLaunchKernel\n last_error how=hipGetLastError\n}".parse().unwrap();
        let runner = Runner { details: vec!["all"], ..Runner::new(hip) };
        let faults = |script: &Script, tamper: &dyn Fn(Run) -> Run| -> Vec<_> {
            Runner { tamper, ..runner.clone() }
                .run(script)
                .findings
                .iter()
                .map(|finding| finding.fault)
                .collect()
        };
        assert_eq!(faults(&script, &|run| run), []);
        let library = hip.plugin("differential_faults");
        for (name, fault) in [
            ("crash", Fault::Crash),
            ("last_error", Fault::Output),
            ("launch_twice", Fault::Work),
            ("record_lengthened", Fault::Times),
        ] {
            assert_eq!(faults(&script, &|run| run.preload(&library).env("FAULT", name)), [fault]);
        }
        let withheld = |run: Run| run.preload(&library).env("FAULT", "record_withheld");
        let findings =
            Runner { tamper: &withheld, details: vec!["auto"], ..runner.clone() }.run(&script).findings;
        assert_eq!(Vec::from_iter(findings.iter().map(|finding| finding.fault)), [Fault::RecordCounts]);
        assert_eq!(faults(&script, &|run| run.stall(1001).timeout(Duration::from_secs(1))), [Fault::Hang]);
        assert_eq!(faults(&script, &|run| run.launched(&["--detail", "off"])), [Fault::Launches]);
        assert_eq!(faults(&script, &|run| run.launched(&["--detail", "metrics"])), [Fault::Spans]);
        assert_eq!(faults(&"thread {\n nonsense\n}".parse().unwrap(), &|run| run), [Fault::Control]);
    });
}

#[test]
fn a_seed_gives_one_script_which_can_be_read_back_and_shrunk() {
    Hip::test(Release::Conda, |hip| {
        let script = generate(seeds(hip)[0], hip);
        assert_eq!(script, generate(seeds(hip)[0], hip));
        assert_ne!(script, generate(seeds(hip)[1], hip));
        assert_eq!(script.to_string().parse(), Ok(script.clone()));
        let shrunk = shrink(script, |script| script.ops().iter().any(|op| op.name == "replay"));
        assert_eq!(shrunk.ops().iter().map(|op| &op.name).collect::<Vec<_>>(), ["thread", "replay"]);
    });
}
