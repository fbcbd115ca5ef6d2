//! `cargo xtask test`, `quick`, `frameworks`, `llama` and `lint`.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::{self, Command};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use rocm_otel_runtimes::workspace::{self, ARTIFACTS_VARIABLE, Binaries, SKIPS_VARIABLE, cargo};
use rocm_otel_runtimes::{
    Backend, Framework, InferenceServer, Packages, Pprof, Python, Release, Runtime, chromium, tool,
};

/// Runs the workspace's tests. `filters` go to each test binary, so they may include its options.
pub fn test(filters: &[&str]) -> Result<()> {
    thread::scope(|scope| {
        // Downloads leave the cores idle. The run below reports any error in this build.
        scope.spawn(|| tool::capture(cargo().args(["test", "--workspace", "--no-run"])).ok());
        provide_for_tests();
    });
    run_tests(cargo().args(["test", "--workspace", "--no-fail-fast", "--"]).args(filters))
}

fn provide_for_tests() {
    for release in Release::ALL {
        // The tests that need it say so themselves, and the others can still run.
        match release.provide() {
            Ok(runtime) => eprintln!("The tests named hip_{} run on {}", release.name(), runtime.description),
            Err(error) => eprintln!("warning: {error:#}"),
        }
    }
    match Runtime::rccl() {
        Ok(runtime) => eprintln!("The tests of collectives run on {}", runtime.description),
        Err(error) => eprintln!("warning: RCCL can't be had: {error:#}"),
    }
    if let Err(error) = Python::provide() {
        eprintln!("warning: Python can't be had: {error:#}");
    }
    let others = [InferenceServer::Vllm.provide(), chromium::provide()];
    for provided in Framework::SMALL.map(Framework::provide).into_iter().chain(others) {
        if let Err(error) = provided {
            eprintln!("warning: {error:#}");
        }
    }
    if let Err(error) = Pprof::provide() {
        eprintln!("warning: pprof can't be had: {error:#}");
    }
    for backend in Backend::ALL {
        if let Err(error) = backend.provide() {
            eprintln!("warning: {} can't be had: {error:#}", backend.name());
        }
    }
}

/// Runs the tests of the crates that need no runtime, and a few end-to-end ones on one release of HIP.
pub fn quick() -> Result<()> {
    const SLOW_PACKAGES: [&str; 7] = [
        "rocm-otel",
        "rocm-otel-backends",
        "rocm-otel-e2e",
        "rocm-otel-example-grpc",
        "rocm-otel-loom",
        "rocm-otel-rust-tests",
        "rocm-otel-virtual-gpu",
    ];
    const END_TO_END: [&str; 4] =
        ["trace::calls::", "trace::graphs::", "copies::transfers::", "context::steps::"];
    let excluded = SLOW_PACKAGES.into_iter().flat_map(|package| ["--exclude", package]);
    tool::run(cargo().args(["test", "--workspace"]).args(excluded))?;
    let others = Release::ALL.into_iter().filter(|release| *release != Release::Conda);
    let skipped = others.flat_map(|release| ["--skip".to_owned(), format!("hip_{}", release.name())]);
    tool::run(cargo().args(["test", "--package", "rocm-otel-e2e", "--"]).args(END_TO_END).args(skipped))
}

/// Runs the tests on every framework, most of which are ignored otherwise.
pub fn frameworks() -> Result<()> {
    for release in Release::ALL {
        eprintln!("The tests named hip_{} run on {}", release.name(), release.provide()?.description);
    }
    for framework in Framework::SMALL.into_iter().chain(Framework::LARGE) {
        framework.provide()?;
    }
    for server in InferenceServer::ALL {
        server.provide()?;
    }
    eprintln!("CuPy and JAX run on {}", Runtime::math_libraries()?.description);
    run_with_llama(&["frameworks::", "llama::", "serving::", "stacks::operators::", "training::"])
}

/// Runs only those on llama.cpp.
pub fn llama() -> Result<()> {
    run_with_llama(&["llama_server::", "llama::"])
}

fn run_with_llama(filters: &[&str]) -> Result<()> {
    eprintln!("The tests named llama run on {}", Runtime::llama_cpp()?.description);
    let words = ["test", "--package", "rocm-otel-e2e", "--", "--include-ignored", "--show-output"];
    run_tests(cargo().args(words).args(filters))
}

pub fn lint() -> Result<()> {
    for (command, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        tool::capture(cargo().args([command, "--version"]))
            .with_context(|| format!("{component} is missing: run `rustup component add {component}`"))?;
    }
    let formatted = tool::run(cargo().args(["fmt", "--all", "--check"]));
    let linted = tool::run(cargo().args(["clippy", "--workspace", "--all-targets", "--", "-D", "warnings"]));
    formatted.and(linted).and(crate::imports::check()).and(lint_python()).and(lint_script())
}

/// Checks the types that the script of the report's page gives in its comments.
fn lint_script() -> Result<()> {
    let mut npx = tool::require("npx", "npm")?;
    npx.args(["--yes", "--package", "typescript@5.9.3", "tsc", "--project", "crates/report/src/html/page"]);
    tool::run(npx.current_dir(workspace::root()))
}

fn lint_python() -> Result<()> {
    let python = Python::provide()?;
    let run = |tool, arguments: &[&str]| {
        tool::run(Command::new(python.tool(tool)).args(arguments).current_dir(workspace::root()))
    };
    let formatted = run("ruff", &["format", "--check", "--quiet"]);
    let linted = run("ruff", &["check", "--quiet"]);
    formatted.and(linted).and(run("mypy", &[]))
}

/// A folder with all that the tests run. The product in it is that of the packages, where those can be built.
fn artifacts() -> Result<PathBuf> {
    let release = Binaries::VirtualGpu.build().and_then(|_| Binaries::Examples.build())?;
    let product = match Packages::binaries() {
        Ok(files) => files,
        Err(error) => {
            eprintln!("warning: the packages can't be had: {error:#}");
            return Binaries::Product.build();
        }
    };
    let folder = workspace::target_dir().join("tested");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir(&folder)?;
    for file in product.into_iter().chain(["libvirtual_gpu.so", "inference"].map(|name| release.join(name))) {
        fs::copy(&file, folder.join(file.file_name().unwrap_or_default()))?;
    }
    Ok(folder)
}

fn run_tests(cargo_test: &mut Command) -> Result<()> {
    if env::var_os(ARTIFACTS_VARIABLE).is_none() {
        cargo_test.env(ARTIFACTS_VARIABLE, artifacts()?);
    }
    let skips_file = workspace::target_dir().join(format!("skips-{}", process::id()));
    let passed = tool::run(cargo_test.env(SKIPS_VARIABLE, &skips_file));
    let skips = match fs::read_to_string(&skips_file) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            eprintln!("No test was skipped.");
            return passed;
        }
        skips => skips?,
    };
    fs::remove_file(skips_file)?;
    list(&skips);
    passed?;
    let mut reasons = skips.lines().map(|line| line.split_once('\t').map_or("", |(_, reason)| reason));
    ensure!(!reasons.any(workspace::skip_fails), "CI=true allows no skip");
    Ok(())
}

fn list(skips: &str) {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for line in skips.lines() {
        let (test, reason) = line.split_once('\t').unwrap_or((line, "no reason was given"));
        by_reason.entry(reason).or_default().push(test);
    }
    for (reason, mut tests) in by_reason {
        tests.sort_unstable();
        eprintln!("\nSkipped {}, though shown as ok above: {reason}", tests.len());
        for test in tests {
            eprintln!("    {test}");
        }
    }
}
