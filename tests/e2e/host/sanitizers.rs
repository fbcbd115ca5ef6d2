//! A program that is built with a sanitizer starts, is traced, and has the reports that it has untraced.

use std::fs;
use std::path::PathBuf;

use rocm_otel_harness::{Finished, Hip, Release, Run, artifacts, on_each_hip};

use super::assert_complete;

on_each_hip!(a_program_with_address_sanitizer_is_traced);

const ADDRESS: &str = "-fsanitize=address";

/// The virtual GPU is linked in, since any other preloaded library would hide what this one does.
fn build(hip: &Hip, flags: &[&str]) -> PathBuf {
    let flags = flags.iter().map(ToString::to_string).chain([artifacts::virtual_gpu().display().to_string()]);
    hip.program_with("sanitized", &flags.collect::<Vec<_>>()).path
}

fn alone(run: Run) -> Run {
    run.env("LD_PRELOAD", "").env("ROCM_OTEL_EXIT_TIMEOUT", "60s")
}

fn launched(run: Run) -> Run {
    alone(run).launched(&[])
}

fn preloaded(run: Run) -> Run {
    alone(run).traced().env("LD_PRELOAD", artifacts::bridge())
}

#[track_caller]
fn assert_traced(finished: &Finished) {
    assert_complete(finished, &finished.telemetry());
}

#[track_caller]
fn assert_overflow_found(finished: &Finished, status: i32) {
    assert_eq!(finished.status.code(), Some(status), "{}", finished.stderr);
    assert!(finished.stderr.contains("heap-buffer-overflow"), "{}", finished.stderr);
    assert_eq!(finished.telemetry().of_type("kernel").len(), 10);
}

fn a_program_with_address_sanitizer_is_traced(hip: &Hip) {
    let run = Run::new(build(hip, &[ADDRESS])).arg("correct").env("ASAN_OPTIONS", "detect_leaks=0");
    assert_traced(&launched(run).succeed());
}

#[test]
fn address_sanitizer_keeps_the_options_of_the_variable_of_a_script_and_of_the_program() {
    Hip::test(Release::Conda, |hip| {
        let overflow = |flags: &[&str]| Run::new(build(hip, flags)).arg("overflow");
        let in_script = |script: &str| Run::new("sh").args(["-c", script]).arg(build(hip, &[ADDRESS]));
        for (run, status) in [
            (launched(overflow(&[ADDRESS]).env("ASAN_OPTIONS", "exitcode=42")), 42),
            (launched(overflow(&[ADDRESS, "-static-libasan"]).env("ASAN_OPTIONS", "exitcode=42")), 42),
            (launched(overflow(&[ADDRESS, "-DOWN_DEFAULTS"])), 43),
            (launched(in_script(r#"ASAN_OPTIONS=exitcode=44 "$0" overflow; exit $?"#)), 44),
            (preloaded(overflow(&[ADDRESS])), 1),
        ] {
            assert_overflow_found(&run.finish(), status);
        }
        let script = r#"eval "$("$0" env --output out)"; "$1" correct; exit $?"#;
        let run = Run::new("sh").args(["-c", script]).arg(artifacts::command());
        let finished = alone(run.arg(build(hip, &[ADDRESS, "-DOWN_DEFAULTS"]))).succeed();
        assert_complete(&finished, &finished.telemetry_in("out"));
    });
}

#[test]
fn leak_sanitizer_reports_the_programs_leak_and_none_of_the_librarys() {
    Hip::test(Release::Conda, |hip| {
        // ROCr leaks by itself.
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("suppressions");
        fs::write(&file, "leak:rocr::AMD::\nleak:hsaKmt\n").unwrap();
        for flag in [ADDRESS, "-fsanitize=leak"] {
            let run =
                Run::new(build(hip, &[flag])).env("LSAN_OPTIONS", format!("suppressions={}", file.display()));
            assert_traced(&launched(run.clone().arg("correct")).succeed());
            let (control, traced) =
                (alone(run.clone()).arg("leak").finish(), launched(run).arg("leak").finish());
            assert_eq!(traced.status, control.status);
            assert!(traced.stderr.contains("4321 byte(s) leaked in 1 allocation(s)"), "{}", traced.stderr);
        }
    });
}

#[test]
fn the_sanitizers_of_threads_and_of_undefined_behaviour_find_nothing_in_the_library() {
    Hip::test(Release::Conda, |hip| {
        assert_traced(&launched(Run::new(build(hip, &["-fsanitize=undefined"])).arg("correct")).succeed());

        // These are not instrumented either, so every user of ThreadSanitizer leaves them out.
        let folder = tempfile::tempdir().unwrap();
        let (file, others) =
            (folder.path().join("suppressions"), ["amdhip64", "hsa-runtime64", "virtual_gpu"]);
        fs::write(&file, others.map(|name| format!("called_from_lib:lib{name}.so\n")).concat()).unwrap();
        let run = Run::new(build(hip, &["-fsanitize=thread"])).arg("correct");
        let run = launched(run.env("TSAN_OPTIONS", format!("suppressions={}", file.display())));
        // By the chance of its layout, a process under that sanitizer often has no room for the virtual GPU.
        let has_gpu = |finished: &Finished| !finished.stderr.contains("device memory can't be mapped");
        assert_traced(&(0..50).map(|_| run.clone().finish()).find(has_gpu).unwrap());
    });
}
