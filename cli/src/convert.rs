//! `rocm-otel convert`.

use std::ffi::c_int;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use itertools::Itertools;
use rocm_otel_import::Search;
use rocm_otel_import::otlp::{self, ReadErrors};
use rocm_otel_report::convert::{FORMATS, Format};

use crate::{FAILED, console, import};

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
    for path in paths {
        fs::metadata(path).with_context(|| format!("can't read {}", path.display()))?;
    }
    let (mut folders, captures): (Vec<_>, Vec<_>) =
        paths.iter().cloned().partition(|path| !output_files(std::slice::from_ref(path)).is_empty());
    let inputs = [output_files(&folders), captures.clone()].concat();
    let target = output.canonicalize().ok();
    ensure!(
        target.is_none() || inputs.iter().all(|input| input.canonicalize().ok() != target),
        "{} is one of the files to convert",
        output.display()
    );
    let imported = (!captures.is_empty()).then(|| import::into_temporary_folder(&captures)).transpose()?;
    folders.extend(imported.as_ref().map(|folder| folder.path().to_owned()));

    let mut errors = ReadErrors::default();
    let conversion = (to.read)(&output_files(&folders), &mut errors);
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

fn output_files(paths: &[PathBuf]) -> Vec<PathBuf> {
    rocm_otel_import::open(paths, Search::Contained).paths(otlp::is_output)
}
