//! Stacks of C and C++, and the hosts in which unwinding could do harm.

use std::fs;
use std::process::Command;

use rocm_otel_harness::{Hip, Program, Release, Run, Sdk, Telemetry, on_each_hip};
use rocm_otel_runtimes::tool;

use super::{beside_control, folded, locations, plugin, samples, set, stacks};

on_each_hip!(calls_and_their_work_have_their_line_on_either_path);

fn scenario(hip: &Hip, name: &str) -> Run {
    hip.program("stacks").run().arg(name)
}

fn built_with(hip: &Hip, flags: &[&str]) -> Program {
    hip.program_with("stacks", &flags.iter().map(|it| it.to_string()).collect::<Vec<_>>())
}

#[track_caller]
fn assert_nested(telemetry: &Telemetry) {
    assert_eq!(locations(telemetry), set(["inlined stacks.c", "inner stacks.c"]));
    let gemms = stacks(telemetry).into_iter().filter(|stack| stack.ends_with(";gemm")).collect::<Vec<_>>();
    let expected = ["inlined", "inner"].map(|last| format!("model;layer;main;nested;outer;{last};gemm"));
    assert_eq!(gemms, expected);
}

fn calls_and_their_work_have_their_line_on_either_path(hip: &Hip) {
    for detail in ["auto", "all"] {
        let finished = beside_control(scenario(hip, "nested").detail(detail));
        let telemetry = finished.telemetry();
        assert_nested(&telemetry);
        assert_eq!(telemetry.of_type("kernel").len(), 3_000);
        for work in ["kernel", "copy", "fill"].into_iter().flat_map(|it| telemetry.of_type(it)) {
            let call = telemetry.parent(work).unwrap();
            for key in ["code.function.name", "code.file.path", "code.line.number"] {
                assert_eq!(call.get(key), work.get(key), "{key} of {work:?}");
            }
        }
        for (name, line) in finished.stdout.lines().map(|line| line.split_once(' ').unwrap()) {
            let span = telemetry.spans.iter().find(|span| span.name.starts_with(name)).unwrap();
            assert_eq!(span.int("code.line.number").to_string(), line, "{span:?}");
        }
    }
}

#[test]
fn rocprofiler_sdk_gives_the_same_stacks() {
    Sdk::test("1", |sdk| {
        assert_nested(&sdk.launch(scenario(sdk.hip, "nested"), &["--source", "sdk"]).succeed().telemetry());
    });
}

#[test]
fn neither_frame_pointers_nor_the_form_of_the_debug_information_matter() {
    Hip::test(Release::Conda, |hip| {
        for flags in [
            &["-O2", "-fomit-frame-pointer"][..],
            &["-O0", "-fno-omit-frame-pointer", "-no-pie"],
            &["-gdwarf-4", "-gz", "-Wl,--build-id=none"],
        ] {
            assert_nested(&built_with(hip, flags).run().arg("nested").traced().succeed().telemetry());
        }
    });
}

#[test]
fn a_stripped_program_has_what_its_files_still_tell() {
    Hip::test(Release::Conda, |hip| {
        let folder = tempfile::tempdir().unwrap();
        let (program, debug) = (folder.path().join("stacks"), folder.path().join("stacks.debug"));
        fs::copy(hip.program("stacks").path, &program).unwrap();
        let objcopy = |arguments: &[&str]| {
            tool::capture(Command::new("objcopy").arg("stacks").args(arguments).current_dir(&folder))
                .unwrap();
        };
        let trace = || Run::new(&program).arg("nested").traced().succeed().telemetry();

        objcopy(&["--only-keep-debug", "stacks.debug"]);
        objcopy(&["--strip-debug"]);
        let telemetry = trace();
        let kernels = telemetry.of_type("kernel");
        assert!(
            kernels
                .iter()
                .all(|it| it.get("code.line.number").is_none() && it.get("code.file.path").is_none())
        );
        assert!(kernels.iter().map(|it| it.text("code.function.name")).take(2).eq(["inner", "outer"]));

        objcopy(&["--strip-all", "--add-gnu-debuglink=stacks.debug"]);
        assert_nested(&trace());

        fs::remove_file(debug).unwrap();
        let telemetry = trace();
        assert!(telemetry.spans.iter().all(|span| span.get("code.function.name").is_none()));
        let gemms: Vec<_> = stacks(&telemetry).into_iter().filter(|stack| stack.ends_with(";gemm")).collect();
        assert!(gemms.len() == 2 && gemms.iter().all(|it| it.contains(";stacks+0x")), "{gemms:?}");
    });
}

