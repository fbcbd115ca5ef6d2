//! Where a GPU's idle time went.

use serde_json::{Value, json};

use super::lines::records;
use super::looping::Program;
use super::page::on_page;
use super::{assert_row, assert_says, folder, summary};

fn activities(idle: &Value) -> Value {
    idle["activities"].as_array().unwrap().iter().map(|it| json!([it["activity"], it["seconds"]])).collect()
}

#[test]
fn each_gap_goes_to_what_the_launching_thread_did() {
    let mut program = Program::default();
    program.call("hipModuleLoadData", 70);
    program.at_line(3, |it| it.launch("gemm", 50));
    // The first 50 ms of this overlap the kernel.
    program.at_line(4, |it| _ = it.call("hipMalloc", 350));
    program.now += 40;
    program.at_line(5, |it| it.launch("gemm", 10));
    program.call("hipMemcpy", 30);
    program.busy_until = program.now + 6;
    program.launch("gemm", 10);
    program.synchronize();
    program.call("hipGetDevice", 2);

    let sandbox = folder(&program.lines(7), &[]);
    let report = summary(&sandbox);
    let (idle, gpu) = (&report["idle"][0], &report["gpus"][0]);
    let expected = json!([
        ["allocation", 0.3],
        ["compilation", 0.07],
        ["host", 0.04],
        ["copy", 0.02],
        ["queue", 0.005],
        ["launch", 0.003],
        ["other_calls", 0.002]
    ]);
    assert_eq!(activities(idle), expected);
    let [own, busy, traced] =
        [&idle["seconds"], &gpu["busy_seconds"], &gpu["traced_seconds"]].map(|it| it.as_f64().unwrap());
    assert!((own + busy - traced).abs() < 1e-9, "{own} + {busy} of {traced}");
    let text = sandbox.shell("rocm-otel report .").success();
    assert_row(&text, "0 allocating or freeing 300 ms 68.2%");
    let calls = "hipMalloc at model.py:4 hipLaunchKernel at model.py:3 hipLaunchKernel at model.py:5";
    assert_row(&text, &format!("0 121 ms 341 ms {calls}"));
    on_page(&sandbox, "", |browser| {
        browser.click_on("#tabs button", "Idle time");
        assert!(browser.text("#panel").contains("hipMalloc at model.py:4"));
    });
}

#[test]
fn the_sampled_part_of_a_run_is_unknown_and_not_idle() {
    let mut program = Program::default();
    for number in 0..=100 {
        program.is_skipped = number >= 10 && number % 50 != 0;
        program.extra = json!({"rocm.sampling.weight": if number >= 10 { 50.0 } else { 1.0 }});
        program.pass();
    }
    let sandbox = folder(&program.lines(7), &[records(7, "kernel", "skipped", 178)]);
    assert_eq!(activities(&summary(&sandbox)["idle"][0]), json!([["launch", 0.01]]));
    assert_says(&sandbox, &["Sampling hides why a GPU was idle in 1.18 s of the run."]);
}

#[test]
fn processes_that_share_a_gpu_are_said_to() {
    let mut program = Program::default();
    program.pass();
    let sandbox = folder(&[program.lines(7), program.lines(8)].concat(), &[]);
    assert_eq!(summary(&sandbox)["idle"][1]["process"], 1);
    assert_says(&sandbox, &["Processes share a GPU."]);
}
