//! `convert`, and the stacks that it makes of profiles, spans and captures.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rocm_otel_config::{Settings, var};
use rocm_otel_export::{Exporter, Options};
use rocm_otel_model::{Attributes, Frame, FrameType, Profile, Sample, SpanRef};
use rocm_otel_runtimes::{Pprof, available};
use serde_json::{Value, json};

use super::lines::{identified, kernel, records, span, spans};
use super::profiles::{TRACE, gpu, model, profile, range, sample, with_profiles};
use super::{assert_row, folder, summary};
use crate::Sandbox;

const MS: u64 = 1_000_000;

fn folded(sandbox: &Sandbox) -> Vec<String> {
    sandbox.shell("rocm-otel convert . --to folded -o -").success().lines().map(str::to_owned).collect()
}

#[test]
fn the_lines_of_a_profile_add_up_and_take_the_place_of_its_spans() {
    let sandbox = model();
    assert_eq!(
        folded(&sandbox),
        [
            "forward;mlp;main (train.py:9);Block.forward (model.py:21);Linear.forward (torch/nn/linear.py:125);aten::linear;gemm 700000000",
            "forward;attention;main (train.py:9);Block.forward (model.py:20);aten::softmax;softmax 100000000",
            "load_batch;copy host_to_device 150000000",
            "fill 50000000",
        ]
    );
    // A rotated file of that process, and another process that has only spans.
    fs::write(sandbox.path("profiles-1.000001.jsonl"), profile(7, &[sample(&[gpu("fill")], 5, 1, 0)]))
        .unwrap();
    fs::write(sandbox.path("traces-0.jsonl"), spans(8, Some(0), vec![kernel("relu", 0, 3)])).unwrap();
    assert_eq!(folded(&sandbox)[3..], ["fill 55000000", "relu 3000000"]);
}

#[test]
fn what_the_exporter_writes_is_read_back() {
    let sandbox = Sandbox::new();
    let (settings, _) = Settings::read(|name| (name == var::OUTPUT).then(|| sandbox.path("out").into()));
    let options = Options { file_stem: "7".to_owned(), queue_capacity: 1 };
    let exporter = Exporter::<rocm_otel_pipeline::Span>::start(&settings.export, options).unwrap();
    let code = Frame { file: "a.py".into(), line: 3, ..Frame::named(FrameType::Python, "step") };
    let frames = [Frame::named(FrameType::Gpu, "gemm"), code, Frame::named(FrameType::Range, "forward")];
    let sample = |nanoseconds, count, link| Sample {
        frames: frames.clone().map(Arc::new).into(),
        attributes: Attributes::default().with("code.file.path", "a.py").with("code.line.number", 3u32),
        nanoseconds,
        count,
        link,
    };
    let samples = vec![sample(MS, 1, SpanRef::new([1; 16], [0xab; 8])), sample(3 * MS, 6, None)];
    exporter.profile(Profile { resource: Arc::default(), start_unix_ns: 1, end_unix_ns: 2, samples });
    assert!(exporter.flush(Instant::now() + Duration::from_secs(30)));

    assert_eq!(folded(&sandbox), ["forward;step (a.py:3);gemm 4000000"]);
    let summary = summary(&sandbox);
    let (line, range) = (&summary["lines"][0], &summary["domains"][0]["entries"][0]);
    assert_eq!(
        json!([line["line"], line["calls"], range["name"], range["gpu_seconds"]]),
        json!([3, 7, "forward", 0.004])
    );
    let Some(pprof) = available(Pprof::provide()) else { return };
    sandbox.shell("rocm-otel convert out --to pprof -o gpu.pb.gz").success();
    let linked = pprof.top(&sandbox.path("gpu.pb.gz"), &["-tagfocus=span_id=abababababababab"]).unwrap();
    assert_eq!(linked["gemm"], (MS, MS));
}

#[test]
fn pprof_reads_times_counts_lines_and_links() {
    let Some(pprof) = available(Pprof::provide()) else { return };
    let sandbox = model();
    sandbox.shell("rocm-otel convert . --to pprof -o gpu.pb.gz && gzip -t gpu.pb.gz").success();
    let file = sandbox.path("gpu.pb.gz");
    let top = |flags: &[&str]| pprof.top(&file, flags).unwrap();

    let times = top(&[]);
    let names = ["gemm", "softmax", "fill", "Block.forward", "forward", "aten::linear"];
    let expected = [(700, 700), (100, 100), (50, 50), (0, 800), (0, 800), (0, 700)];
    assert_eq!(names.map(|name| times[name]), expected.map(|(flat, all)| (flat * MS, all * MS)));
    assert_eq!(top(&["-sample_index=samples"])["Block.forward"], (0, 4));
    assert_eq!(top(&["-lines"])["Block.forward model.py:21"], (0, 700 * MS));
    assert_eq!(top(&["-tagfocus=span_id=^0{15}3$"])["gemm"], (400 * MS, 400 * MS));
    assert_eq!(top(&[&format!("-tagfocus=trace_id={TRACE}"), "-sample_index=samples"])["gemm"], (2, 2));
    let heading = pprof.run(&file, &["-top"]).unwrap();
    assert!(heading.contains("Type: gpu") && heading.contains("Duration: 1s"), "{heading}");
}

