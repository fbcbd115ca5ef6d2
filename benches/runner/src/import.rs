//! `rocm-otel import` against Python's `json.load`, on a JSON capture from a real GPU and on ten times as much.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rocm_otel_harness::artifacts;
use rocm_otel_runtimes::{tool, workspace};
use serde_json::Value;

use crate::Options;
use crate::bench::Sink;
use crate::row::{MEBIBYTES, RATIO, Row, Unit};
use crate::statistics::Median;

const CAPTURE: &str = "json-tracelens-mi350x/908_results.json.gz";
const FACTOR: u64 = 10;
const MILLISECONDS: Unit = Unit(" ms", 0);
/// Runs a command, and prints its wall time, CPU time and peak memory. A child starts with its parent's
/// peak, so the parent has to be small.
const MEASURE: &str = "import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status != 0)";

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    cpu: f64,
    mebibytes: f64,
}

/// The distribution's build is optimised, and one that was compiled on the spot may not be.
fn python() -> Result<PathBuf> {
    let system = Path::new("/usr/bin/python3");
    if system.exists() {
        return Ok(system.into());
    }
    Ok(tool::capture(tool::require("python3", "python3")?.args(["-c", "import sys; print(sys.executable)"]))?
        .trim()
        .into())
}

/// Also gives what the command printed.
fn cost(command: &mut Command) -> Result<(Cost, String)> {
    let mut measured = Command::new(python()?);
    measured.env_clear().args(["-S", "-c", MEASURE]).arg(command.get_program()).args(command.get_args());
    let output = tool::capture(&mut measured)?;
    let figures: Vec<f64> =
        output.lines().last().unwrap_or_default().split(' ').map(str::parse).collect::<Result<_, _>>()?;
    let [seconds, cpu, mebibytes] = figures[..].try_into()?;
    Ok((Cost { seconds, cpu, mebibytes }, output))
}

pub fn measure(options: &Options) -> Result<Vec<Row>> {
    let packed = match workspace::capture(CAPTURE) {
        Ok(path) => path,
        Err(why) => return Ok(vec![Row::skipped("Import", &why.to_string(), RATIO)]),
    };
    let folder = workspace::target_dir().join("bench/import");
    let [plain, large, output] = ["capture.json", "large.json", "output"].map(|name| folder.join(name));
    fs::create_dir_all(&folder)?;
    io::copy(&mut flate2::read::GzDecoder::new(File::open(&packed)?), &mut File::create(&plain)?)?;
    let kernels = enlarge(&plain, &large)?;

    let import = |capture: &Path, kernels: u64, is_sent: bool| {
        let (sink, mut command) = (Sink::start(), Command::new(artifacts::command()));
        command.arg("import").arg(capture);
        if is_sent {
            command.arg("--endpoint").arg(sink.0.endpoint())
        } else {
            command.arg("--output").arg(&output)
        };
        let (cost, printed) = cost(&mut command)?;
        let delivered = printed
            .split("Delivered ")
            .nth(1)
            .and_then(|rest| rest.split(' ').next()?.replace(',', "").parse::<u64>().ok());
        ensure!(delivered.is_some_and(|spans| spans >= kernels), "not every kernel was delivered: {printed}");
        if !is_sent {
            fs::remove_dir_all(&output)?;
        }
        Ok(cost)
    };
    let mut rounds = Vec::new();
    for _ in 0..options.size(11, 3) {
        let load = "import json, os, sys; json.load(open(sys.argv[1])); os._exit(0)";
        rounds.push([
            cost(Command::new(python()?).args(["-c", load]).arg(&plain))?.0,
            import(&plain, kernels, false)?,
            import(&plain, kernels, true)?,
            import(&packed, kernels, false)?,
            import(&large, FACTOR * kernels, false)?,
        ]);
    }
    fs::remove_dir_all(&folder)?;

    let [python, files, endpoint, gzip, tenfold] = [0, 1, 2, 3, 4];
    let [time, cpu, memory]: [fn(Cost) -> f64; 3] = [|it| it.seconds, |it| it.cpu, |it| it.mebibytes];
    let alone = |name, run: usize, of: fn(Cost) -> f64, unit| {
        Row::median(name, Median::of(rounds.iter().map(|it| of(it[run]))), unit)
    };
    let ratio = |name, run: usize, base: usize, of: fn(Cost) -> f64| {
        Row::median(name, Median::of(rounds.iter().map(|it| of(it[run]) / of(it[base]))), RATIO)
    };
    Ok(vec![
        alone("`json.load`: time", python, |it| it.seconds * 1e3, MILLISECONDS),
        alone("`json.load`: memory", python, memory, MEBIBYTES),
        ratio("Import to files over `json.load`: time", files, python, time).at_most(0.5),
        ratio("The same: CPU time", files, python, cpu),
        ratio("The same: memory", files, python, memory).at_most(0.5),
        ratio("Import to an endpoint over `json.load`: time", endpoint, python, time).at_most(0.5),
        ratio("The same: memory", endpoint, python, memory).at_most(0.5),
        ratio("Import of the gzip file over `json.load` of the unpacked one: time", gzip, python, time),
        ratio("Ten times the capture over the capture: time", tenfold, files, time).at_most(12.0),
        ratio("The same: memory", tenfold, files, memory).at_most(10.0),
    ])
}

/// Writes the capture with its kernel symbols and its dispatches repeated, each repeat with new ids and after
/// the last. Returns the number of dispatches that it had.
fn enlarge(capture: &Path, large: &Path) -> Result<u64> {
    let mut root: Value = serde_json::from_slice(&fs::read(capture)?)?;
    let process = &mut root["rocprofiler-sdk-tool"][0];
    let number = |value: &Value| value.as_u64().context("a number is missing");
    let duration = number(&process["metadata"]["fini_time"])? - number(&process["metadata"]["init_time"])?;
    let [symbols, dispatches] = ["/kernel_symbols", "/buffer_records/kernel_dispatch"].map(|array| {
        let array = process.pointer_mut(array).map(|items| std::mem::replace(items, "\u{1}".into()));
        array.and_then(|array| serde_json::from_value::<Vec<Value>>(array).ok()).unwrap_or_default()
    });
    let (count, ids) = (dispatches.len() as u64, symbols.len() as u64);
    let steps = [
        ("/start_timestamp", duration),
        ("/end_timestamp", duration),
        ("/correlation_id/internal", count),
        ("/dispatch_info/dispatch_id", count),
        ("/dispatch_info/kernel_id", ids),
        ("/kernel_id", ids),
    ];
    let (mut out, frame) = (BufWriter::new(File::create(large)?), root.to_string());
    let mut pieces = frame.split("\"\\u0001\"");
    // The keys are sorted, so the records come first.
    for (mut items, piece) in [dispatches, symbols].into_iter().zip(&mut pieces) {
        let mut separator = format!("{piece}[");
        for _ in 0..FACTOR {
            for item in &mut items {
                out.write_all(std::mem::replace(&mut separator, ",".into()).as_bytes())?;
                serde_json::to_writer(&mut out, item)?;
                for (pointer, step) in steps {
                    if let Some(value) = item.pointer_mut(pointer) {
                        *value = (number(value)? + step).into();
                    }
                }
            }
        }
        out.write_all(b"]")?;
    }
    out.write_all(pieces.collect::<String>().as_bytes())?;
    out.flush()?;
    Ok(count)
}
