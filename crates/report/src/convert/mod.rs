//! Converts output files to the formats of other tools.

mod folded;
mod pprof;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::ensure;
use rocm_otel_import::otlp::{self, ReadErrors};

use crate::profile::{self, Profile};

/// A format that output files can be converted to.
pub struct Format {
    /// What the user calls it.
    pub name: &'static str,
    /// What it holds, and who reads it.
    pub description: &'static str,
    /// Reads what the format needs of some output files. It fails if they have none of that.
    pub read: fn(&[PathBuf], &mut ReadErrors) -> anyhow::Result<Conversion>,
}

/// Every format.
pub const FORMATS: [&Format; 2] = [&pprof::FORMAT, &folded::FORMAT];

type Writer = dyn FnOnce(&mut dyn Write) -> io::Result<()>;

/// What has been read, ready to be written.
pub struct Conversion(Box<Writer>);

impl Conversion {
    /// Writes the converted file.
    pub fn write(self, file: impl Write) -> io::Result<()> {
        let mut file = BufWriter::new(file);
        (self.0)(&mut file)?;
        file.flush()
    }

    /// For a format of GPU time by stack.
    fn of_profile(
        files: &[PathBuf],
        errors: &mut ReadErrors,
        write: fn(&Profile, &mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<Self> {
        let mut reader = profile::Reader::default();
        *errors = otlp::read(files, |path, line| reader.add(path, line));
        let profile = reader.finish();
        ensure!(!profile.stacks.is_empty(), "there is no profile, and no span of a kernel, a copy or a fill");
        Ok(Self(Box::new(move |file| write(&profile, file))))
    }
}