#[test]
fn a_stack_keeps_the_links_of_its_longest_executions_and_all_its_time() {
    let Some(pprof) = available(Pprof::provide()) else { return };
    const NAME: &str = "gemm<half, 4>(float*)";
    let lines = [3, 9, 1, 7, 8, 2, 6].map(|ms| profile(7, &[sample(&[gpu(NAME)], ms, 1, ms)]));
    let sandbox = with_profiles(Sandbox::new(), &lines);
    sandbox.shell("rocm-otel convert profiles-1.jsonl --to pprof -o gpu.pb.gz").success();
    let time = |flags: &[&str]| pprof.top(&sandbox.path("gpu.pb.gz"), flags).unwrap()[NAME].0 / MS;
    assert_eq!([time(&[]), time(&["-tagfocus=span_id=."])], [36, 9 + 8 + 7 + 6]);
}

#[test]
fn spans_give_stacks_of_the_ranges_that_were_open_at_the_launch() {
    let on = |thread: u32, span_type, name, id, start, end| {
        identified(span(span_type, name, start, end, json!({"thread.id": thread})), id, 99)
    };
    let work = |name, launch, ms: u64, pairs| {
        identified(span("kernel", name, 500, 500 + ms, pairs), 50 + launch, launch)
    };
    let located = json!({"code.function.name": "step", "code.file.path": "a.py", "code.line.number": 3, "rocm.operator": "aten::mm"});
    let mut moved = work("moved", 98, 4, json!({}));
    moved["links"] = json!([{"spanId": "0000000000000002"}]);
    let folded_work = json!({"rocm.summary.time": 0.002, "rocm.summary.count": 5});
    let kernels = vec![
        work("gemm", 1, 10, json!({"rocm.sampling.weight": 2.5})),
        work("gemm", 2, 7, located),
        work("late", 3, 6, json!({})),
        work("elsewhere", 4, 5, json!({})),
        work("outlier", 1, 100, json!({"rocm.sampling.reason": "slow"})),
        moved,
        span("summary", "folded gpu work", 0, 900, folded_work),
    ];
    let calls = [(1, 1, 15), (1, 2, 30), (1, 3, 60), (2, 4, 15)];
    let calls = calls.map(|(thread, id, start)| on(thread, "api", "hipLaunchKernel", id, start, start + 1));
    let ranges = vec![on(1, "range", "inner", 11, 10, 20), on(1, "range", "outer", 12, 10, 50)];
    // The work comes before its launches, and the ranges are in a later file. Another process has that thread too.
    let sandbox =
        folder(&[spans(7, None, ranges), spans(8, None, vec![on(2, "range", "other", 13, 0, 99)])], &[]);
    fs::write(
        sandbox.path("traces-1.000001.jsonl"),
        spans(7, Some(0), kernels) + &spans(7, None, calls.into()),
    )
    .unwrap();
    assert_eq!(
        folded(&sandbox),
        [
            "outer;inner;gemm 25000000",
            "outer;step (a.py:3);aten::mm;gemm 7000000",
            "outer;moved 4000000",
            "late 6000000",
            "elsewhere 5000000",
            "folded gpu work 2000000",
        ]
    );
}

#[test]
fn a_capture_is_converted_directly_even_if_a_range_outlasts_its_trace() {
    const LAUNCHES: u64 = 6_000;
    let header = "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n";
    let mut calls = header.to_owned();
    let mut kernels =
        "Kind,Agent_Id,Queue_Id,Thread_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp\n"
            .to_owned();
    for id in 1..=LAUNCHES {
        let start = 1_000 * id;
        calls += &format!("HIP_RUNTIME_API,hipLaunchKernel,5,5,{id},{start},{}\n", start + 100);
        kernels += &format!("KERNEL_DISPATCH,1,1,5,gemm,{id},{},{}\n", start + 200, start + 700);
    }
    let ranges = format!("{header}MARKER_CORE_API,epoch,5,5,9999,500,{}\n", 1_000 * LAUNCHES + 500);
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.path("tmp")).unwrap();
    fs::create_dir(sandbox.path("capture")).unwrap();
    for (kind, rows) in [("hip_api", calls), ("kernel", kernels), ("marker_api", ranges)] {
        fs::write(sandbox.path(&format!("capture/5_{kind}_trace.csv")), rows).unwrap();
    }
    let converted = sandbox.shell("ROCM_OTEL_OUTPUT=unwanted rocm-otel convert capture --to folded -o -");
    assert_eq!(converted.success(), format!("epoch;gemm {}\n", 500 * LAUNCHES));
    assert!(!sandbox.path("unwanted").exists() && fs::read_dir(sandbox.path("tmp")).unwrap().count() == 0);
}

