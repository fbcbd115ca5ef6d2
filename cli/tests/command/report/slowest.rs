//! Slow steps and requests, whether the library marked them, the program declared them, or neither.

use rocm_otel_runtimes::{available, workspace};
use serde_json::{Value, json};

use super::lines::records;
use super::looping::Program;
use super::page::on_page;
use super::{assert_row, assert_says, folder, summary};
use crate::Sandbox;

type Plant = fn(&mut Program);

/// What is done before a usual pass to make it slow, and the cause and the detail that must be found.
const PLANTED: [(Plant, &str, &str); 7] = [
    (pause, "host", "before hipLaunchKernel at model.py:21"),
    (|it| it.at_line(5, |it| _ = it.call("hipMalloc", 100)), "allocation", "hipMalloc at model.py:5"),
    (|it| _ = it.call("hipModuleLoadData", 100), "compilation", "hipModuleLoadData"),
    (|it| _ = it.call("hipMemcpy", 100), "copy", "hipMemcpy"),
    (|it| it.launch("softmax", 100), "kernel", "softmax"),
    (|it| (0..10).for_each(|_| it.launch("sort", 10)), "more_work", "sort"),
    (|it| it.busy_until = it.now + 101, "queue", "gpu0"),
];

fn pause(program: &mut Program) {
    program.now += 100;
    program.call("hipSetDevice", 0);
    program.at_line(21, |it| it.launch("gemm", 0));
}

fn fields(report: &Value, keys: &[&str]) -> Value {
    let row = |unit: &Value| keys.iter().map(|key| unit[key].clone()).collect::<Value>();
    report["slowest"].as_array().unwrap().iter().map(row).collect()
}

/// Thirty passes, of which the one numbered 17 is slow.
fn planted(plant: Plant, mut around: impl FnMut(&mut Program, u64, &dyn Fn(&mut Program))) -> Sandbox {
    let mut program = Program::default();
    for number in 0..30 {
        around(&mut program, number, &|it| {
            if number == 17 {
                plant(it);
            }
            it.pass();
        });
    }
    folder(&program.lines(7), &[])
}

#[test]
fn each_cause_is_found_in_steps_in_requests_and_in_a_loop_that_declares_neither() {
    for (plant, cause, detail) in PLANTED {
        let in_range =
            |it: &mut Program, body: &dyn Fn(&mut Program)| it.under("range", "forward", json!({}), body);
        let steps = planted(plant, |it, number, body| it.step(number, |it| in_range(it, body)));
        let requests = planted(plant, |it, _, body| it.under("summary", "gpu summary", json!({}), body));
        let plain = planted(plant, |it, _, body| body(it));
        // A plain loop's first pass is taken for its start-up.
        let expected = [
            json!(["batch", 17, false]),
            json!(["gpu summary", null, false]),
            json!(["loop of gemm", 16, true]),
        ];
        for (sandbox, expected) in [steps, requests, plain].iter().zip(expected) {
            let report = summary(sandbox);
            assert_eq!(fields(&report, &["cause", "detail"]), json!([[cause, detail]]), "{expected}");
            assert_eq!(fields(&report, &["name", "number", "inferred"]), json!([expected]));
            let excess = report["slowest"][0]["excess_seconds"].as_f64().unwrap();
            assert!((0.099..=0.102).contains(&excess), "{cause}: {excess}");
        }
    }
}

#[test]
fn the_report_opens_with_the_slow_step_and_ends_by_explaining_it() {
    let sandbox = planted(PLANTED[1].0, |it, number, body| it.step(number, body));
    let report = sandbox.shell("rocm-otel report .").success();
    assert!(report.starts_with("Slowest steps and requests\n"), "{report}");
    assert_row(
        &report,
        &format!("batch 17 113 ms 100 ms allocation hipMalloc at model.py:5 {:032x}", 17 * 6 + 1),
    );
    let finding = "The step 17 (batch) took 113 ms, which is 100 ms more than usual. Most of that was spent in \
                   allocating or freeing memory: hipMalloc at model.py:5.";
    assert_says(&sandbox, &[finding]);
    on_page(&sandbox, "", |browser| {
        assert!(browser.text("#findings").contains(finding));
        browser.click_on("#tabs button", "Slowest");
        browser.click_on("#panel td", "allocation");
        let shown = browser.evaluate("app.then(({ view }) => [view.from, view.to].map((it) => it / 1e6))");
        let [from, to] = [0, 1].map(|index| shown[index].as_f64().unwrap());
        assert!((150.0..=221.0).contains(&from) && (334.0..400.0).contains(&to), "{shown}");
    });
}

#[test]
fn the_librarys_verdict_is_taken_and_outliers_are_no_baseline() {
    let mut program = Program::default();
    (0..6).for_each(|number| program.step(number, Program::pass));
    for number in 6..30 {
        let mut pairs = json!({"rocm.step.number": number, "rocm.sampling.reason": "peer"});
        if number == 9 {
            pairs["rocm.slow.cause"] = "gc".into();
            pairs["rocm.slow.detail"] = "generation\x1b 2".into();
            pairs["rocm.slow.excess"] = 0.21.into();
        }
        program.under("step", "batch", pairs, |it| {
            it.now += 200;
            it.pass();
        });
    }
    let sandbox = folder(&program.lines(7), &[]);
    let report = summary(&sandbox);
    let found = fields(&report, &["number", "cause", "detail", "excess_seconds"]);
    assert_eq!(found[0], json!([9, "gc", "generation\x1b 2", 0.21]));
    assert_eq!(found[1], json!([6, "host", "before hipLaunchKernel", 0.2]));
    assert_eq!(report["slow_count"], 24);
    assert_says(&sandbox, &[r"garbage collector: generation\u{1b} 2.", "(14 more)"]);
}

