//! `cargo xtask bench`: measures the release library against its targets. `docs/performance.md` has the method.

mod accuracy;
mod bench;
mod blocks;
mod collective;
mod encode;
mod external;
mod import;
mod llama;
mod load;
mod ranks;
mod report;
mod rocprofiler;
mod row;
mod scale;
mod servers;
mod stacks;
mod start;
mod statistics;
mod steady;
mod wire;

use std::mem::discriminant;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use rocm_otel_runtimes::Release;

use self::bench::Bench;
use self::row::Row;

type Part = fn(&Bench) -> Result<Vec<Row>>;

const PARTS: [(&str, Part); 17] = [
    ("launch", |bench| blocks::compare(bench, &blocks::LAUNCH)),
    ("module", |bench| blocks::compare(bench, &blocks::MODULE)),
    ("graph", |bench| blocks::compare(bench, &blocks::GRAPH)),
    ("trivial", |bench| blocks::compare(bench, &blocks::TRIVIAL)),
    ("loss", blocks::loss),
    ("scale", scale::measure),
    ("wire", wire::measure),
    ("threads", load::threads),
    ("memory", load::memory),
    ("accuracy", accuracy::measure),
    ("steady", steady::measure),
    ("context", external::context),
    ("stacks", stacks::measure),
    ("collective", collective::measure),
    ("sdk", rocprofiler::measure),
    ("report", report::measure),
    ("timeline", report::timeline),
];

type SinglePart = fn(&Options) -> Result<Vec<Row>>;

/// The parts that don't depend on the release of HIP, and so run once.
const SINGLE_PARTS: [(&str, SinglePart); 8] = [
    ("encode", encode::measure),
    ("start", start::measure),
    ("import", import::measure),
    (stacks::OPERATORS, stacks::operators),
    (LLAMA, llama::measure),
    (servers::VLLM, servers::vllm),
    (servers::VLLM_STAND_IN, servers::vllm_stand_in),
    (servers::SGLANG, servers::sglang),
];

const LLAMA: &str = "llama";
/// Each takes gigabytes of disk, and so runs only if it is named.
const LARGE_PARTS: [&str; 5] =
    [stacks::OPERATORS, LLAMA, servers::VLLM, servers::VLLM_STAND_IN, servers::SGLANG];

/// Measures the release library against its targets
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench", after_help = describe_selectors())]
struct Options {
    /// Short runs, whose figures are only a hint
    #[arg(long)]
    quick: bool,
    /// Print the table as Markdown
    #[arg(long)]
    markdown: bool,
    /// What to run. If none of a kind is named, all of that kind run
    #[arg(value_name = "PART|RELEASE|TRACER", value_parser = Selector::parse)]
    selectors: Vec<Selector>,
}

#[derive(Clone, Copy, PartialEq)]
enum Selector {
    Part(&'static str),
    Release(Release),
    Tracer(&'static str),
}

impl Selector {
    fn parse(word: &str) -> Result<Self, &'static str> {
        (part_names().find(|name| *name == word).map(Self::Part))
            .or_else(|| blocks::tracer_names().find(|name| *name == word).map(Self::Tracer))
            .or_else(|| Release::named(word).map(Self::Release))
            .ok_or("it is no part, release or tracer")
    }
}

fn part_names() -> impl Iterator<Item = &'static str> {
    PARTS.iter().map(|part| part.0).chain(SINGLE_PARTS.iter().map(|part| part.0))
}

fn describe_selectors() -> String {
    format!(
        "PART     {}; the last five run only if they are named\n\
         RELEASE  conda, sid, experimental, or the version that one of them has\n\
         TRACER   {}; narrows the first five parts",
        part_names().collect::<Vec<_>>().join(", "),
        blocks::tracer_names().collect::<Vec<_>>().join(", ")
    )
}

impl Options {
    fn selects(&self, item: Selector) -> bool {
        let is_kind_named = self.selectors.iter().any(|it| discriminant(it) == discriminant(&item));
        self.selectors.contains(&item) || !is_kind_named && !LARGE_PARTS.map(Selector::Part).contains(&item)
    }

    /// The first value, or under `--quick` the second.
    fn size<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }
}

fn run(options: &Options) -> Result<()> {
    let mut columns = Vec::new();
    let needs_hip = PARTS.iter().any(|(name, _)| options.selects(Selector::Part(name)));
    for release in Release::ALL.into_iter().filter(|it| needs_hip && options.selects(Selector::Release(*it)))
    {
        let (bench, mut rows) = (Bench::new(release, options)?, Vec::new());
        let title = format!("HIP {}", bench.hip.version);
        for (name, part) in PARTS.iter().filter(|(name, _)| options.selects(Selector::Part(name))) {
            eprintln!("{title}: {name}");
            rows.extend(part(&bench).with_context(|| format!("{name} on {title}"))?);
        }
        if !options.markdown {
            println!("\n{title}\n{}", row::plain(&rows));
        }
        columns.push((title, rows));
    }
    if options.markdown {
        print!("{}", row::markdown(&columns));
    }
    let mut has_rows = !columns.is_empty();
    for (name, part) in SINGLE_PARTS.iter().filter(|(name, _)| options.selects(Selector::Part(name))) {
        let rows = part(options).context(*name)?;
        // Another process has printed them.
        if rows.is_empty() {
            continue;
        }
        has_rows = true;
        let table =
            if options.markdown { row::markdown(&[("Figure".into(), rows)]) } else { row::plain(&rows) };
        print!("\n{table}");
    }
    if options.quick && has_rows {
        println!("\nThese runs were shortened by --quick.");
    }
    Ok(())
}

fn main() -> ExitCode {
    let result = run(&Options::parse()).inspect_err(|error| eprintln!("error: {error:#}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
