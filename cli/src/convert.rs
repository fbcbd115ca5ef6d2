//! `rocm-otel convert`.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use itertools::Itertools;
use rocm_otel_import::otlp::ReadErrors;
use rocm_otel_report::convert::{FORMATS, Format};

use crate::input::Input;
use crate::{FAILED, console};

#[derive(clap::Args)]
pub struct Arguments {
    /// Output folders or their files, or captures that `import` can read
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The format to write
    #[arg(long, value_name = "FORMAT", value_parser = format_parser())]
    to: &'static Format,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

fn format_parser() -> impl TypedValueParser<Value = &'static Format> {
    let names = PossibleValuesParser::new(FORMATS.map(|it| PossibleValue::new(it.name).help(it.description)));
    names.try_map(|name| FORMATS.into_iter().find(|it| it.name == name).ok_or("there is no such format"))
}

/// Writes the converted file. Damaged lines are left out and named, and make the command fail.
pub fn run(Arguments { paths, to, output }: &Arguments) -> anyhow::Result<c_int> {
    let input = Input::open(paths)?;
    ensure!(!input.has(output), "{} is one of the files to convert", output.display());
    let mut errors = ReadErrors::default();
    let conversion = (to.read)(&input.files, &mut errors);
    errors.messages().for_each(console::eprint);
    for path in &errors.truncated {
        console::eprint(format_args!("the last line of {} is incomplete, and was left out", path.display()));
    }
    let conversion = conversion.with_context(|| paths.iter().map(|path| path.display()).join(", "))?;
    let written = if output == Path::new("-") {
        conversion.write(io::stdout().lock())
    } else {
        File::create(output).and_then(|file| conversion.write(file))
    };
    match written {
        Err(why) if why.kind() == ErrorKind::BrokenPipe => {}
        written => written.with_context(|| format!("can't write {}", output.display()))?,
    }
    Ok(if errors.corrupt.is_empty() { 0 } else { FAILED })
}