#[test]
fn a_step_is_not_slow_for_its_size_or_for_waiting_behind_the_one_before() {
    let mut program = Program::default();
    for number in 0..200 {
        let tokens = if number % 25 == 24 { 400 } else { 10 };
        let pairs = json!({"rocm.step.number": number, "rocm.step.prefill_tokens": tokens});
        // The host runs ever further ahead, and after its first steps few are exported.
        program.is_skipped = number > 16 && number % 25 != 24 && number % 40 != 0;
        program.extra = json!({"rocm.sampling.weight": if number > 16 { 20.0 } else { 1.0 }});
        program.under("step", "batch", pairs, |it| it.launch("gemm", tokens * 2));
    }
    let report = summary(&folder(&program.lines(7), &[records(7, "kernel", "skipped", 170)]));
    assert_eq!(report["slowest"], json!([]));
}

#[test]
fn a_wait_in_a_collective_names_the_rank_that_came_last() {
    let rank = |rank: u64| {
        let mut program = Program::default();
        for number in 1..20 {
            let (is_late, wait) = (number == 7 && rank == 2, if number == 7 { 100 } else { 0 });
            let ms = if is_late { 2 } else { 2 + wait };
            let pairs = json!({
                "rocm.communicator.id": "aa", "rocm.communicator.rank": rank, "rocm.communicator.size": 3,
                "rocm.collective.operation": "all_reduce", "rocm.collective.sequence": number,
                "rocm.collective.gpu_time": ms as f64 / 1e3,
            });
            program.step(number, |it| {
                it.launch("gemm", if is_late { 110 } else { 10 });
                let call = it.call_with("collective", "ncclAllReduce", 1, pairs);
                it.kernel(call, "ncclDevKernel", ms);
                it.synchronize();
            });
        }
        program.lines(10 + rank as u32)
    };
    let report = summary(&folder(&[0, 1, 2].map(rank).concat(), &[]));
    let expected = json!([[0, "collective", "rank 2"], [1, "collective", "rank 2"], [2, "kernel", "gemm"]]);
    assert_eq!(fields(&report, &["process", "cause", "detail"]), expected);
}

#[test]
fn graph_launches_are_steps_even_if_nothing_waits_for_them() {
    let mut program = Program::default();
    program.call("hipGraphInstantiate", 500);
    for number in 0..20 {
        let launch = program.call("hipGraphLaunch", 1);
        program.kernel(launch, "gemv", 12);
        program.kernel(launch, "attention", if number == 11 { 90 } else { 3 });
    }
    let sandbox = folder(&program.lines(7), &[]);
    let found = fields(&summary(&sandbox), &["name", "number", "cause", "detail"]);
    assert_eq!(found, json!([["graph of gemv", 11, "kernel", "attention"]]));
    assert_says(&sandbox, &["Inferred steps", "graph of gemv 20 ", "The inferred step 11 (graph of gemv)"]);
}

#[test]
fn passes_that_sampling_left_out_are_not_taken_for_a_pause() {
    let mut program = Program::default();
    for number in 0..600 {
        program.is_skipped = number >= 40 && number % 50 != 0;
        program.extra = json!({"rocm.sampling.weight": if number >= 40 { 50.0 } else { 1.0 }});
        program.now += if number == 20 { 100 } else { 0 };
        program.launch("gemm", if number == 300 { 200 } else { 8 });
        program.pass();
    }
    let report = summary(&folder(&program.lines(7), &[records(7, "kernel", "skipped", 1_647)]));
    assert_eq!(fields(&report, &["cause", "excess_seconds"]), json!([["kernel", 0.192], ["host", 0.1]]));
}

#[test]
fn the_loops_of_real_captures_are_found() {
    let read = |name| {
        let (capture, sandbox) = (available(workspace::capture(name))?, Sandbox::new());
        let report =
            sandbox.shell(&format!("mkdir tmp; rocm-otel report --json {}", capture.display())).success();
        Some(serde_json::from_str::<Value>(&report).unwrap())
    };
    // A hundred rounds of launches, each with a wait.
    let Some(report) = read("rocpd-rocprofsys-w7800") else { return };
    let steps = &report["inferred_steps"][0];
    assert_eq!(
        json!([steps["name"], steps["calls"], report["slowest"]]),
        json!(["loop of transpose_a", 100, []])
    );
    // Fifty training iterations, of which only the kernels were recorded.
    let Some(report) = read("json-tracelens-mi350x") else { return };
    assert_eq!(report["inferred_steps"][0]["calls"], 49);
    assert!(
        fields(&report, &["cause"]).as_array().unwrap().contains(&json!(["collective"])),
        "{}",
        report["slowest"]
    );
}

#[test]
fn the_page_of_a_capture_is_written_to_the_working_directory() {
    let Some(capture) = available(workspace::capture("csv-llamacpp-hip-graph")) else { return };
    let sandbox = Sandbox::new();
    let report = sandbox.shell(&format!("mkdir tmp; rocm-otel report {}", capture.display())).success();
    assert_row(&report, "Kernels 1,128 66.1 ms");
    assert_row(&report, "The timeline is in ./report.html.");
    assert!(sandbox.path("report.html").is_file());
}
