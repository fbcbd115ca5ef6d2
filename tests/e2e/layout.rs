//! HIP's layout is measured, whatever its version: on the real runtimes with fake version numbers, and on
//! stand-ins.

use std::fs;
use std::path::{Path, PathBuf};

use rocm_otel_harness::{Finished, Hip, Release, Run, Sdk, on_each_hip, rocprofiler};
use tempfile::TempDir;

use crate::doctor::{doctor, finding};
use crate::trace::checks::{assert_launches_match, parent, program_kernels};

on_each_hip!(
    a_release_of_any_version_is_measured_and_traced_from_its_first_call,
    a_release_with_a_fake_version_gives_the_same_trace,
    threads_that_make_their_first_calls_together_are_all_counted,
    where_no_child_can_be_made_a_checked_release_is_traced_and_another_is_left_alone,
);

/// Writes a copy of `original` to `copy`, with each `from` replaced by `to`.
pub fn patched(original: &Path, copy: PathBuf, from: &[u8], to: &[u8]) -> PathBuf {
    let mut bytes = fs::read(original).unwrap();
    let places: Vec<_> = memchr::memmem::find_iter(&bytes, from).collect();
    assert!(!places.is_empty());
    for place in places {
        bytes[place..place + from.len()].copy_from_slice(to);
    }
    fs::write(&copy, bytes).unwrap();
    copy
}

/// A copy of HIP in `folder` that claims to be another release, named as in a wheel.
pub fn with_fake_version(hip: &Hip, folder: &Path, (major, minor): (u32, u32)) -> PathBuf {
    let [own, claimed] =
        [hip.version.number(), major * 10_000_000 + minor * 100_000 + 7].map(u32::to_le_bytes);
    patched(&hip.library(), folder.join("libamdhip64.so.7"), &own, &claimed)
}

/// A version that no table lists, but that gets the same workarounds as the real one.
fn unknown_version(hip: &Hip) -> (u32, u32) {
    (hip.version.major, 42)
}

fn host(hip: &Hip, scenario: &str, library: &Path) -> Run {
    hip.unlinked_program("layout_host").run().arg(scenario).arg(library).kernel_time(1_000, 1_000)
}

fn traced(run: Run) -> Run {
    run.traced().detail("all").env("ROCM_OTEL_EXIT_TIMEOUT", "60s")
}

/// What the log says of the layout.
#[track_caller]
fn layout(run: &Finished) -> &str {
    let mut messages =
        run.messages().into_iter().filter_map(|message| message.split_once("the layout of HIP "));
    messages.next().unwrap_or_else(|| panic!("{}", run.stderr)).1
}

fn a_release_of_any_version_is_measured_and_traced_from_its_first_call(hip: &Hip) {
    let folder = TempDir::new().unwrap();
    let query = if hip.is_before(7, 0) { "hipPeekAtLastError" } else { "hipExtGetLastError" };
    // The last two are checked releases that keep their errors differently.
    for (major, minor) in [(7, 14), (7, 42), (11, 0), (6, 1), (7, 1)] {
        let library = with_fake_version(hip, folder.path(), (major, minor));
        let run = traced(host(hip, "plain", &library)).env("OTEL_LOG_LEVEL", "debug").succeed();
        assert_eq!(
            layout(&run),
            format!("{major}.{minor}.7 is measured: enter at 1536, exit at 1544, status from {query}")
        );
        let telemetry = run.telemetry();
        assert_launches_match(&telemetry, &run.ledger());
        assert_eq!(telemetry.of_type("api")[0].name, "hipModuleLoadData");
        assert_eq!(telemetry.total("rocm.api.calls", &[]), 4.0);
    }
}

fn a_release_with_a_fake_version_gives_the_same_trace(hip: &Hip) {
    let folder = TempDir::new().unwrap();
    let every_kind = || traced(hip.program("call_scenarios").run().arg("every_kind"));
    let calls = |run: Run| {
        let (run, keys) = (run.succeed(), ["rocm.memory.bytes", "rocm.stream.id", "rocm.kernel.grid_size"]);
        assert_eq!(run.messages(), [""; 0]);
        let telemetry = run.telemetry();
        let describe = |span: &&rocm_otel_harness::Span| {
            format!("{} {:?} {:?}", span.name, span.error, keys.map(|key| span.get(key)))
        };
        telemetry.of_type("api").iter().map(describe).collect::<Vec<_>>()
    };
    let expected = calls(every_kind());
    assert!(expected.len() > 10);
    assert_eq!(
        calls(every_kind().preload(with_fake_version(hip, folder.path(), unknown_version(hip)))),
        expected
    );
}

