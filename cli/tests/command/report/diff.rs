//! `diff`, on synthetic runs with noise, and on real captures.

use std::fs;

use rocm_otel_browser::Browser;
use rocm_otel_runtimes::{available, workspace};
use serde_json::{Value, json};

use super::assert_row;
use super::lines::{CUMULATIVE, gemm_metrics, point, records};
use super::looping::Program;
use crate::Sandbox;

/// Steps of twenty kernels, each with a range and a line of its own. They take 100 ms times `factor`, give or take a
/// fifth, and now and then five times as long.
fn noisy(seed: u64, steps: u64, factor: impl Fn(u64) -> f64) -> Program {
    let (mut random, mut program) = (fastrand::Rng::with_seed(seed), Program::default());
    program.launch("initialise", 5_000);
    for number in 0..steps {
        program.step(number, |it| {
            for kernel in 0..20 {
                let noise = (0.8 + 0.4 * random.f64()) * if random.u32(..300) == 0 { 5.0 } else { 1.0 };
                let launch = |it: &mut Program| {
                    it.launch(&format!("k{kernel}"), (100.0 * factor(kernel) * noise) as u64)
                };
                it.under("range", &format!("r{kernel}"), json!({}), |it| it.at_line(kernel + 1, launch));
            }
            it.synchronize();
        });
    }
    program
}

fn pair(before: &Program, after: &Program) -> Sandbox {
    let sandbox = Sandbox::new();
    before.write(&sandbox, "a");
    after.write(&sandbox, "b");
    sandbox
}

fn diff(sandbox: &Sandbox) -> Value {
    serde_json::from_str(&sandbox.shell("rocm-otel diff --json a b").success()).unwrap()
}

fn significant(diff: &Value) -> Vec<&str> {
    let lists = ["steps", "kernels", "copies", "ranges", "lines"].map(|list| diff[list].as_array().unwrap());
    let rows = lists.into_iter().flatten().chain([&diff["total"]]);
    rows.filter(|it| it["significant"] == true).map(|it| it["name"].as_str().unwrap()).collect()
}

#[test]
fn noise_is_not_significant_whatever_the_number_of_steps() {
    for (seed, steps) in
        [(1, [40, 40]), (3, [3, 3]), (5, [8, 60]), (7, [60, 20]), (9, [1, 1]), (11, [12, 12])]
    {
        let sandbox = pair(&noisy(seed, steps[0], |_| 1.0), &noisy(seed + 1, steps[1], |_| 1.0));
        assert_eq!(significant(&diff(&sandbox)), [""; 0], "{steps:?}");
        let text = sandbox.shell("rocm-otel diff --fail-over 0 a b").success();
        assert!(text.ends_with("No change is significant.\n"), "{text}");
    }
}

#[test]
fn a_planted_change_is_found_in_its_kernel_its_range_and_its_line() {
    let sandbox = pair(&noisy(1, 40, |_| 1.0), &noisy(2, 40, |kernel| if kernel == 7 { 1.6 } else { 1.0 }));
    let diff = diff(&sandbox);
    assert_eq!(significant(&diff), ["k7", "r7", "model.py:8"]);
    let kernel = &diff["kernels"][0];
    assert_eq!(
        json!([diff["per_step"], kernel["name"], kernel["before_calls"], kernel["after_calls"]]),
        json!([true, "k7", 1, 1])
    );
    let [before, after] = ["before_seconds", "after_seconds"].map(|key| kernel[key].as_f64().unwrap());
    assert!((0.09..0.12).contains(&before) && (0.15..0.19).contains(&after), "{kernel}");
}

#[test]
fn the_status_is_1_only_for_growth_beyond_the_limit() {
    let sandbox = pair(&noisy(1, 40, |_| 1.0), &noisy(2, 40, |_| 1.3));
    let status = |arguments| sandbox.shell(&format!("rocm-otel diff {arguments}")).status.code().unwrap();
    assert_eq!(
        ["a b", "--fail-over 40 a b", "--fail-over 10 b a", "--fail-over 10% a b"].map(status),
        [0, 0, 0, 1]
    );
    assert_eq!(["--fail-over=-1 a b", "--fail-over nan a b", "a"].map(status), [2; 3]);
}

