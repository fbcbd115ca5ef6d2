//! Ranges and marks from the real `libroctx64`, linked and through `dlsym`.

use rocm_otel_harness::requests::{self, NONE};
use rocm_otel_harness::{Hip, NativeLibrary, Release, Telemetry, available, on_each_hip};
use rocm_otel_runtimes::tool;

use super::{event_names, paths, repairs};

on_each_hip!(
    pushed_ranges_nest_and_hold_their_kernels_and_marks,
    a_started_range_may_stop_on_another_thread,
    unbalanced_ranges_are_counted_and_misparent_nothing,
    marks_and_started_ranges_from_before_hips_start_are_kept,
    any_text_comes_out_as_valid_text,
    the_example_shows_each_kernel_in_its_phase,
);

/// Checks a scenario with ROCTx linked and with ROCTx opened, and that its calls return the same as untraced.
fn check(hip: &Hip, scenario: &str, check: impl Fn(&Telemetry)) {
    let Some(roctx) = available(NativeLibrary::roctx()) else { return };
    let opened = vec![format!("-DROCTX_LIBRARY={:?}", roctx.files[0])];
    for (way, arguments) in [("linked", roctx.build_arguments()), ("opened", opened)] {
        println!("libroctx64 is {way}");
        let run = hip.program_with("roctx", &arguments).run().arg(scenario);
        let untraced = run.clone().spawn();
        let traced = run.traced().succeed();
        assert_eq!(traced.stdout, untraced.succeed().stdout);
        let telemetry = traced.telemetry();
        requests::assert_kernels_are_where_meant(&telemetry, &traced.ledger());
        check(&telemetry);
    }
}

fn pushed_ranges_nest_and_hold_their_kernels_and_marks(hip: &Hip) {
    check(hip, "nested", |telemetry| {
        let in_layer = "model > layer > hipLaunchKernel";
        assert_eq!(paths(telemetry, 1), [in_layer, in_layer, "model > hipLaunchKernel"]);
        let (model, layers) = (telemetry.only("model"), telemetry.named("layer"));
        assert_eq!((model.span_type(), layers.len()), ("range", 2));
        assert_eq!(event_names(model), ["layers done"]);
        let times = [
            model.start,
            layers[0].start,
            layers[0].end,
            layers[1].start,
            layers[1].end,
            model.events[0].1,
            model.end,
        ];
        assert!(times.is_sorted(), "{times:?}");
    });
}

fn a_started_range_may_stop_on_another_thread(hip: &Hip) {
    check(hip, "across_threads", |telemetry| {
        let [load, prefetch] = ["load", "prefetch"].map(|name| requests::child(telemetry, 1, name));
        assert!(
            load.duration() >= 19_000_000 && prefetch.end >= load.end + 19_000_000,
            "{load:?} {prefetch:?}"
        );
        assert_eq!(paths(telemetry, NONE), ["gpu activity > hipLaunchKernel"]);
    });
}

fn unbalanced_ranges_are_counted_and_misparent_nothing(hip: &Hip) {
    check(hip, "unbalanced", |telemetry| {
        assert_eq!(paths(telemetry, 1), ["balanced > hipLaunchKernel", "hipLaunchKernel"]);
        assert_eq!(paths(telemetry, NONE), ["gpu activity > thread ends > hipLaunchKernel"]);
        telemetry.only("stopped twice");
        assert!(repairs(telemetry) >= 2.0, "two pops had no range");
    });
}

fn marks_and_started_ranges_from_before_hips_start_are_kept(hip: &Hip) {
    check(hip, "before_hip", |telemetry| {
        let (load, launch) = (requests::child(telemetry, 1, "load model"), telemetry.only("hipLaunchKernel"));
        assert!(load.start <= launch.start && launch.end <= load.end, "{load:?} {launch:?}");
        let marks: Vec<_> = requests::trace(telemetry, 1).into_iter().flat_map(event_names).collect();
        assert_eq!(marks, ["configured"]);
    });
}

fn any_text_comes_out_as_valid_text(hip: &Hip) {
    check(hip, "texts", |telemetry| {
        let ranges: Vec<_> =
            requests::trace(telemetry, 1).into_iter().filter(|span| span.span_type() == "range").collect();
        let [bad, control, wide, long] = ranges.iter().map(|range| &range.name).collect::<Vec<_>>()[..]
        else {
            panic!("{ranges:?}");
        };
        assert_eq!(bad, "bad \u{fffd}\u{fffd} bytes");
        assert!(control.contains("[31m\"quoted\"\\") && control.ends_with("</script>"), "{control:?}");
        assert_eq!(wide, "層 ✓");
        assert!(long.len() <= 256 && long.starts_with(&format!("x{}", "é".repeat(120))), "{long}");
        assert!(!long.contains('\u{fffd}'), "the cut went through a character: {long}");
        assert!(ranges.iter().all(|range| event_names(range) == [&range.name]), "{ranges:?}");
        assert_eq!(paths(telemetry, NONE), ["gpu activity > hipLaunchKernel"]);
    });
}

fn the_example_shows_each_kernel_in_its_phase(hip: &Hip) {
    // conda-forge's HIP has no headers, and the newer release's serve for what the example calls.
    let needs = tool::require("c++", "g++")
        .and_then(|_| Ok((NativeLibrary::roctx()?, Release::Experimental.provide()?)));
    let Some((roctx, with_headers)) = available(needs) else { return };
    let mut arguments = roctx.build_arguments();
    arguments.extend([
        "-std=c++17".into(),
        "-D__HIP_PLATFORM_AMD__".into(),
        format!("-idirafter{}", with_headers.root.join("usr/include").display()),
        hip.runtime.library("hiprtc").unwrap().display().to_string(),
    ]);
    let program = hip.program_with("../../examples/roctx/training.cpp", &arguments);
    let telemetry = program.run().traced().succeed().telemetry();
    for (phase, kernel) in [("forward", "residual"), ("backward", "gradient"), ("optimizer", "descend")] {
        let names =
            |kernel| telemetry.ancestors(kernel).take(3).map(|span| span.name.as_str()).collect::<Vec<_>>();
        let found: Vec<_> = telemetry.named(kernel).into_iter().map(names).collect();
        assert_eq!(found, [["hipModuleLaunchKernel", phase, "epoch"]; 3]);
    }
    assert!(telemetry.named("epoch").iter().all(|epoch| event_names(epoch) == ["weights updated"]));
    assert!(telemetry.only("checkpoint").duration() >= telemetry.only("hipMemcpy").duration());
}