fn threads_that_make_their_first_calls_together_are_all_counted(hip: &Hip) {
    let folder = TempDir::new().unwrap();
    let run = traced(host(
        hip,
        "concurrent_first_calls",
        &with_fake_version(hip, folder.path(), unknown_version(hip)),
    ))
    .succeed();
    assert_eq!(run.messages(), [""; 0]);
    let telemetry = run.telemetry();
    assert_eq!(telemetry.named("hipMalloc").len(), 16);
    assert_launches_match(&telemetry, &run.ledger());
}

fn where_no_child_can_be_made_a_checked_release_is_traced_and_another_is_left_alone(hip: &Hip) {
    let folder = TempDir::new().unwrap();
    let unknown = with_fake_version(hip, folder.path(), unknown_version(hip));
    for (scenario, why) in
        [("killing_filter", "seccomp filter of its own"), ("refusing_filter", "not permitted")]
    {
        let run = traced(host(hip, scenario, &hip.library())).env("OTEL_LOG_LEVEL", "debug").succeed();
        assert!(
            layout(&run).contains("from the release's headers") && layout(&run).contains(why),
            "{}",
            run.stderr
        );
        assert_launches_match(&run.telemetry(), &run.ledger());

        let run = traced(host(hip, scenario, &unknown)).succeed();
        assert!(
            matches!(run.messages()[..], [it] if it.contains(".42.7") && it.contains(why)),
            "{}",
            run.stderr
        );
        assert_eq!(program_kernels(&run.ledger()).len(), 1);
        assert_eq!(fs::read_dir(run.output_dir()).into_iter().flatten().count(), 0);
    }
    let run = traced(host(hip, "harmless_filter", &unknown)).succeed();
    assert_launches_match(&run.telemetry(), &run.ledger());
}

#[test]
fn hips_log_neither_spoils_the_measurement_nor_shows_it() {
    Hip::test(Release::Experimental, |hip| {
        let folder = TempDir::new().unwrap();
        let run = traced(host(hip, "plain", &with_fake_version(hip, folder.path(), unknown_version(hip))));
        let run = run.env("AMD_LOG_LEVEL", "3").succeed();
        assert_eq!(run.messages(), [""; 0]);
        assert!(run.stderr.contains("hipModuleLaunchKernel") && !run.stderr.contains("hipMemcpy2D"));
        assert_launches_match(&run.telemetry(), &run.ledger());
    });
}

/// One build of the HIP stand-in. The fields are the macros of `tests/programs/layout/hip.c`.
#[derive(Clone, Copy, Debug)]
pub struct HipVariant {
    version: u32,
    api_bytes: u32,
    id_at: u32,
    user_words: u32,
    tail: &'static str,
    errors: &'static str,
    malloc_shift: u32,
    launch_shift: u32,
    fault: &'static str,
    optimisation: &'static str,
}

pub const USUAL: HipVariant = HipVariant {
    version: 74_200_007,
    api_bytes: 1_520,
    id_at: 0,
    user_words: 2,
    tail: "USUAL",
    errors: "PERSISTENT",
    malloc_shift: 0,
    launch_shift: 0,
    fault: "NONE",
    optimisation: "-O2",
};

impl HipVariant {
    /// Usually only one thing is wrong at a time, so that one reason for refusal does not mask another.
    fn random(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let harmless = Self {
            // A version number does not identify a build.
            version: random.choice([USUAL.version, 70_200_007]).unwrap(),
            api_bytes: 8 * random.u32(70..1_500),
            user_words: random.u32(0..5),
            errors: random.choice(["OVERWRITTEN", "PERSISTENT"]).unwrap(),
            malloc_shift: random.choice([0, 0, 8, 24]).unwrap(),
            optimisation: random.choice(["-O0", "-O2", "-O3"]).unwrap(),
            ..USUAL
        };
        match seed % 16 {
            flaw @ 0..5 => Self {
                tail: ["SWAPPED", "SPACED", "NO_EXIT", "THIRD_FUNCTION", "STAMPED"][flaw as usize],
                ..harmless
            },
            5 => Self { id_at: 8, ..harmless },
            6 => Self { errors: "PERSISTENT_ONLY", ..harmless },
            7 => Self { launch_shift: 8 * random.u32(1..8), ..harmless },
            8 => Self { api_bytes: 8 * random.u32(12..40), ..harmless },
            _ => harmless,
        }
    }

    fn can_be_traced(self) -> bool {
        (self.tail, self.id_at, self.launch_shift, self.fault) == ("USUAL", 0, 0, "NONE")
            && self.errors != "PERSISTENT_ONLY"
            && self.api_bytes > 512
    }

