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
mod row;
mod scale;
mod sdk;
mod start;
mod statistics;
mod steady;
mod wire;

use std::process::ExitCode;

use anyhow::{Context, Result};
use rocm_otel_runtimes::Release;

use self::bench::Bench;
use self::row::Row;

const USAGE: &str = "\
Usage: cargo xtask bench [--quick] [--markdown] [PART...] [RELEASE...] [TRACER...]

  --quick     Short runs, whose figures are only a hint
  --markdown  Print the table as Markdown
  PART        launch, module, graph, trivial, loss, scale, wire, threads, memory, accuracy, steady, context,
              collective, sdk, report, timeline, encode, start, import; llama, which runs only if it is named
  RELEASE     conda, sid, experimental, or the version that one of them has
  TRACER      auto, all, metrics, off, obvious; narrows the first five parts";

type Part = fn(&Bench) -> Result<Vec<Row>>;

const PARTS: [(&str, Part); 16] = [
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
    ("collective", collective::measure),
    ("sdk", sdk::measure),
    ("report", report::measure),
    ("timeline", report::timeline),
];

type SinglePart = fn(&Options) -> Result<Vec<Row>>;

/// The parts that need neither release of HIP, and so run once.
const SINGLE_PARTS: [(&str, SinglePart); 4] = [
    ("encode", encode::measure),
    ("start", start::measure),
    ("import", import::measure),
    (LLAMA, llama::measure),
];

/// It takes 6 GB of disk.
const LLAMA: &str = "llama";

/// What the command line asks for. An empty list means all.
#[derive(Default)]
struct Options {
    quick: bool,
    markdown: bool,
    parts: Vec<String>,
    releases: Vec<Release>,
    tracers: Vec<String>,
}

impl Options {
    /// Fails with the word that it does not know.
    fn parse(words: impl Iterator<Item = String>) -> Result<Self, String> {
        let mut options = Self::default();
        for word in words {
            match word.as_str() {
                "--quick" => options.quick = true,
                "--markdown" => options.markdown = true,
                name if PARTS.iter().any(|part| part.0 == name)
                    || SINGLE_PARTS.iter().any(|part| part.0 == name) =>
                {
                    options.parts.push(word)
                }
                name if blocks::is_tracer(name) => options.tracers.push(word),
                _ => options.releases.push(Release::named(&word).ok_or_else(|| word.clone())?),
            }
        }
        Ok(options)
    }

    fn has_part(&self, name: &str) -> bool {
        if self.parts.is_empty() { name != LLAMA } else { chosen(&self.parts, name) }
    }

    /// The first value, or under `--quick` the second.
    fn size<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }
}

fn chosen<T: PartialEq<U>, U>(list: &[T], item: U) -> bool {
    list.is_empty() || list.iter().any(|own| *own == item)
}

fn run(options: &Options) -> Result<()> {
    let mut columns = Vec::new();
    let needs_hip = PARTS.iter().any(|(name, _)| options.has_part(name));
    for release in Release::ALL.into_iter().filter(|release| needs_hip && chosen(&options.releases, *release))
    {
        let (bench, mut rows) = (Bench::new(release, options)?, Vec::new());
        let title = format!("HIP {}", bench.hip.version);
        for (name, part) in PARTS.iter().filter(|(name, _)| options.has_part(name)) {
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
    for (name, part) in SINGLE_PARTS.iter().filter(|(name, _)| options.has_part(name)) {
        let rows = part(options).context(*name)?;
        let table =
            if options.markdown { row::markdown(&[("Figure".into(), rows)]) } else { row::plain(&rows) };
        print!("\n{table}");
    }
    if options.quick {
        println!("\nThese runs were shortened by --quick.");
    }
    Ok(())
}

fn main() -> ExitCode {
    match Options::parse(std::env::args().skip(1)).map(|options| run(&options)) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        Err(word) if word == "--help" || word == "-h" => {
            println!("{USAGE}");
            ExitCode::SUCCESS
        }
        Err(word) => {
            eprintln!("error: {word:?} is no option, part, release or tracer\n\n{USAGE}");
            ExitCode::from(2)
        }
    }
}