#[test]
fn kernels_that_come_go_or_run_more_often_are_found_and_names_stay_text() {
    let name = "<img src=x>\x1b[2J&amp;";
    let program = |other: &str, gemms| {
        let mut program = Program::default();
        (0..gemms).for_each(|_| program.launch("gemm", 10));
        (0..10).for_each(|_| program.launch(other, 5));
        program
    };
    let sandbox = pair(&program("old", 20), &program(name, 30));
    let text = sandbox.shell("rocm-otel diff --html diff.html a b").success();
    assert_row(&text, "gemm 200 ms 300 ms +100 ms +50.0% 20 30 slower");
    assert_row(&text, "old 50.0 ms 0 ns -50.0 ms -100.0% 10 0 gone");
    assert_row(&text, r"<img src=x>\u{1b}[2J&amp; 0 ns 50.0 ms +50.0 ms - 0 10 new");
    assert_row(&text, "GPU time went from 250 ms to 350 ms (+40.0%), which is more than noise. 3 changes");

    let Some(mut browser) = available(Browser::start()) else { return };
    browser.expect_static_pages();
    browser.open(&sandbox.path("diff.html"));
    assert_eq!(browser.text("tr.new td"), r"<img src=x>\u{1b}[2J&amp;");
    assert_eq!(browser.text("tr.slower td"), "gemm");
    assert_eq!(browser.incidents(), [""; 0]);
}

#[test]
fn without_spans_the_histograms_bound_the_noise() {
    let verdict = |min: f64, max: f64| {
        let sandbox = Sandbox::new();
        for (folder, seconds) in [("a", 1.0), ("b", 1.2)] {
            let pairs = json!({"hw.id": "gpu0", "rocm.kernel.id": "gemm", "rocm.kernel.short_name": "gemm"});
            let histogram = json!({"count": "1000", "sum": seconds, "min": min, "max": max});
            let lines = records(7, "kernel", "skipped", 1_000)
                + &gemm_metrics(7, CUMULATIVE, 1_000, 1_000, seconds)
                + &point(7, CUMULATIVE, 1_000, "rocm.kernel.duration", pairs, histogram);
            fs::create_dir(sandbox.path(folder)).unwrap();
            fs::write(sandbox.path(folder).join("metrics-1.jsonl"), lines).unwrap();
        }
        let kernel = &diff(&sandbox)["kernels"][0];
        json!([kernel["estimated"], kernel["significant"]])
    };
    assert_eq!([verdict(0.0009, 0.0013), verdict(0.0001, 0.05)], [json!([true, true]), json!([true, false])]);
}

#[test]
fn trouble_is_named_and_has_status_2() {
    let (mut idle, mut busy) = (Program::default(), Program::default());
    idle.call("hipInit", 1);
    busy.pass();
    let sandbox = pair(&busy, &idle);
    sandbox.shell("rocm-otel diff a missing").failure(2, "can't read missing: No such file");
    sandbox.shell("rocm-otel diff a b").failure(2, "b has no timed GPU work to compare");
    sandbox.shell("rocm-otel diff a bin").failure(2, "no capture was found");
    sandbox.shell("rocm-otel diff --html a/traces-1.jsonl a a").failure(2, "is one of the files to compare");
    let damaged = sandbox.shell("cp -r a c; echo '[' >>c/traces-1.jsonl; rocm-otel diff a c");
    assert_eq!(damaged.status.code(), Some(2));
    assert_row(&damaged.stderr, "rocm-otel: c/traces-1.jsonl:3:");
}

#[test]
fn a_capture_does_not_differ_from_its_import() {
    let Some(capture) = available(workspace::capture("csv-llamacpp-hip-graph")) else { return };
    let sandbox = Sandbox::new();
    sandbox
        .shell(&format!("mkdir tmp; ln -s {0} a; rocm-otel import --output b {0}", capture.display()))
        .success();
    let diff = diff(&sandbox);
    let kernels = diff["kernels"].as_array().unwrap();
    assert_eq!(kernels.iter().map(|it| it["before_calls"].as_u64().unwrap()).sum::<u64>(), 1_128);
    assert!(kernels.iter().all(|it| it["before_seconds"] == it["after_seconds"]), "{diff}");
    assert_eq!(significant(&diff), [""; 0]);
}

#[test]
fn start_up_does_not_make_the_steps_of_a_shorter_run_look_slower() {
    let program = |steps| {
        let mut program = Program::default();
        (0..50).for_each(|_| program.launch("initialise", 10));
        (0..steps).for_each(|number| program.step(number, Program::pass));
        program
    };
    let text = pair(&program(100), &program(10)).shell("rocm-otel diff --fail-over 5 a b").success();
    assert_row(&text, "The GPU time of a step went from 12.0 ms to 12.0 ms (+0.0%)");
}