    pub fn build(self) -> PathBuf {
        let flags = [
            format!("-DVERSION={}", self.version),
            format!("-DAPI_BYTES={}", self.api_bytes),
            format!("-DID_AT={}", self.id_at),
            format!("-DUSER_WORDS={}", self.user_words),
            format!("-DTAIL={}", self.tail),
            format!("-DERRORS={}", self.errors),
            format!("-DMALLOC_SHIFT={}", self.malloc_shift),
            format!("-DLAUNCH_SHIFT={}", self.launch_shift),
            format!("-DFAULT={}", self.fault),
        ];
        let options = [self.optimisation, "-w", "-fstack-protector-strong", "-fsemantic-interposition"]
            .map(String::from);
        let compiler = std::env::var("ROCM_OTEL_TEST_LAYOUT_CC").unwrap_or("cc".to_owned());
        rocprofiler::hip_stand_in(&compiler, &[&flags[..], &options].concat())
    }

    /// Checks that the program behaves as it does untraced, and returns the traced run.
    #[track_caller]
    fn run(self, hip: &Hip) -> Finished {
        println!("{self:?}");
        let run = host(hip, "print_process_state", &self.build());
        let (untraced, traced) = (run.clone().succeed(), traced(run).succeed());
        assert_eq!(traced.stdout, untraced.stdout);
        let own: Vec<_> = traced.stderr.lines().filter(|line| !line.starts_with("rocm-otel[")).collect();
        assert_eq!(own, ["goodbye"]);
        assert_eq!(
            fs::read_dir(traced.work_dir()).unwrap().count(),
            0,
            "a core dump or another file is left"
        );
        traced
    }
}

#[track_caller]
fn assert_refused(run: &Finished, why: &str) {
    let is_refusal = |it: &str| it.contains("not tracing") && it.contains(why);
    assert!(matches!(run.messages()[..], [message] if is_refusal(message)), "{}", run.stderr);
    assert_eq!(fs::read_dir(run.output_dir()).into_iter().flatten().count(), 0);
}

#[test]
fn a_shifted_layout_is_traced_rightly_or_refused() {
    let seeds = std::env::var("ROCM_OTEL_TEST_LAYOUTS").map_or(32, |count| count.parse().unwrap());
    Hip::test(Release::Conda, |hip| {
        for variant in (0..seeds).map(HipVariant::random) {
            let run = variant.run(hip);
            if !variant.can_be_traced() {
                assert_refused(&run, "the tracer callback of HIP 7.");
                continue;
            }
            assert_eq!(run.messages(), [""; 0]);
            let telemetry = run.telemetry();
            let calls = telemetry.of_type("api");
            let failed: Vec<_> = calls.iter().filter(|it| it.error.is_some()).map(|it| &*it.name).collect();
            assert_eq!((calls.len(), &*calls[0].name, &failed[..]), (6, "hipMalloc", &["hipSetDevice"][..]));
            let bytes = calls[0].get("rocm.memory.bytes").map(|_| calls[0].int("rocm.memory.bytes"));
            assert_eq!(bytes, (variant.malloc_shift == 0).then_some(4_096));
            assert_eq!(parent(&telemetry, telemetry.only("scale")).int("rocm.kernel.grid_size"), 1_001 * 64);
        }
    });
}

#[test]
fn a_hip_that_crashes_or_hangs_when_measured_leaves_the_host_unharmed() {
    Hip::test(Release::Conda, |hip| {
        for (fault, why) in [
            ("CRASH", "it crashes"),
            ("ABORT", "it crashes"),
            ("EXIT", "it crashes"),
            ("SCRIBBLE", "it crashes"),
            ("SPIN", "it hangs"),
            ("SLEEP", "it hangs"),
            ("DEADLOCK", "it hangs"),
        ] {
            assert_refused(&HipVariant { fault, ..USUAL }.run(hip), why);
        }
        // The result of the measurement overrides the version number.
        assert_refused(&HipVariant { fault: "CRASH", version: 70_200_007, ..USUAL }.run(hip), "it crashes");
        assert_refused(&HipVariant { fault: "DEADLOCK", version: 70_200_007, ..USUAL }.run(hip), "it hangs");
    });
}

#[test]
fn doctor_names_the_arguments_that_are_not_read_and_a_remedy_for_a_refusal() {
    Sdk::test_stand_in("1", |sdk| {
        let examine = |variant: HipVariant, more: &[&Path]| {
            let library = variant.build();
            let folders = [&[library.parent().unwrap()], more].concat();
            doctor().env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap()).finish()
        };
        let found =
            finding(&examine(HipVariant { api_bytes: 2_000, malloc_shift: 8, ..USUAL }, &[]), "The layout");
        assert!(
            found.starts_with("note") && found.contains("enter at 2016") && found.contains("hipMalloc"),
            "{found}"
        );
        let swapped = HipVariant { tail: "SWAPPED", ..USUAL };
        let found = finding(&examine(swapped, &[]), "tracer callback can't be used");
        assert!(found.starts_with("PROBLEM") && found.contains("Install the rocprofiler-sdk"), "{found}");
        let found =
            finding(&examine(swapped, &[sdk.library.parent().unwrap()]), "tracer callback can't be used");
        assert!(found.starts_with("warning The source is sdk"), "{found}");
    });
}