#[test]
fn names_can_neither_end_a_frame_nor_a_line() {
    let frames = [range("a;b\n\x1b[2J"), range(""), ("native", "f", "x;y.cc", 0), gpu("注意")];
    let sandbox =
        with_profiles(Sandbox::new(), &[profile(7, &[sample(&frames, 2, 1, 0), sample(&[], 1, 1, 0)])]);
    assert_eq!(
        folded(&sandbox),
        ["[unknown] 1000000", r"a\u{3b}b\n\u{1b}[2J;[unknown];f (x\u{3b}y.cc);注意 2000000"]
    );
}

#[test]
fn an_index_out_of_range_is_named_and_the_other_lines_are_converted() {
    let good = profile(7, &[sample(&[("cpython", "f", "a.py", 1), gpu("gemm")], 1, 1, 5)]);
    let first = "/resourceProfiles/0/scopeProfiles/0/profiles/0";
    for (pointer, table) in [
        (&*format!("{first}/samples/0/stackIndex"), "stackTable"),
        (&format!("{first}/samples/0/linkIndex"), "linkTable"),
        (&format!("{first}/samples/0/attributeIndices/0"), "attributeTable"),
        (&format!("{first}/sampleType/unitStrindex"), "stringTable"),
        ("/dictionary/stackTable/1/locationIndices/0", "locationTable"),
        ("/dictionary/locationTable/1/lines/0/functionIndex", "functionTable"),
        ("/dictionary/locationTable/1/attributeIndices/0", "attributeTable"),
        ("/dictionary/functionTable/1/filenameStrindex", "stringTable"),
        ("/dictionary/attributeTable/1/keyStrindex", "stringTable"),
    ] {
        let mut bad: Value = serde_json::from_str(&good).unwrap();
        let length = bad["dictionary"][table].as_array().unwrap().len();
        *bad.pointer_mut(pointer).unwrap() = length.into();
        let sandbox = with_profiles(Sandbox::new(), &[good.clone(), format!("{bad}\n"), good.clone()]);
        let ended = sandbox.shell("rocm-otel convert . --to folded -o -");
        assert_eq!(
            (ended.status.code(), &*ended.stdout),
            (Some(1), "f (a.py:1);gemm 2000000\n"),
            "{pointer}"
        );
        assert_row(
            &ended.stderr,
            &format!("rocm-otel: ./profiles-1.jsonl:2: index {length} is out of range for {table}"),
        );
    }
}

#[test]
fn a_last_line_that_is_cut_off_is_only_mentioned() {
    let line = profile(7, &[sample(&[gpu("gemm")], 1, 1, 0)]);
    let sandbox = with_profiles(Sandbox::new(), &[line.clone(), line[..line.len() / 2].to_owned()]);
    let ended = sandbox.shell("rocm-otel convert . --to folded -o -");
    assert_eq!((ended.status.code(), &*ended.stdout), (Some(0), "gemm 1000000\n"));
    assert_row(&ended.stderr, "rocm-otel: the last line of ./profiles-1.jsonl is incomplete");
}

#[test]
fn what_can_not_be_converted_is_refused_and_nothing_is_written() {
    let sandbox = folder(&[], &[records(7, "kernel", "skipped", 5)]);
    fs::create_dir(sandbox.path("empty")).unwrap();
    for (arguments, words) in [
        ("missing -o out", "can't read missing: No such file"),
        ("empty -o out", "empty: no capture was found"),
        (". -o out", ".: there is no profile, and no span of a kernel"),
        (". -o metrics-1.jsonl", "metrics-1.jsonl is one of the files to convert"),
    ] {
        sandbox.shell(&format!("rocm-otel convert --to pprof {arguments}")).failure(1, words);
        assert!(!sandbox.path("out").exists());
    }
    model().shell("rocm-otel convert . --to folded -o no/out").failure(1, "can't write no/out: No such file");
    let ended = sandbox.shell("rocm-otel convert . --to svg -o out");
    assert!(ended.status.code() == Some(2) && ended.stderr.contains("pprof, folded"), "{ended:?}");
}