#[test]
fn cpp_passes_over_stubs_and_the_standard_library() {
    Hip::test(Release::Conda, |hip| {
        let program = hip.program_with("stacks_templates.cpp", &[plugin(hip, &[]).display().to_string()]);
        let telemetry = beside_control(program.run()).telemetry();
        assert_eq!(locations(&telemetry), set(["solver::Grid::sweep stacks_templates.cpp"]));
        let stack = folded(samples(&telemetry).next().unwrap());
        assert!(stack.starts_with("main;solver::Grid::sweep;std::count_if;"), "{stack}");
        assert!(stack.ends_with(";solver::__device_stub__relax;gemm"), "{stack}");
    });
}

#[test]
fn a_deep_stack_keeps_its_innermost_frames() {
    Hip::test(Release::Conda, |hip| {
        let telemetry = beside_control(scenario(hip, "recursion")).telemetry();
        assert_eq!(locations(&telemetry), set(["inner stacks.c"]));
        let whole =
            [0, 100, 200].map(|depth| format!("main;recursion;{}inner;gemm", "descend;".repeat(depth + 1)));
        let cut = format!("[truncated];{}inner;gemm", "descend;".repeat(255));
        assert_eq!(stacks(&telemetry), whole.into_iter().chain([cut]).collect());
    });
}

#[test]
fn generated_code_with_a_wild_frame_pointer_only_ends_the_stack() {
    Hip::test(Release::Conda, |hip| {
        let telemetry = beside_control(scenario(hip, "generated_code")).telemetry();
        assert_eq!((locations(&telemetry), telemetry.of_type("kernel").len()), (set(["inner stacks.c"]), 7));
        assert!(
            stacks(&telemetry).iter().all(|it| it.ends_with("[unknown];inner;gemm")),
            "{:?}",
            stacks(&telemetry)
        );
    });
}

#[test]
fn a_thread_with_little_stack_left_and_a_coroutine_are_not_unwound() {
    Hip::test(Release::Conda, |hip| {
        let have_locations = |name| {
            let telemetry = beside_control(scenario(hip, name)).telemetry();
            let time: u64 = telemetry.of_type("kernel").iter().map(|it| it.duration()).sum();
            assert_eq!(samples(&telemetry).map(|it| it.value).sum::<u64>(), time);
            telemetry
                .of_type("kernel")
                .iter()
                .map(|it| it.get("code.line.number").is_some())
                .collect::<Vec<_>>()
        };
        assert_eq!(have_locations("coroutine"), [false, true]);
        // One on the main thread, and then with 96 KiB left and each KiB less.
        let found = have_locations("small_stacks");
        assert!(found[..=96 - 56].iter().all(|it| *it) && !found.last().unwrap(), "{found:?}");
    });
}

#[test]
fn a_new_stack_is_taken_while_another_thread_holds_the_loaders_lock() {
    Hip::test(Release::Conda, |hip| {
        let telemetry = beside_control(scenario(hip, "loader_locked")).telemetry();
        assert!(stacks(&telemetry).contains("main;loader_locked;descend;descend;descend;descend;inner;gemm"));
    });
}

#[test]
fn a_library_that_takes_anothers_place_has_its_own_names_or_none() {
    Hip::test(Release::Conda, |hip| {
        let names = ["first", "other", "third"];
        let plugins = names.map(|name| plugin(hip, &[&format!("-DNAME={name}")]));
        let finished = scenario(hip, "plugins").args(plugins).traced().succeed();
        let addresses: Vec<_> = finished.stdout.lines().collect();
        assert_eq!(addresses[0], addresses[1], "the test needs the same address");
        let telemetry = finished.telemetry();
        let functions: Vec<_> =
            telemetry.of_type("kernel").iter().map(|it| it.text("code.function.name")).collect();
        // The last file is emptied before or after it is read. In the first case its caller is the location.
        assert!(functions == names || functions == ["first", "other", "plugins"], "{functions:?}");
    });
}

#[test]
fn stacks_can_be_left_to_python_or_switched_off() {
    Hip::test(Release::Conda, |hip| {
        for (kind, expected) in [("python", true), ("off", false)] {
            let telemetry = scenario(hip, "nested").launched(&["--stacks", kind]).succeed().telemetry();
            assert!(telemetry.spans.iter().all(|span| span.get("code.function.name").is_none()));
            assert_eq!(stacks(&telemetry).contains("model;layer;gemm"), expected);
            assert_eq!(telemetry.profiles.is_empty(), !expected);
        }
    });
}
