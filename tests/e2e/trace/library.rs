//! What the built library brings into a process: its own few symbols, and no other library.

use std::process::Command;

use rocm_otel_harness::artifacts;

/// The lines that a tool of binutils, which the C compiler needs too, prints about the library.
fn inspect(tool: &str, flags: &[&str]) -> Vec<String> {
    let output = Command::new(tool).args(flags).arg(artifacts::bridge()).env("LC_ALL", "C").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

#[test]
fn it_exports_only_its_api_the_hooks_that_rocm_calls_and_the_ways_to_end_a_process() {
    let lines = inspect("nm", &["--dynamic", "--defined-only"]);
    let symbols = lines.iter().filter_map(|line| line.split_whitespace().last());
    let (api, hooks): (Vec<_>, Vec<_>) =
        symbols.partition(|name| name.starts_with("rocm_otel_") || name.starts_with("roctx"));
    let (rccl, hooks): (Vec<_>, Vec<_>) = hooks.into_iter().partition(|name| name.starts_with("nccl"));
    let (calls, plugins) = (rccl.len() - 2, rccl.iter().filter(|name| name.starts_with("ncclProfiler")));
    assert_eq!((calls, plugins.copied().collect()), (26, vec!["ncclProfiler_v3", "ncclProfiler_v4"]));
    let ends =
        |name: &&str| ["exec", "_exit", "_Exit", "kill", "raise"].iter().any(|part| name.contains(part));
    let (endings, hooks): (Vec<_>, Vec<_>) = hooks.into_iter().partition(ends);
    assert_eq!(
        endings.join(" "),
        "_Exit _exit execl execle execlp execv execve execveat execvp execvpe fexecve kill killpg raise"
    );
    assert_eq!(
        hooks,
        [
            "HSA_AMD_TOOL_PRIORITY",
            "OnLoad",
            "__asan_default_options",
            "__tsan_default_suppressions",
            "hsa_init",
            "rocprofiler_register_library_api_table"
        ]
    );
    assert!(api.contains(&"rocm_otel_flush"), "{api:?}");
}

#[test]
fn it_needs_only_the_c_library_and_is_never_unloaded() {
    let lines = inspect("readelf", &["--dynamic"]);
    let needed = lines.iter().filter(|line| line.contains("(NEEDED)"));
    let needed: Vec<_> = needed.filter_map(|line| line.split(['[', ']']).nth(1)).collect();
    let glibc = ["libc.so", "libm.so", "libdl.so", "libpthread.so", "librt.so", "libutil.so", "ld-linux"];
    assert!(needed.contains(&"libc.so.6"));
    assert!(needed.iter().all(|name| glibc.iter().any(|part| name.starts_with(part))), "{needed:?}");
    assert!(lines.iter().any(|line| line.contains("NODELETE")));
    assert!(!lines.iter().any(|line| line.contains("PATH)") || line.contains("STATIC_TLS")), "{lines:#?}");
}
