//! `rocm_otel.h` in strict C and C++, where the bridge is absent or older than the header.

use std::path::{Path, PathBuf};

use rocm_otel_harness::{Run, available};
use rocm_otel_runtimes::{tool, workspace};

const STRICT: [&str; 8] =
    ["-O2", "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wconversion", "-Wcast-qual", "-Werror"];

fn build(folder: &Path, compiler: &str, name: &str, flags: &[&str]) -> Option<PathBuf> {
    let mut command = available(tool::require(compiler, "gcc and g++"))?;
    let (root, output) = (workspace::root(), folder.join(name));
    command.args(STRICT).args(flags).arg("-I").arg(root.join("api/c"));
    command.arg(root.join(format!("tests/programs/{name}.c"))).args(["-ldl", "-o"]).arg(&output);
    tool::capture(&mut command).unwrap();
    Some(output)
}

fn results(run: Run) -> Vec<(String, i32)> {
    let stdout = run.without_gpu().succeed().stdout;
    let result =
        |line: &str| line.split_once(' ').map(|(name, status)| (name.into(), status.parse().unwrap()));
    let results: Vec<_> = stdout.lines().filter_map(result).collect();
    assert_eq!(results.len(), 17);
    results
}

#[test]
fn without_the_bridge_every_function_returns_0() {
    let folder = tempfile::tempdir().unwrap();
    // With -rdynamic, a function that the header exported would find itself.
    let c = ["-std=c99", "-Wstrict-prototypes", "-rdynamic"];
    let cpp =
        ["-xc++", "-std=c++11", "-Wold-style-cast", "-Wzero-as-null-pointer-constant", "-O0", "-rdynamic"];
    for (compiler, flags) in [("cc", &c[..]), ("c++", &cpp)] {
        let Some(program) = build(folder.path(), compiler, "every_function", flags) else { return };
        for (name, status) in results(Run::new(program)) {
            assert_eq!(status, 0, "{name} with {compiler}");
        }
    }
}

#[test]
fn an_older_bridge_serves_the_functions_that_it_has_and_the_rest_say_so() {
    let folder = tempfile::tempdir().unwrap();
    let Some(older) = build(folder.path(), "cc", "older_bridge", &["-shared", "-fPIC"]) else { return };
    let program = build(folder.path(), "cc", "every_function", &[]).unwrap();
    for (name, status) in results(Run::new(program).preload(older)) {
        let wanted = match name.as_str() {
            "is_present" => 1,
            "pop_context" => 77,
            "flush" => 1000,
            _ => libc::ENOSYS,
        };
        assert_eq!(status, wanted, "{name}");
    }
}
